"""Writes files durably, and protects existing files from being overwritten."""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from dynafill.common.errors import DynaFillError

DEFAULT_REMEDY = "choose another --out"


class OutputConflictError(DynaFillError):
    """An output path holds files that must not be overwritten, or another process is writing it."""


def is_hidden(path: Path) -> bool:
    """Return whether the name of `path` starts with a dot."""
    return path.name.startswith(".")


def is_visible(path: Path) -> bool:
    """Return whether the name of `path` does not start with a dot."""
    return not is_hidden(path)


def get_temporary_path(path: Path) -> Path:
    """Return the hidden sibling of `path` that holds its contents until they are complete."""
    return path.with_name(f".{path.name}.tmp")


def write_file_atomically(path: Path, data: bytes | memoryview) -> None:
    """Write `data` to `path`, so that a crash or a full disk leaves either the old contents or the new."""
    temporary_path = get_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        rename_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def rename_durably(source: Path, target: Path) -> None:
    """Rename `source` to `target`, replacing it, so that the new name survives a power failure."""
    source.replace(target)
    sync_directory(target.parent)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to the disk."""
    if os.name != "posix":
        return  # Windows cannot open a directory, and journals its entries itself.
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a directory.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def find_output_conflict(
    output_path: Path,
    *,
    is_protected: Callable[[Path], bool] = is_visible,
    is_previous_result: Callable[[], bool] | None = None,
    remedy: str = DEFAULT_REMEDY,
) -> str | None:
    """Return an error message if writing to `output_path` could overwrite the user's files, or else None.

    Args:
        output_path: The file or directory to write. An existing file is always a conflict.
        is_protected: Selects the entries that make an existing directory a conflict.
        is_previous_result: Tells whether the directory holds an earlier result for the same inputs, which may be
            replaced. An error in reading or parsing that result counts as False.
        remedy: The advice that ends the message.
    """
    if not output_path.exists():
        return None
    if not output_path.is_dir():
        return f"{output_path} exists and is never overwritten: {remedy}"
    if not any(is_protected(entry) for entry in output_path.iterdir()):
        return None
    if is_previous_result is None:
        return f"{output_path} is not empty and is never overwritten: {remedy}"
    try:
        is_replaceable = is_previous_result()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        is_replaceable = False
    if is_replaceable:
        return None
    return f"{output_path} is not empty and holds no earlier result for the same inputs: {remedy}"


def validate_output_path(
    output_path: Path,
    *,
    is_protected: Callable[[Path], bool] = is_visible,
    is_previous_result: Callable[[], bool] | None = None,
    remedy: str = DEFAULT_REMEDY,
) -> None:
    """Raise `OutputConflictError` if writing to `output_path` could overwrite the user's files.

    `find_output_conflict` describes `is_protected`, `is_previous_result` and `remedy`.
    """
    message = find_output_conflict(
        output_path, is_protected=is_protected, is_previous_result=is_previous_result, remedy=remedy
    )
    if message is not None:
        raise OutputConflictError(message)
