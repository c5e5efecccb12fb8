"""The hidden file that marks an output directory of `dynafill-run` as unfinished, and records its progress."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from dynafill.common.files import (
    DEFAULT_REMEDY,
    OutputConflictError,
    is_visible,
    validate_output_path,
    write_file_atomically,
)

CHECKPOINT_FILE_NAME = ".unfinished.npz"
PROGRESS_KEY = "progress"
RESTART_REMEDY = f"delete it, or {DEFAULT_REMEDY}"

type StateArrays = dict[str, np.ndarray]


class InferenceProgress(msgspec.Struct):
    """What a run has finished. The finished frames are always the first ones of the input."""

    options: dict[str, str]  # the value of each option that affects the results, by its name on the command line
    frame_count: int = 0
    input_checksum: int = 0  # the CRC-32 of the decoded frames
    output_byte_count: int = 0  # the total size of their files
    condition_counts: dict[str, int] = {}  # for the summary


def write_checkpoint(directory: Path, progress: InferenceProgress, state: StateArrays) -> None:
    """Atomically replace the checkpoint in `directory` with `progress` and the task's `state`."""
    arrays = {PROGRESS_KEY: np.frombuffer(msgspec.json.encode(progress), np.uint8), **state}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    directory.mkdir(parents=True, exist_ok=True)
    write_file_atomically(directory / CHECKPOINT_FILE_NAME, buffer.getbuffer())


def read_checkpoint(directory: Path, options: Mapping[str, str]) -> tuple[InferenceProgress, StateArrays]:
    """Return the progress and the state of the run with `options` in `directory`, which are empty for a new run.

    Raises:
        OutputConflictError: If `directory` holds anything but an unfinished run with the same `options`.
    """
    if not _is_resumable(directory):
        validate_output_path(directory)
        return InferenceProgress(dict(options)), {}
    progress, state = _load_checkpoint(directory)
    for name in progress.options | dict(options):
        stored_value = progress.options.get(name, "unset")
        value = options.get(name, "unset")
        if stored_value != value:
            raise OutputConflictError(
                f"{directory} holds an unfinished run whose {name} is {stored_value}, not {value}: "
                f"repeat that run's command to resume it, {RESTART_REMEDY}"
            )
    return progress, state


def read_unfinished_options(directory: Path) -> dict[str, str]:
    """Return the options of the unfinished run in `directory`, which are empty if there is none."""
    if not _is_resumable(directory):
        return {}
    progress, _ = _load_checkpoint(directory)
    return progress.options


def _is_resumable(directory: Path) -> bool:
    return has_checkpoint(directory) and any(map(is_visible, directory.iterdir()))


def _load_checkpoint(directory: Path) -> tuple[InferenceProgress, StateArrays]:
    try:
        with np.load(directory / CHECKPOINT_FILE_NAME) as archive:
            state = dict(archive)
        return msgspec.json.decode(state.pop(PROGRESS_KEY).tobytes(), type=InferenceProgress), state
    except (zipfile.BadZipFile, ValueError, EOFError, KeyError, msgspec.MsgspecError):
        raise OutputConflictError(f"{directory} has a damaged {CHECKPOINT_FILE_NAME}: {RESTART_REMEDY}") from None


def has_checkpoint(directory: Path) -> bool:
    """Return whether `directory` holds an unfinished run."""
    return (directory / CHECKPOINT_FILE_NAME).is_file()


def delete_checkpoint(directory: Path) -> None:
    """Mark the run in `directory` as finished."""
    (directory / CHECKPOINT_FILE_NAME).unlink(missing_ok=True)
