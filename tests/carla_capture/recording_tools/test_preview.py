"""`carla-capture preview` replaces only its own files, and it and `info` reject invalid labels in one line."""

from pathlib import Path

import h5py
import pytest

from tests.support.recording_tools import assert_tool_fails, run_tool
from tests.support.synthetic_recordings import write_straight_drive


@pytest.fixture(autouse=True)
def recording_path(working_directory, monkeypatch):
    """a.h5, whose map is a placeholder that cannot be plotted."""
    monkeypatch.setattr("carla_capture.recording_tools.preview.plot_coverage", lambda _recording, path: path.touch())
    return write_straight_drive(Path("a.h5"))


@pytest.mark.parametrize("file_name", ["video.mp4", "sheet.png", "coverage.png"])
def test_file_of_another_program_is_not_replaced(file_name):
    Path("out").mkdir()
    Path("out", file_name).write_text("another program's")
    assert f"{file_name} exists" in assert_tool_fails("preview", "a.h5", "--out", "out")
    assert [path.read_text() for path in Path("out").iterdir()] == ["another program's"]


def test_preview_of_the_same_recording_is_replaced_beside_other_files():
    run_tool("preview", "a.h5", "--out", ".", "--max-frames", 1)
    previous_size = Path("video.mp4").stat().st_size
    run_tool("preview", "a.h5", "--out", ".")
    assert Path("video.mp4").stat().st_size > previous_size


def test_preview_of_another_recording_is_not_replaced():
    run_tool("preview", "a.h5", "--out", "out")
    write_straight_drive(Path("b.h5"), seed=1)
    assert "not from a preview of b.h5" in assert_tool_fails("preview", "b.h5", "--out", "out")


@pytest.mark.parametrize("arguments", ["info a.h5", "preview a.h5 --out ."])
def test_label_above_12_is_reported_in_one_line(arguments):
    with h5py.File("a.h5", "r+") as file:
        file["dynamic/semantics"][2, 0, 0] = 14
    assert "frame 2 in a.h5 has the label 14" in assert_tool_fails(*arguments.split())
