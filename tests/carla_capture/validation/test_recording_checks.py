"""`carla-capture check`."""

import shutil

import h5py
import numpy as np
import pytest

from carla_capture.validation.recording_checks import FileDefect, validate_recording
from dynafill.recording import Recording
from dynafill.recording.labels import VEHICLE
from tests.support.commands import run_command, run_subprocess
from tests.support.synthetic_recordings import write_random_recording


def test_check_accepts_a_capture(drive_path):
    assert "All 520 pairs" in run_command("carla-capture", "check", drive_path)


def test_check_lists_each_damaged_frame(drive_path, tmp_path):
    path = shutil.copy(drive_path, tmp_path)
    with h5py.File(path, "r+") as file:
        file["static/semantics"][5, 70, 70] = VEHICLE
        file["static/pose"][10, 0] += 0.01
        file["dynamic/rgb"][15] = 255
        file["static/depth"][20, 0, 0] = np.nan
        file["time"][25] += 0.05
        file["dynamic/depth"].id.write_direct_chunk((30, 0, 0), b"corrupt")
        for world in ("dynamic", "static"):
            file[f"{world}/rgb"][40] = file[f"{world}/rgb"][39]
    result = run_subprocess("carla-capture", "check", path)
    assert result.returncode == 1
    assert "8 of the 520 pairs" in result.stderr
    assert set(result.stdout.splitlines()) == {
        "traffic in the static frame: frames 5",
        "drift: frames 10",
        "exposure: frames 15",
        "depth or label out of range: frames 20",
        "gap in time: frames 25-26",
        "unreadable image: frames 30",
        "stale image: frames 40",
    }


@pytest.mark.slow
def test_copy_of_an_earlier_sequence_is_detected(tmp_path):
    for seed in (0, 1, 0):
        write_random_recording(tmp_path / "a.h5", (2,), seed)
    with Recording(tmp_path / "a.h5") as recording:
        assert validate_recording(recording)[FileDefect.REPEATED_SEQUENCE] == [4, 5]
