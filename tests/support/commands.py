"""Runs the installed commands, in a subprocess or in the test's own process."""

import io
import os
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import psutil

BIN_DIRECTORY = Path(sys.executable).parent
WAIT_TIMEOUT_S = 200
POLL_INTERVAL_S = 0.002


def kill_process_tree(process):
    """Kill the process group that `process` leads, and its descendants in other groups."""
    descendants = []
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            descendants = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.kill()


@contextmanager
def start_process(command, *arguments, **popen_options):
    """Yield a `Popen` that leads a new process group, and kill its process tree on exit.

    `command` is an installed command's name or an absolute path. By default, stderr is merged into stdout.
    """
    command_line = [BIN_DIRECTORY / command, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | popen_options
    with subprocess.Popen(command_line, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            kill_process_tree(process)


def run_subprocess(command, *arguments, **popen_options):
    """Run `command` in a subprocess, and return its `CompletedProcess` whatever the exit code."""
    with start_process(command, *arguments, stderr=subprocess.PIPE, **popen_options) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@cache
def load_entry_point(command):
    """Return the function of the installed `command`. Each search reads the metadata of every package."""
    (entry_point,) = set(entry_points(group="console_scripts", name=command))
    return entry_point.load()


def run_in_process(command, *arguments, cwd="."):
    """Call the entry point of `command` in this process, and return a `CompletedProcess` whatever the exit code."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    exit_code = 0
    with chdir(cwd), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            load_entry_point(command)(list(map(str, arguments)), prog_name=command)
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    return subprocess.CompletedProcess([command, *arguments], exit_code, stdout.getvalue(), stderr.getvalue())


def execute_command(command, *arguments, **options):
    """Run `dynafill-*` and captures from external servers in this process, which has their libraries loaded.

    Any other command runs in a subprocess. A capture that launches servers moves its process into another network.
    """
    is_in_process = str(command).startswith("dynafill-") or "--servers" in arguments
    runner = run_in_process if is_in_process else run_subprocess
    return runner(command, *arguments, **options)


def run_command(command, *arguments, **options):
    """Assert that `command` succeeds, and return its stdout."""
    result = execute_command(command, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_command_fails(command, *arguments, **options):
    """Assert that `command` fails with exactly one line on stderr, and return that line."""
    result = execute_command(command, *arguments, **options)
    assert result.returncode != 0, result.stdout
    lines = result.stderr.splitlines()
    assert len(lines) == 1, result.stderr
    return lines[0]


def wait_for_path(path, process):
    """Wait until `path` exists, and fail if `process` exits first."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, f"{path} did not appear within {WAIT_TIMEOUT_S} s"
        time.sleep(POLL_INTERVAL_S)


def get_imported_modules(code):
    """Return the names in `sys.modules` after a new interpreter has run `code`."""
    stdout = run_command(sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)")
    return set(stdout.split())


def build_server_options(*ports):
    """Return the `carla-capture` options that attach to the local servers on `ports`."""
    return "--servers", ",".join(f"127.0.0.1:{port}" for port in ports)
