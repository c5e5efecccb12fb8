"""Starts and resumes very small training runs in the current directory."""

import json
from pathlib import Path

import torch

from dynafill.training import trainer
from tests.support.commands import run_command

SMALL_CONFIG = {
    "batch_size": 2,
    "crops": [[32, 48]],
    "groups": 2,
    "validation_frames": 2,
    "steps_per_check": 3,
    "size": 64,
}
SMALL_PAPER_CONFIG = {"ablation": "E", "width": 4, "steps_per_check": 2}


class SimulatedCrashError(Exception):
    """Ends a training run at a chosen point."""


def build_training_arguments(recording_path, run_directory="run", **config):
    """Write `SMALL_CONFIG` updated with `config` to a file, and return the arguments of `dynafill-train`."""
    Path("config.yaml").write_text(json.dumps(SMALL_CONFIG | config))
    return "--h5", recording_path, "--config", "config.yaml", "--out", run_directory


def start_run(recording_path, run_directory="run", **config):
    """Train with `config` on `recording_path`, and return the command's stdout."""
    return run_command("dynafill-train", *build_training_arguments(recording_path, run_directory, **config))


def resume_run(*arguments, run_directory="run"):
    """Resume `run_directory` with further `arguments`, and return the command's stdout."""
    return run_command("dynafill-train", "--resume", "--out", run_directory, *arguments)


def read_checkpoint(run_directory="run"):
    """Return the contents of the checkpoint in `run_directory`, as plain PyTorch reads them."""
    return torch.load(Path(run_directory, "last.ckpt"), weights_only=True)


def crash_after_checkpoints(monkeypatch, steps):
    """Make training raise `SimulatedCrashError` just after it has saved a checkpoint at one of `steps`."""
    save_checkpoint = trainer.save_checkpoint

    def save_and_crash(checkpoint, path):
        save_checkpoint(checkpoint, path)
        if checkpoint.training_state.step in steps and not checkpoint.training_state.is_validation_due:
            raise SimulatedCrashError

    monkeypatch.setattr(trainer, "save_checkpoint", save_and_crash)
