"""Trains depth completion models and propagation heads through `dynafill-train`."""

import json

import numpy as np
import pytest
import torch

from dynafill import Completer, Inpainter
from dynafill.nn.propagation.cspn import CspnHead
from dynafill.nn.propagation.non_local import NlspnHead
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.objective import DepthObjective
from dynafill.tasks.depth_completion.part_registry import PARTS
from tests.support.commands import run_command
from tests.support.depth_completion import build_narrow_network, load_batch, write_small_config


def read_checkpoint_weights(run_directory):
    return torch.load(run_directory / "last.ckpt")["weights"]


def test_training_reports_the_rmse(nl3a_run):
    assert "RMSE" in nl3a_run.stdout


def test_resumed_run_equals_an_uninterrupted_run(working_directory, nl3a_run):
    run_command("dynafill-train", *nl3a_run.options, "--max-steps", 3)
    run_command("dynafill-train", "--resume", "--max-steps", 6)
    (run_directory,) = (working_directory / "runs").iterdir()
    torch.testing.assert_close(read_checkpoint_weights(run_directory), read_checkpoint_weights(nl3a_run.directory))


def test_training_logs_the_normalization_factor(depth_source):
    objective = DepthObjective(build_narrow_network("nl3a"), load_training_config(None, {"model": "nl3a"}))
    assert objective(load_batch(depth_source), None).metrics["factor"] == 8


@pytest.mark.slow
def test_all_parts_train_and_are_scored_together(working_directory, drive_path):
    config_options = write_small_config("a.yaml", parts=list(PARTS), width=4, size=64, sensor="points:200")
    run_command(
        "dynafill-train", "--h5", drive_path, "--model", "msg-chn", *config_options, "--max-steps", 2, "--out", "run"
    )
    run_command("dynafill-eval", "--run", "run", "--max-frames", 1, "--out", "scores")
    scores = json.loads((working_directory / "scores/metrics.json").read_text())["methods"]
    assert list(Completer.load("run").network.parts) == list(PARTS)
    assert scores["model"]["rmse"] < 1.2 * scores["nearest"]["rmse"]


def test_recipe_trains_for_its_epochs_on_kitti(kitti_run):
    assert "4 frames, 4 held out" in kitti_run.stdout
    assert "after 4 steps" in kitti_run.stdout


def test_fine_tuning_keeps_the_head_unless_another_is_selected(working_directory, drive_path):
    def fine_tune(output_directory, *options):
        shared_options = ("--h5", drive_path, *write_small_config("a.yaml"), "--max-steps", 1)
        run_command("dynafill-train", *shared_options, "--out", output_directory, *options)
        return type(Completer.load(output_directory).network.head)

    assert fine_tune("added", "--init", "anchors", "--head", "nlspn") is NlspnHead
    assert fine_tune("kept", "--init", "added") is NlspnHead
    assert fine_tune("replaced", "--init", "kept", "--head", "cspn") is CspnHead


def test_inpainting_model_with_a_head_changes_only_masked_depth(working_directory, drive_path, paired_dataset):
    options = (*write_small_config("a.yaml", groups=1), "--head", "nlspn", "--max-steps", 2)
    run_command("dynafill-train", "--h5", drive_path, *options, "--out", "run")
    inpainter = Inpainter.load("run", paired_dataset.intrinsics)
    frame = max((paired_dataset[index] for index in range(0, 500, 50)), key=lambda frame: frame.mask.sum())

    depth_m = inpainter.step(frame.rgb, frame.mask, frame.depth_m).depth

    assert isinstance(inpainter.network.refiner.head, NlspnHead)
    assert np.array_equal(depth_m != frame.depth_m, frame.mask)
