"""Creates outputs that overwrite nothing, and that appear complete or not at all."""

import os
import shutil
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from carla_capture.errors import CaptureError
from dynafill.common import locks
from dynafill.common.files import DEFAULT_REMEDY, rename_durably, validate_output_path
from dynafill.common.signals import handle_interrupts
from dynafill.recording.schema import get_parts_directory


@contextmanager
def lock_output(output_path: Path) -> Generator[None]:
    """Hold an exclusive lock on `output_path`, whose parent directory must exist."""
    if not output_path.parent.is_dir():
        raise CaptureError(f"{output_path.parent}: no such directory")
    with locks.lock_output(output_path):
        yield


@contextmanager
def stage_output(output_path: Path) -> Generator[Path]:
    """Yield a path at which to create a file or a directory, and rename it to `output_path` if the block succeeds."""
    validate_output_is_free(output_path)
    target_path = output_path.resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = target_path.with_name(f".{target_path.name}.partial")
    staged_path = staging_directory / "unfinished"
    with handle_interrupts(), lock_output(target_path):
        try:
            shutil.rmtree(staging_directory, ignore_errors=True)  # A killed command may have left it.
            staging_directory.mkdir()
            yield staged_path
            validate_output_is_free(output_path)
            if target_path.is_dir():
                target_path.rmdir()
            rename_durably(staged_path, target_path)
        except OSError as error:
            raise CaptureError(f"{output_path} was not written: {error}") from None
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def validate_output_is_free(output_path: Path) -> None:
    """Raise an error unless `output_path` is new, or is an empty directory that a rename can replace."""
    # The rename replaces the directory itself, so its hidden entries count too.
    validate_output_path(output_path, is_protected=lambda _entry: True)
    target_path = output_path.resolve()
    if os.path.ismount(target_path):
        raise CaptureError(f"{output_path} exists as a mount point, which cannot be replaced: {DEFAULT_REMEDY}")
    if target_path == Path.cwd():
        raise CaptureError(f"{output_path} exists as the working directory, which cannot be replaced: {DEFAULT_REMEDY}")
    if get_parts_directory(target_path).exists():
        raise CaptureError(f"{output_path} belongs to an unfinished capture: {DEFAULT_REMEDY}")
