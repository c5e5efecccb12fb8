"""Trains `edgeconnect` once, and passes the run to each command."""

import json

import pytest
import safetensors.torch
from scipy.ndimage import binary_dilation

from dynafill import Inpainter
from tests.support.commands import assert_command_fails, run_command

CONFIG = {
    "width": 4,
    "crops": [[32, 48]],
    "batch_size": 2,
    "validation_frames": 1,
    "steps_per_check": 1,
    "snapshots": True,
    "max_steps": 7,
    "edge_weight": 1,
}


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory, drive_path, vgg_layers):
    """A directory whose `runs/` holds one run of `edgeconnect`."""
    directory = tmp_path_factory.mktemp("edgeconnect")
    (directory / "config.yaml").write_text(json.dumps(CONFIG))
    run_command(
        "dynafill-train", "--h5", drive_path, "--model", "edgeconnect", "--config", "config.yaml", cwd=directory
    )
    return directory


@pytest.mark.parametrize(
    ("snapshot_index", "expected_network"),
    [(0, "edges"), (3, "completion"), (-2, "completion")],
    ids=["edges", "completion", "joint"],
)
def test_stage_updates_only_its_own_network(project_directory, snapshot_index, expected_network):
    paths = sorted(project_directory.glob("runs/*/snapshots/*/*"))
    before = safetensors.torch.load_file(paths[snapshot_index])
    after = safetensors.torch.load_file(paths[snapshot_index + 1])
    assert {key.split(".")[0] for key in before if not before[key].equal(after[key])} == {expected_network}


def test_inpainter_changes_only_the_hole(project_directory, traffic_frame):
    (run_directory,) = (project_directory / "runs").iterdir()
    result = Inpainter.load(run_directory).step(traffic_frame.rgb, traffic_frame.mask)
    is_changed = result.rgb != traffic_frame.rgb
    assert is_changed[traffic_frame.mask].any()
    assert not is_changed[~binary_dilation(traffic_frame.mask, iterations=2)].any()


def test_eval_accepts_the_run(project_directory):
    assert "Report" in run_command("dynafill-eval", "--max-frames", 4, cwd=project_directory)


def test_export_rejects_the_run(project_directory):
    error_message = assert_command_fails("dynafill-export", "--model", "edgeconnect", cwd=project_directory)
    assert "cannot be exported to ONNX" in error_message


def test_localize_accepts_the_run_for_removal(project_directory, drive_path):
    inputs = ("--database", drive_path, "--database-step", 100, "--queries", drive_path, "--query-step", 200)
    options = ("--descriptor", "densevlad", "--removal", "edgeconnect", "--out", "out")
    assert "densevlad, edgeconnect" in run_command("dynafill-localize", *inputs, *options, cwd=project_directory)
