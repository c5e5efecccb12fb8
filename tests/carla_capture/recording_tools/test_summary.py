"""`carla-capture info`."""

import h5py
import numpy as np

from tests.support.recording_tools import run_tool
from tests.support.recordings import DYNAMIC_CLASS_IDS
from tests.support.synthetic_recordings import write_straight_drive


def test_info_describes_a_capture(drive_path):
    with h5py.File(drive_path) as file:
        masked_fraction = np.isin(file["dynamic/semantics"][:], DYNAMIC_CLASS_IDS).mean()
    stdout = run_tool("info", drive_path)
    assert "520 of 128×128" in stdout
    assert f"on {masked_fraction:.1%} of pixels" in stdout


def test_info_reports_unknown_coverage_for_an_imported_recording(exported_directory):
    run_tool("import", exported_directory, "--out", "a.h5")
    stdout = run_tool("info", "a.h5")
    assert "unknown without a map" in stdout
    assert "nan" not in stdout


def test_info_reports_removed_vegetation(tmp_path):
    path = write_straight_drive(tmp_path / "a.h5", lengths=(2, 2, 2))
    assert "removed from" not in run_tool("info", path)
    with h5py.File(path, "r+") as file:
        file["sequences/has_vegetation"][2] = False
    assert "vegetation removed from both worlds in 1 of 3 sequences" in run_tool("info", path)
