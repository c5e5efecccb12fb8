"""Which changes of settings a capture accepts when its output exists."""

import shutil

import h5py
import pytest

from tests.support.captures import assert_run_is_rejected, capture_small_map
from tests.support.commands import assert_command_fails
from tests.support.maps import write_small_map
from tests.support.recordings import DRIVE_OPTIONS, read_datasets


@pytest.fixture(scope="module")
def resumed_directory(tmp_path_factory, small_recording_path, healthy_server_options):
    """A recording that was resumed through the link tiny.h5, with a looser tolerance and with a mirrored pose."""
    directory = tmp_path_factory.mktemp("resumed")
    (directory / "storage").mkdir()
    (directory / "tiny.h5").symlink_to("storage/a.h5")
    shutil.copy(small_recording_path, directory / "storage/a.h5")
    capture_small_map(directory, *healthy_server_options, "--max-frames", 104, max_disagreement=0.01, sync="pose")
    return directory


@pytest.mark.slow
def test_capture_resumes_through_a_link_with_adjustable_settings(resumed_directory):
    assert read_datasets(resumed_directory / "storage/a.h5")["sequences/sync"].tolist() == [b"controls", b"pose"]


@pytest.mark.slow
def test_resume_rejects_a_tighter_tolerance(resumed_directory, healthy_server_options):
    options = write_small_map(resumed_directory)
    message = assert_run_is_rejected(*options, *healthy_server_options, cwd=resumed_directory)
    assert "max_disagreement 0.01, not 0.005" in message


@pytest.mark.slow
def test_resume_rejects_another_simulator(small_recording_path, healthy_server_options, tmp_path):
    path = tmp_path / "tiny.h5"
    shutil.copy(small_recording_path, path)
    with h5py.File(path, "r+") as file:
        file.attrs["simulator"] = "carla"
    original_bytes = path.read_bytes()
    options = write_small_map(tmp_path)
    message = assert_command_fails("carla-capture", "run", *options, *healthy_server_options, cwd=tmp_path)
    assert "simulator carla, not builtin" in message
    assert path.read_bytes() == original_bytes


@pytest.mark.slow
def test_run_rejects_servers_of_another_simulator_than_requested(healthy_server_options, tmp_path):
    options = (*write_small_map(tmp_path), *healthy_server_options, "--sim", "carla")
    message = assert_command_fails("carla-capture", "run", *options, cwd=tmp_path)
    assert "--sim carla was requested, but the servers are townsim" in message


def test_resume_rejects_a_changed_setting_without_modifying_the_file(drive_path, tmp_path):
    path = tmp_path / "a.h5"
    shutil.copy(drive_path, path)
    assert "sequence_frames 60, not 300" in assert_run_is_rejected(*DRIVE_OPTIONS, "--out", path)
    assert path.read_bytes() == drive_path.read_bytes()


def test_run_does_not_overwrite_a_file_that_is_no_recording(tmp_path):
    path = tmp_path / "notes.h5"
    path.write_text("notes")
    assert "HDF5" in assert_run_is_rejected(*DRIVE_OPTIONS, "--out", path)
    assert path.read_text() == "notes"
