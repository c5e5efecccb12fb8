"""Captures onto a file system of 12 MB."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.support.commands import BIN_DIRECTORY, run_subprocess
from tests.support.maps import write_small_map
from tests.support.recordings import assert_valid_recording, read_datasets

pytestmark = pytest.mark.slow

UNSHARE_OPTIONS = ("--map-root-user", "--mount", "sh", "-c")
MOUNT_COMMAND = "mount -t tmpfs -o size=12m disk disk"
# "$@" is the capture command. The mount is private to this script, so it copies out what the tests read.
SCRIPT = f"""{MOUNT_COMMAND}
"$@" --pairs 100000 2> too-many-pairs.log
"$@" --max-frames 200 2> disk-full.log &
while [ ! -e disk/a.h5.parts/000001.h5 ] && kill -0 $!; do sleep 0.01; done
cat /dev/zero > disk/filler
wait
cp disk/a.h5.parts/000001.h5 second-sequence.h5
rm disk/filler
"$@" --max-frames 200 && cp disk/a.h5 ."""


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory, healthy_server_options):
    directory = tmp_path_factory.mktemp("small_disk")
    (directory / "disk").mkdir()
    unshare_path = shutil.which("unshare")
    if not unshare_path or subprocess.run([unshare_path, *UNSHARE_OPTIONS, MOUNT_COMMAND], cwd=directory).returncode:
        pytest.skip("this system does not let a user mount a tmpfs")
    options = (*write_small_map(directory, sequence_frames=20), *healthy_server_options, "--out", "disk/a.h5")
    command = (BIN_DIRECTORY / "carla-capture", "run", *options)
    result = run_subprocess(unshare_path, *UNSHARE_OPTIONS, SCRIPT, "sh", *command, cwd=directory)
    assert result.returncode == 0, result.stderr
    return directory


def test_capture_does_not_start_if_the_pairs_cannot_fit(result_directory):
    assert "GB more disk" in (result_directory / "too-many-pairs.log").read_text()


def test_full_disk_stops_the_capture_without_a_traceback(result_directory):
    stderr = (result_directory / "disk-full.log").read_text()
    assert "too full" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr


def test_full_disk_loses_no_finished_sequence(result_directory):
    datasets = assert_valid_recording(result_directory / "a.h5")
    assert len(datasets["time"]) == 200
    expected_rgb = read_datasets(result_directory / "second-sequence.h5")["dynamic/rgb"]
    assert np.array_equal(datasets["dynamic/rgb"][datasets["sequence"] == 1], expected_rgb)
