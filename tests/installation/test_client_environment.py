"""`carla-capture` provisions Python 3.12 where CARLA's client is missing. uv works offline, from its cache."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from tests.support.commands import BIN_DIRECTORY, run_command, run_subprocess, start_process

PLAN_COMMAND = (sys.executable, "-m", "carla_capture", "plan", "--town", "random:3")
SETUP_MESSAGE = "setting that up once"

pytestmark = pytest.mark.skipif(bool(importlib.util.find_spec("carla")), reason="this Python has CARLA's client")


@pytest.fixture
def variables(tmp_path):
    """Environment variables with an empty DynaFill cache, and the 3.12 interpreter that `make setup` chose."""
    capture_python = (BIN_DIRECTORY / "carla-capture").resolve().with_name("python")
    return os.environ | {
        "XDG_CACHE_HOME": str(tmp_path / "cache é"),
        "UV_CACHE_DIR": run_command("uv", "cache", "dir").strip(),
        "UV_OFFLINE": "1",
        "DYNAFILL_CAPTURE_PYTHON": str(capture_python),
    }


def get_error_line(variables):
    """Assert that planning fails with one line after the notice of the set-up, and return that line."""
    result = run_subprocess(*PLAN_COMMAND, env=variables)
    assert result.returncode == 1
    notice, error_line = result.stderr.splitlines()
    assert SETUP_MESSAGE in notice
    return error_line


def list_environments(variables):
    return list(Path(variables["XDG_CACHE_HOME"]).glob("dynafill/capture-*/"))


@pytest.mark.slow
def test_concurrent_commands_share_one_environment_that_later_needs_no_packages(variables, tmp_path):
    with start_process(*PLAN_COMMAND, env=variables) as first, start_process(*PLAN_COMMAND, env=variables) as second:
        outputs = [process.communicate()[0] for process in (first, second)]
    assert [first.returncode, second.returncode] == [0, 0], outputs
    assert any(SETUP_MESSAGE in output for output in outputs)
    (directory,) = list_environments(variables)
    run_command(directory / "bin/python", "-P", "-c", "import carla, town_graphs.lanes")

    # PYTHONPATH may hold a NumPy for another Python, as in a ROS shell, and CARLA's PythonAPI directory.
    (tmp_path / "carla").mkdir()
    (tmp_path / "numpy.py").write_text("raise ImportError('built for another Python')")
    later_variables = variables | {"UV_CACHE_DIR": str(tmp_path / "empty"), "PYTHONPATH": str(tmp_path)}
    later_result = run_subprocess(*PLAN_COMMAND, env=later_variables)
    assert (later_result.returncode, later_result.stderr) == (0, "")
    assert outputs[0].endswith(later_result.stdout)


@pytest.mark.parametrize("interpreter", ["/nonexistent/python3.12", sys.executable])
def test_unusable_interpreter_names_the_variable_to_set(variables, interpreter):
    message = get_error_line(variables | {"DYNAFILL_CAPTURE_PYTHON": interpreter})
    assert "set DYNAFILL_CAPTURE_PYTHON to the path of a Python 3.12 interpreter" in message


@pytest.mark.slow
def test_missing_packages_name_the_remedy_and_a_retry_succeeds(variables, tmp_path):
    message = get_error_line(variables | {"UV_CACHE_DIR": str(tmp_path / "empty")})
    assert "UV_FIND_LINKS" in message
    result = run_subprocess(*PLAN_COMMAND, env=variables)
    assert result.returncode == 0, result.stderr
    (notice,) = result.stderr.splitlines()
    assert SETUP_MESSAGE in notice
    assert SETUP_MESSAGE not in result.stdout


def test_unwritable_cache_names_the_variable_to_set(variables):
    Path(variables["XDG_CACHE_HOME"]).touch()
    assert "set XDG_CACHE_HOME" in get_error_line(variables)


def test_recording_tools_provision_nothing(variables, drive_path, tmp_path):
    command = (sys.executable, "-m", "carla_capture")
    run_command(*command, "merge", drive_path, "--out", tmp_path / "merged.h5", env=variables)
    run_command(*command, "preview", tmp_path / "merged.h5", "--max-frames", 2, env=variables)
    assert (tmp_path / "merged-preview/coverage.png").exists()
    assert list_environments(variables) == []
