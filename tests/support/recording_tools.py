"""Runs the `carla-capture` subcommands that need no simulator in the test's own process."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run_in_process
from tests.support.recordings import read_datasets


def run_tool(*arguments):
    """Assert that `carla-capture` succeeds with `arguments`, and return its stdout."""
    result = run_in_process("carla-capture", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_tool_fails(*arguments):
    """Assert that `carla-capture` fails with one line and leaves the working directory unchanged. Returns the line."""
    entries_before = sorted(Path().iterdir())
    result = run_in_process("carla-capture", *arguments)
    assert result.returncode == 1, result.stdout
    assert sorted(Path().iterdir()) == entries_before
    (line,) = result.stderr.splitlines()
    return line


def assert_same_frames(path, expected_path):
    """Assert that two recordings have the same sequences, intrinsics, camera poses and images other than tags."""
    actual = read_datasets(path)
    expected = read_datasets(expected_path)
    np.testing.assert_array_equal(actual["sequence"], expected["sequence"])
    np.testing.assert_array_equal(actual["K"], expected["K"])
    for world in ("dynamic", "static"):
        assert actual[f"{world}/pose"] == pytest.approx(expected[f"{world}/pose"])
        for image_type in ("rgb", "depth", "semantics"):
            name = f"{world}/{image_type}"
            np.testing.assert_array_equal(actual[name], expected[name], strict=True)
