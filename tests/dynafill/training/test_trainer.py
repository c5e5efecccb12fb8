import itertools
import json
import signal
from pathlib import Path

import pytest
import torch

from dynafill.runs.weights import read_model_metadata
from dynafill.tasks.segmentation.mask_source import find_segmenter_name
from dynafill.training.clip_dataset import ClipBatchDataset
from dynafill.training.optimizer_step import OptimizerStep
from dynafill.training.trainer import Trainer
from tests.support.commands import assert_command_fails, run_command, run_in_process
from tests.support.training import (
    SMALL_PAPER_CONFIG,
    SimulatedCrashError,
    build_training_arguments,
    crash_after_checkpoints,
    read_checkpoint,
    resume_run,
    start_run,
)

pytestmark = pytest.mark.usefixtures("working_directory")


def test_early_stopping_follows_the_patience(drive_path):
    assert "stopped early after 6 steps" in start_run(drive_path, learning_rate=1e-30, steps_per_check=2, patience=2)
    assert "`patience` above 2 continues it" in resume_run("--max-steps", 30000)
    Path("longer.yaml").write_text("patience: 4")
    assert "stopped early after 10 steps" in resume_run("--config", "longer.yaml")


def test_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(drive_path, monkeypatch):
    load_batch = ClipBatchDataset.__getitem__

    def load_corrupted_batch(dataset, index):
        batch = load_batch(dataset, index)
        step, _ = index
        if step == 5:  # the last step before the second validation
            batch.target_rgb.fill_(torch.nan)
        return batch

    monkeypatch.setattr(ClipBatchDataset, "__getitem__", load_corrupted_batch)
    result = run_in_process("dynafill-train", *build_training_arguments(drive_path, max_steps=20))
    assert result.returncode == 1
    assert "not finite at step 6" in result.stderr.splitlines()[-1]  # The progress bar precedes it.
    checkpoint = read_checkpoint()
    assert checkpoint["training_state"]["step"] == 3
    assert all(tensor.isfinite().all() for tensor in checkpoint["weights"].values())


def test_every_validation_has_a_snapshot_if_the_status_is_rarely_read(drive_path, monkeypatch):
    """On a GPU, the status is read at every tenth step and before each validation."""
    initialize = Trainer.__init__

    def initialize_as_on_a_gpu(trainer, *arguments):
        initialize(trainer, *arguments)
        trainer._status_interval = 10

    monkeypatch.setattr(Trainer, "__init__", initialize_as_on_a_gpu)
    start_run(drive_path, max_steps=4, snapshots=True)
    snapshot_directories = sorted(Path("run/snapshots").iterdir())
    assert [read_model_metadata(directory).step_count for directory in snapshot_directories] == [3, 4]
    assert read_checkpoint()["training_state"]["minutes"] > 0


def test_commands_accept_a_snapshot_as_a_run(drive_path):
    start_run(drive_path, max_steps=2, steps_per_check=1, snapshots=True)
    snapshot_directory = Path("run/snapshots/0000001")

    run_command("dynafill-eval", "--run", snapshot_directory, "--max-frames", 4, "--out", "report")
    assert json.loads(Path("report/metrics.json").read_text())["protocol"]["runs"]["model"]["steps"] == 1
    run_command("dynafill-run", drive_path, "--model", snapshot_directory, "--max-frames", 1, "--out", "clean")
    assert "finished after 1 steps" in start_run(drive_path, "tuned", init=str(snapshot_directory), max_steps=1)
    assert find_segmenter_name(snapshot_directory) == str(snapshot_directory.resolve())

    message = assert_command_fails("dynafill-train", "--resume", "--out", snapshot_directory)
    assert f"resume --out {Path('run').resolve()}" in message


def test_run_that_crashed_before_refinement_is_not_scored(drive_path, monkeypatch):
    crash_after_checkpoints(monkeypatch, [2])
    with pytest.raises(SimulatedCrashError):
        start_run(drive_path, **SMALL_PAPER_CONFIG, max_steps=20)
    assert "stopped in its coarse stage" in assert_command_fails("dynafill-eval", "--run", "run")


def send_signal_before_call(monkeypatch, owner, method_name, call_number, signal_number):
    """Make this process receive `signal_number` just before call `call_number` of the method `method_name`."""
    method = getattr(owner, method_name)
    call_numbers = itertools.count(1)

    def call_method(*arguments):
        if next(call_numbers) == call_number:
            signal.raise_signal(signal_number)
        return method(*arguments)

    monkeypatch.setattr(owner, method_name, call_method)


def test_interrupted_run_saves_and_resumes_to_the_weights_of_an_uninterrupted_run(drive_path, monkeypatch):
    start_run(drive_path, "uninterrupted", max_steps=4)
    send_signal_before_call(monkeypatch, OptimizerStep, "update_weights", 2, signal.SIGTERM)
    send_signal_before_call(monkeypatch, Trainer, "_run_validation", 1, signal.SIGINT)

    result = run_in_process("dynafill-train", *build_training_arguments(drive_path, max_steps=4))
    assert result.returncode == 130
    assert "saved at step 2. To continue: dynafill-train --resume --out run" in result.stderr
    assert "saved at step 3" in run_in_process("dynafill-train", "--resume", "--out", "run").stderr
    resume_run()

    actual = read_checkpoint()
    expected = read_checkpoint("uninterrupted")
    for key in ("weights", "best_weights"):
        torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
    assert actual["training_state"]["best_scores"] == expected["training_state"]["best_scores"]
