"""Runs external commands that never outlive this process."""

import os
import signal
import subprocess
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

# A command prefix that waits for a line on stdin. If the parent dies before it has sent one, the command never runs.
START_BARRIER = ("sh", "-c", 'read -r _ && exec "$@"', "sh")


@contextmanager
def start_process_group(
    command: list[str], log_path: Path, working_directory: Path | None = None
) -> Generator[subprocess.Popen]:
    """Start `command` in a new session in `working_directory`, and append its stdout and stderr to `log_path`.

    Its process group is killed when the block ends or this process dies, even by SIGKILL. Its stdin is a pipe that
    stays open until then.
    """
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb"), os.fdopen(write_descriptor, "wb"), log_path.open("ab") as log_file:
        process = subprocess.Popen(
            [*START_BARRIER, *command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=log_file,
            cwd=working_directory,
            start_new_session=True,
            pass_fds=[read_descriptor],
        )
        with process:
            try:
                kill_group_on_hangup(read_descriptor, process.pid)
                cast(IO[bytes], process.stdin).write(b"\n")
                yield process
            finally:
                if process.poll() is None:  # after it has been reaped, its id may belong to another process
                    os.killpg(process.pid, signal.SIGKILL)


def kill_group_on_hangup(read_descriptor: int, group_id: int) -> None:
    """Make the kernel kill process group `group_id` when the write end of the pipe of `read_descriptor` closes.

    This holds while any process has the read end open, so there is no watchdog process that could be killed first.
    """
    import fcntl  # Windows does not have it

    fcntl.fcntl(read_descriptor, fcntl.F_SETOWN, -group_id)
    fcntl.fcntl(read_descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(read_descriptor, fcntl.F_SETFL, os.O_ASYNC)


def get_last_line(output: bytes) -> str:
    """Return the last non-blank line of a process's `output`, or an empty string if there is none."""
    return output.decode(errors="replace").strip().rpartition("\n")[2]
