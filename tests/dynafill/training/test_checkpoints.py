from pathlib import Path

import pytest
import torch

from dynafill.common.errors import DynaFillError
from dynafill.tasks.registry import MODELS
from dynafill.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from dynafill.training.state import TrainingState

STATE = TrainingState(step=7, minutes=0.5, best_scores={"score": 1.0})


class FileCreatingObject:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def checkpoint_path(tmp_path):
    path = tmp_path / "last.ckpt"
    save_checkpoint(Checkpoint(STATE, {"weight": torch.ones(2)}, {}, {}), path)
    return path


def update_checkpoint(path, **contents):
    torch.save(torch.load(path, weights_only=True) | contents, path)


def test_checkpoint_restores_the_training_state(checkpoint_path):
    assert load_checkpoint(checkpoint_path, MODELS["fast"]).training_state == STATE


def test_loading_a_checkpoint_runs_no_code(checkpoint_path):
    marker_path = checkpoint_path.with_name("created")
    update_checkpoint(checkpoint_path, extra=FileCreatingObject(marker_path))
    with pytest.raises(DynaFillError, match="not a checkpoint"):
        load_checkpoint(checkpoint_path, MODELS["fast"])
    assert not marker_path.exists()


def test_checkpoint_of_a_newer_format_is_rejected(checkpoint_path):
    update_checkpoint(checkpoint_path, format_version=3)
    with pytest.raises(DynaFillError, match="has format version 3"):
        load_checkpoint(checkpoint_path, MODELS["fast"])
