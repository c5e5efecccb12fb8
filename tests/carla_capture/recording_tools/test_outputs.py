"""What `import`, `export` and `merge` have in common: they overwrite nothing, and need no simulator."""

import sys
from pathlib import Path

import pytest

from carla_capture.system.output_staging import stage_output
from tests.support.commands import run_command
from tests.support.recording_tools import assert_tool_fails, run_tool

SCRIPT_WITHOUT_OPTIONAL_PACKAGES = """
import sys
sys.modules.update(carla=None, torch=None, warp=None)
from carla_capture.cli import main
for arguments in (["export", sys.argv[1], "--out=a"], ["import", "a", "--out=a.h5"], ["merge", "a.h5", "--out=b.h5"]):
    main(arguments, standalone_mode=False)
"""


@pytest.mark.parametrize("command", ["import", "merge"])
def test_existing_file_is_never_overwritten(original_path, exported_directory, command):
    input_paths = {"import": exported_directory, "merge": original_path}
    Path("notes.h5").write_text("notes")
    assert "exists" in assert_tool_fails(command, input_paths[command], "--out", "notes.h5")
    assert Path("notes.h5").read_text() == "notes"


@pytest.mark.parametrize("file_name", ["notes.txt", ".hidden"])
def test_non_empty_directory_is_never_overwritten(original_path, file_name):
    Path("output").mkdir()
    Path("output", file_name).touch()
    assert "is not empty" in assert_tool_fails("export", original_path, "--out", "output")


def test_working_directory_is_never_replaced(original_path):
    assert "working directory" in assert_tool_fails("export", original_path, "--out", ".")


def test_empty_directory_is_replaced(original_path):
    Path("output").mkdir()
    run_tool("export", original_path, "--out", "output")
    assert Path("output/poses.csv").is_file()


def test_output_of_an_unfinished_capture_is_rejected(exported_directory):
    Path("killed.h5.parts").mkdir()
    assert "unfinished capture" in assert_tool_fails("import", exported_directory, "--out", "killed.h5")


def test_output_that_another_command_is_writing_is_rejected(original_path):
    with stage_output(Path("busy")) as staged_path:
        assert "another command" in assert_tool_fails("export", original_path, "--out", "busy")
        staged_path.mkdir()


@pytest.mark.slow
def test_commands_need_no_optional_package(original_path):
    run_command(sys.executable, "-c", SCRIPT_WITHOUT_OPTIONAL_PACKAGES, original_path)
    assert Path("b.h5").is_file()
