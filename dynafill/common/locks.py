"""Prevents two processes from writing the same output."""

import os
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dynafill.common.files import DEFAULT_REMEDY, OutputConflictError


class OutputLockedError(OutputConflictError):
    """Another process holds the lock of an output."""


@contextmanager
def lock_output(output_path: Path) -> Generator[None]:
    """Hold an exclusive lock on the file or directory `output_path`, which need not exist and is not created.

    Validate the output inside the block, because another process may have written it just before. Missing parent
    directories are created, and are removed again if they stay empty. The operating system releases the lock of a
    killed process, and the next holder deletes its lock file.

    Raises:
        OutputLockedError: If another process holds the lock.
    """
    import filelock  # Imported here to keep --help fast.

    lock_path = _get_lock_path(output_path.resolve())
    with ExitStack() as cleanup:
        for directory in reversed(lock_path.parents):
            if not directory.exists():
                directory.mkdir(exist_ok=True)
                cleanup.callback(_remove_empty_directory, directory)
        try:
            cleanup.enter_context(filelock.FileLock(lock_path, timeout=0))
        except filelock.Timeout:
            raise OutputLockedError(
                f"another command is writing {output_path}: wait for it, or {DEFAULT_REMEDY}"
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file, and filelock deletes it on release.
                lock_path.unlink()


def _get_lock_path(output_path: Path) -> Path:
    """Return a hidden sibling of `output_path`, or an entry in it if its parent is read-only or another volume."""
    is_parent_usable = os.access(output_path.parent, os.W_OK) and not os.path.ismount(output_path)
    if output_path.is_dir() and not is_parent_usable:
        return output_path / ".dynafill-output.lock"
    return output_path.with_name(f".{output_path.name}.lock")


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
