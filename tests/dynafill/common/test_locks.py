"""The lock that keeps two processes from writing one output."""

import sys

import pytest

from dynafill.common.locks import OutputLockedError, lock_output
from tests.support.commands import start_process

HOLDER_SCRIPT = """
import pathlib, sys, time
from dynafill.common.locks import lock_output
with lock_output(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    time.sleep(100)
"""


def test_lock_is_exclusive_until_its_holder_is_killed(tmp_path):
    with start_process(sys.executable, "-c", HOLDER_SCRIPT, tmp_path / "out") as holder:
        assert holder.stdout.readline() == "locked\n"
        with pytest.raises(OutputLockedError, match="another command is writing"), lock_output(tmp_path / "out"):
            pass
    with lock_output(tmp_path / "out"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_lock_covers_a_symbolic_link_to_the_output(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with lock_output(tmp_path / "out"), pytest.raises(OutputLockedError), lock_output(tmp_path / "link"):
        pass


def test_lock_leaves_no_parent_directories(tmp_path):
    with lock_output(tmp_path / "a/b/out"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_lock_of_a_mount_point_is_inside_it(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.setattr("os.path.ismount", lambda _path: True)
    with lock_output(tmp_path / "out"):
        assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_lock_of_a_mount_point_keeps_the_lock_file_of_another_program(tmp_path, monkeypatch):
    (tmp_path / ".lock").write_text("another program's")
    monkeypatch.setattr("os.path.ismount", lambda _path: True)
    with lock_output(tmp_path):
        pass
    assert (tmp_path / ".lock").read_text() == "another program's"
