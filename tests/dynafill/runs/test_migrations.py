"""The renaming rules. tests/release resumes whole runs of format 1."""

from pathlib import Path

import pytest

from dynafill.common.errors import DynaFillError
from dynafill.config.specs import ModelSpec
from dynafill.runs.migrations import migrate_checkpoint, migrate_manifest, migrate_network_weights
from dynafill.training.checkpoints import Checkpoint
from dynafill.training.objective import LEARNING_RATE_SCALE_KEY
from dynafill.training.state import TrainingState

PATH = Path("file")
MODEL_SPEC = ModelSpec(
    network="",
    objective="",
    format_1_network_renames={"judge": "blender", "judge.body": "blender.mlp"},
    format_1_objective_renames={"judges": "discriminators"},
)
FORMAT_1_CHECKPOINT = {
    "format_version": 1,
    "position": {
        "step": 9,
        "minutes": 2.0,
        "stage": 1,
        "stage_step": 4,
        "stage_minutes": 1.0,
        "best": {"score": 3.0},
        "checks_since_best": 2,
    },
    "weights": {"networks.judge.body.0.bias": 1, "networks.stem.bias": 2, "judges.edges.bias": 3, "vgg.0.bias": 4},
    "best_weights": {"judge.body.0.bias": 5},
    "updater": {
        "optimiser": {"state": {0: {"mean": 6}, 1: {"exp_avg": 7}}, "param_groups": [{"lr": 1.0, "share": 0.1}]},
        "scaler": {"scale": 8.0},
        "states": {(0, 0, 2): [9]},
    },
}


@pytest.fixture
def checkpoint():
    return migrate_checkpoint(FORMAT_1_CHECKPOINT, PATH, MODEL_SPEC)


@pytest.mark.parametrize(
    ("stored_key", "expected_key"),
    [
        ("judge.scene.weight", "blender.scene.weight"),
        ("judge.body.0.weight", "blender.mlp.0.weight"),
        ("judge.body_2.weight", "blender.body_2.weight"),
        ("judges.weight", "judges.weight"),
        ("stem.judge.weight", "stem.judge.weight"),
    ],
)
def test_longest_whole_module_path_is_renamed(stored_key, expected_key):
    assert migrate_network_weights({stored_key: 1}, 1, MODEL_SPEC) == {expected_key: 1}


def test_current_weights_are_not_renamed():
    assert migrate_network_weights({"judge.weight": 1}, 2, MODEL_SPEC) == {"judge.weight": 1}


def test_checkpoint_gets_the_current_keys(checkpoint):
    assert checkpoint.keys() == {"format_version", *Checkpoint._fields}


def test_checkpoint_keeps_its_counters(checkpoint):
    assert TrainingState(**checkpoint["training_state"]) == TrainingState(9, 2.0, 1, 4, 1.0, {"score": 3.0}, 2)


def test_checkpoint_weights_are_renamed_in_order(checkpoint):
    assert list(checkpoint["weights"].items()) == [
        ("network.blender.mlp.0.bias", 1),
        ("network.stem.bias", 2),
        ("discriminators.edges.bias", 3),
        ("vgg.0.bias", 4),
    ]
    assert checkpoint["best_weights"] == {"blender.mlp.0.bias": 5}


def test_checkpoint_keeps_its_optimizer_and_recurrent_states(checkpoint):
    assert checkpoint["optimizer_step"] == {
        "optimizer": {
            "state": {0: {"momentum_buffer": 6}, 1: {"exp_avg": 7}},
            "param_groups": [{"lr": 1.0, LEARNING_RATE_SCALE_KEY: 0.1}],
        },
        "scaler": {"scale": 8.0},
        "recurrent_states": {(0, 0, 2): [9]},
    }


def test_current_checkpoint_is_unchanged(checkpoint):
    assert migrate_checkpoint(checkpoint, PATH, MODEL_SPEC) == checkpoint


def test_manifest_changes_only_its_version():
    assert migrate_manifest({"format_version": 1, "settings": {}}, PATH) == {"format_version": 2, "settings": {}}


@pytest.mark.parametrize("version", [0, 3, None])
def test_unknown_format_version_is_rejected(version):
    with pytest.raises(DynaFillError, match=f"has format version {version}"):
        migrate_manifest({"format_version": version}, PATH)
