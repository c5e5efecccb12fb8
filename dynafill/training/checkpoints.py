"""Writes and reads last.ckpt, which holds everything that resuming a run needs."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from torch import Tensor

from dynafill.common.errors import DynaFillError
from dynafill.common.files import write_file_atomically
from dynafill.config.specs import ModelSpec
from dynafill.runs.migrations import RUN_FORMAT_VERSION, migrate_checkpoint
from dynafill.runs.run_directory import format_resume_command
from dynafill.training.state import TrainingState


class Checkpoint(NamedTuple):
    """The whole state of a run. The field names are keys of the file."""

    training_state: TrainingState
    weights: dict[str, Tensor]  # the objective's state dict
    best_weights: dict[str, Tensor]  # the network's state dict at the best validation of the latest stage
    optimizer_step: dict[str, Any]  # the state dict of `OptimizerStep`


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write `checkpoint` to `path` atomically, as tensors and built-in types only."""
    contents = checkpoint._asdict()
    contents["training_state"] = msgspec.structs.asdict(checkpoint.training_state)
    contents["format_version"] = RUN_FORMAT_VERSION
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    try:
        write_file_atomically(path, buffer.getbuffer())
    except OSError as error:
        raise DynaFillError(
            f"cannot write {path} ({buffer.tell() / 1e6:,.0f} MB): {error.strerror}. "
            f"Correct that, and continue with: {format_resume_command(path.parent)}"
        ) from None


def load_checkpoint(path: Path, model_spec: ModelSpec) -> Checkpoint:
    """Read the checkpoint of the model `model_spec` at `path`, without running code from the file."""
    try:
        contents = migrate_checkpoint(torch.load(path, "cpu", weights_only=True), path, model_spec)
        training_state = TrainingState(**contents["training_state"])
        return Checkpoint(training_state, contents["weights"], contents["best_weights"], contents["optimizer_step"])
    except DynaFillError:
        raise
    except Exception:  # `torch.load` raises many types.
        raise DynaFillError(f"{path} is damaged or not a checkpoint") from None
