import time
from pathlib import Path

import pytest

from dynafill.common.errors import DynaFillError
from dynafill.runs.run_creation import delete_unsaved_run, lock_new_run_directory, validate_run_directory
from dynafill.runs.run_directory import read_manifest
from tests.support.synthetic_recordings import write_straight_drive

pytestmark = pytest.mark.usefixtures("working_directory")


def test_runs_that_start_in_the_same_second_get_different_directories(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_arguments: "now")
    Path("runs/now-fast").mkdir(parents=True)
    with lock_new_run_directory("fast") as first, lock_new_run_directory("fast") as second:
        assert (first.name, second.name) == ("now-fast-2", "now-fast-3")


def test_run_that_was_killed_while_it_wrote_its_footage_restarts(tmp_path):
    (tmp_path / "footage.tmp").write_bytes(b"partial")
    with pytest.raises(DynaFillError, match="repeat it with its --footage"):
        read_manifest(tmp_path)
    validate_run_directory(tmp_path, [])
    delete_unsaved_run(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_generated_footage_is_replaceable_unless_it_is_an_input(tmp_path):
    footage_path = write_straight_drive(tmp_path / "footage.h5", unpaired=True)
    validate_run_directory(tmp_path, [])
    with pytest.raises(DynaFillError, match="never overwritten"):
        validate_run_directory(tmp_path, [footage_path])


def test_recording_with_the_name_of_the_footage_is_protected(tmp_path):
    write_straight_drive(tmp_path / "footage.h5")
    with pytest.raises(DynaFillError, match="never overwritten"):
        validate_run_directory(tmp_path, [])


@pytest.mark.parametrize("file_name", ["run.json", "events.out.tfevents.1", "model.safetensors", "last.ckpt"])
def test_file_of_another_program_is_protected(tmp_path, file_name):
    (tmp_path / file_name).write_text("{}")
    with pytest.raises(DynaFillError, match="never overwritten"):
        validate_run_directory(tmp_path, [])
