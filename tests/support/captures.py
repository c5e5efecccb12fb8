"""Runs `carla-capture run` on the small map."""

from tests.support.commands import run_command, run_in_process
from tests.support.maps import write_small_map


def capture_small_map(directory, *options, **config):
    """Capture into `directory`/tiny.h5 with `options` and the settings `config`, and return the command's stdout."""
    return run_command("carla-capture", "run", *write_small_map(directory, **config), *options, cwd=directory)


def assert_run_is_rejected(*options, cwd="."):
    """Assert that `carla-capture run` fails with one line before it reaches a server, and return that line.

    Such a command starts no worker process, so it runs in this one.
    """
    result = run_in_process("carla-capture", "run", *options, cwd=cwd)
    assert result.returncode == 1, result.stdout
    lines = result.stderr.splitlines()
    assert len(lines) == 1, result.stderr
    return lines[0]


def list_file_names(directory):
    """Return the sorted names of the entries of `directory`, including hidden ones."""
    return sorted(path.name for path in directory.iterdir())
