"""Writes tests/release/data with the code that is installed: python -m tests.release.write_fixtures

Run it in an environment that has a release installed, never with the code under test. The committed files are from
commit ab14ecf: recording format 1, run format 1 and index format 1.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.release import scenarios

DATA_DIRECTORY = Path(__file__).parent / "data"


def zero_vgg_weights(checkpoint_path):
    """Overwrite the frozen VGG-16 in a checkpoint with zeros, which removes 30 MB from the archive."""
    checkpoint = torch.load(checkpoint_path, weights_only=True)
    vgg_tensors = [tensor for key, tensor in checkpoint["weights"].items() if key.startswith("vgg.")]
    for tensor in vgg_tensors:
        tensor.zero_()
    if vgg_tensors:
        torch.save(checkpoint, checkpoint_path)


def write_run(root, model, scratch_directory):
    """Train `model` into `root`, and return the sketches of its weights after training and after resuming."""
    run_directory = root / "runs" / model
    scenarios.train_model(root, model, run_directory)
    trained_sketch = scenarios.sketch_checkpoint(run_directory)
    for path in run_directory.glob("events.*"):
        path.unlink()
    if model not in scenarios.RESUMED_MODELS:
        (run_directory / "last.ckpt").unlink()
        return {"trained": trained_sketch.tolist()}

    zero_vgg_weights(run_directory / "last.ckpt")
    resumed_directory = shutil.copytree(run_directory, scratch_directory / model)
    scenarios.resume_training(root, resumed_directory)
    return {"trained": trained_sketch.tolist(), "resumed": scenarios.sketch_checkpoint(resumed_directory).tolist()}


def write_fixtures(root, scratch_directory):
    for name in scenarios.SEEDS:
        scenarios.capture_recording(root, name)
    expected = {
        "sketches": {model: write_run(root, model, scratch_directory) for model in scenarios.TRAINING_OPTIONS},
        "matches": scenarios.localize_frames(root, root / "index", scratch_directory / "matches"),
        "metrics": {
            model: scenarios.evaluate_model(root, model, scratch_directory / f"report-{model}")
            for model in scenarios.EVALUATED_MODELS
        },
        "opendrive_sha256": {town: scenarios.hash_opendrive(town) for town in scenarios.TOWNS},
        "plan_sha256": scenarios.plan_town("random:3", scratch_directory / "plan.json"),
        "options": scenarios.list_command_options(),
        "run_files": scenarios.run_sequence(root, scratch_directory / "inpainted"),
    }
    (DATA_DIRECTORY / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")

    arrays = {
        f"{name}/{key}": value
        for name, predict in scenarios.PREDICTIONS.items()
        for key, value in predict(root).items()
    }
    np.savez_compressed(DATA_DIRECTORY / "predictions.npz", **arrays)

    archive_options = ["--create", "--use-compress-program", "xz -8", "--sort=name", "--owner=0", "--group=0"]
    members = [*scenarios.SEEDS, "runs", "index"]
    subprocess.run(["tar", *archive_options, "-f", DATA_DIRECTORY / "format_1.tar.xz", *members], cwd=root, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root_name, tempfile.TemporaryDirectory() as scratch_name:
        write_fixtures(Path(root_name), Path(scratch_name))
