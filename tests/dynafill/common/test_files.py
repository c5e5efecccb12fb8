"""Atomic writes and the overwrite guard."""

import errno
import json
import os

import pytest

from dynafill.common.errors import DynaFillError
from dynafill.common.files import find_output_conflict, validate_output_path, write_file_atomically


def test_atomic_write_replaces_the_file(tmp_path):
    path = tmp_path / "a.bin"
    path.write_bytes(b"old")
    write_file_atomically(path, b"new")
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_failed_atomic_write_keeps_the_old_contents(tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "a.bin"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        write_file_atomically(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_new_path_is_no_conflict(tmp_path):
    assert find_output_conflict(tmp_path / "new") is None


def test_directory_with_only_hidden_files_is_no_conflict(tmp_path):
    (tmp_path / ".DS_Store").touch()
    assert find_output_conflict(tmp_path) is None


def test_existing_file_is_rejected(tmp_path):
    (tmp_path / "a.onnx").touch()
    with pytest.raises(DynaFillError, match="exists and is never overwritten"):
        validate_output_path(tmp_path / "a.onnx")


def test_non_empty_directory_is_rejected_with_the_remedy(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(DynaFillError, match=r"is not empty.*: add --resume$"):
        validate_output_path(tmp_path, remedy="add --resume")


def test_unprotected_entries_are_no_conflict(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert find_output_conflict(tmp_path, is_protected=lambda entry: entry.name == "report.html") is None


@pytest.mark.parametrize(
    ("stored_text", "is_conflict"),
    [('{"input": "a"}', False), ('{"input": "b"}', True), ("{}", True), ("[]", True), ("not JSON", True)],
)
def test_only_a_result_of_the_same_inputs_may_be_replaced(tmp_path, stored_text, is_conflict):
    path = tmp_path / "metrics.json"
    path.write_text(stored_text)
    message = find_output_conflict(tmp_path, is_previous_result=lambda: json.loads(path.read_text())["input"] == "a")
    assert (message is not None) == is_conflict
