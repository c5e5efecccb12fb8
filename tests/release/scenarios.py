"""Seeded scenarios that use documented names alone, so that they run on a release and on the current code."""

import csv
import hashlib
import json
from importlib.metadata import entry_points
from pathlib import Path

import h5py
import numpy as np

import dynafill
from tests.support.commands import run_command

CAPTURE_OPTIONS = ("--sim", "builtin", "--town", "random:3", "--size", 64)
CAPTURE_CONFIG = "sequence_frames: 8\nvehicles_per_km: 40\n"
FRAME_COUNTS = {"train.h5": 24, "validation.h5": 16}
SEEDS = {"train.h5": 0, "validation.h5": 1}

TRAINING_CONFIG = "crops: [[32, 64]]\ngroups: 1\nbatch_size: 2\nvalidation_frames: 4\n"
TRAINING_OPTIONS = {
    "fast": ("--model", "fast", "--max-steps", 2),
    "paper": ("--model", "paper", "--width", 4, "--max-steps", 4),
    "edgeconnect": ("--model", "edgeconnect", "--width", 4, "--max-steps", 4),
    "nl3a": ("--model", "nl3a", "--width", 4, "--max-steps", 2),
    "adapnet-small": ("--model", "adapnet-small", "--width", 4, "--max-steps", 2),
}
RESUMED_MODELS = ("fast", "edgeconnect", "nl3a", "adapnet-small")
VGG_MODELS = ("paper", "edgeconnect")
RELEASED_FAST = "fast-1" if (Path(dynafill.__file__).parent / "weights/fast-1").is_dir() else "fast"
IS_RELEASE = RELEASED_FAST == "fast"
RELEASED_ANCHORS = "anchors" if IS_RELEASE else "anchors-1"
DENSE_COMPLETION_OPTIONS = {} if IS_RELEASE else {"extrapolate": True}
EVALUATED_MODELS = ("fast", "anchors")
TOWNS = ("Town01", "Town02", "random:3")
RESUMED_STEP_COUNT = 8
SKETCH_LENGTH = 32
PREDICTED_FRAME_COUNT = 6


def capture_recording(directory, name, frame_count=None):
    """Capture the recording `name` into `directory`, or extend it to `frame_count` frames."""
    frame_count = frame_count or FRAME_COUNTS[name]
    (directory / "capture.yaml").write_text(CAPTURE_CONFIG)
    options = ("--config", "capture.yaml", "--seed", SEEDS[name], "--max-frames", frame_count, "--out", name)
    run_command("carla-capture", "run", *CAPTURE_OPTIONS, *options, cwd=directory)


def train_model(directory, model, run_directory, extra_config=""):
    """Train `model` for a few steps on the recordings in `directory`, with the YAML lines `extra_config`."""
    config_path = directory / "training.yaml"
    config_path.write_text(TRAINING_CONFIG + extra_config)
    options = ("--h5", "train.h5", "--val-h5", "validation.h5", "--config", config_path, "--out", run_directory)
    run_command("dynafill-train", *TRAINING_OPTIONS[model], *options, cwd=directory)


def resume_training(directory, run_directory):
    """Continue `run_directory` on the recordings in `directory`, up to RESUMED_STEP_COUNT steps."""
    options = ("--h5", "train.h5", "--h5", "validation.h5", "--max-steps", RESUMED_STEP_COUNT, "--out", run_directory)
    run_command("dynafill-train", "--resume", *options, cwd=directory)


def sketch_checkpoint(run_directory):
    """Return random projections of the latest weights in `last.ckpt`, which do not depend on the tensors' names."""
    import torch

    sketch = np.zeros(SKETCH_LENGTH)
    for tensor in torch.load(run_directory / "last.ckpt", weights_only=True)["weights"].values():
        values = tensor.double().nan_to_num().flatten().numpy()  # A loss history starts as NaN.
        signs = np.random.RandomState(len(values)).randint(2, size=(SKETCH_LENGTH, len(values)), dtype=np.int8)
        sketch += (2 * signs - 1) @ values
    return sketch


def read_frames(path):
    """Return the intrinsics of the recording at `path`, and its first frames as (rgb, mask, depth_m, pose)."""
    from dynafill.recording import Recording
    from dynafill.recording.poses import world_from_camera

    recording = Recording(path)
    with h5py.File(path) as file:
        poses = world_from_camera(file["dynamic/pose"][:])
    frames = []
    for index in range(PREDICTED_FRAME_COUNT):
        mask = np.isin(recording.read("dynamic/semantics", index), (4, 10))
        mask[30:44, 10 + 4 * index : 24 + 4 * index] = True
        frames.append(
            (recording.read("dynamic/rgb", index), mask, recording.read("dynamic/depth", index), poses[index])
        )
    return recording.intrinsics, frames


def predict_inpainting(path, model, use_depth=True, use_pose=True):
    """Return the last colors and depth that `model` gives for the first frames of the recording at `path`."""
    intrinsics, frames = read_frames(path)
    inpainter = dynafill.Inpainter.load(model, intrinsics=intrinsics)
    inpainter.reset()
    for rgb, mask, depth_m, pose in frames:
        output = inpainter.step(rgb, mask, depth=depth_m if use_depth else None, pose=pose if use_pose else None)
    if not use_depth:
        return {"rgb": output.rgb}
    return {"rgb": output.rgb, "depth_m": output.depth, "pose": output.pose}


def predict_depth(path, model):
    """Return the depth that `model` completes from every fourth row and third column of a frame."""
    _, frames = read_frames(path)
    rgb, _, depth_m, _ = frames[0]
    sparse_m = np.zeros_like(depth_m)
    sparse_m[::4, ::3] = np.where(depth_m < 80, depth_m, 0)[::4, ::3]
    return {"depth_m": dynafill.Completer.load(model).complete(sparse_m, rgb, **DENSE_COMPLETION_OPTIONS)}


def predict_mask(path, model):
    _, frames = read_frames(path)
    return {"mask": dynafill.Segmenter.load(model).mask(frames[0][0])}


def predict_scores(path, index_directory):
    """Return the names and scores of the matches that a stored index gives for a frame."""
    intrinsics, frames = read_frames(path)
    rgb, mask, _, _ = frames[0]
    matches, _, _ = dynafill.Localizer.load(index_directory, intrinsics=intrinsics).locate(rgb, mask)
    return {"names": [int(match.name) for match in matches], "scores": [match.score for match in matches]}


PREDICTIONS = {
    "included-fast": lambda root: predict_inpainting(root / "train.h5", RELEASED_FAST),
    "included-fast-odometry": lambda root: predict_inpainting(root / "train.h5", RELEASED_FAST, use_pose=False),
    "included-fast-rgb": lambda root: predict_inpainting(
        root / "train.h5", RELEASED_FAST, use_depth=False, use_pose=False
    ),
    "included-anchors": lambda root: predict_depth(root / "train.h5", RELEASED_ANCHORS),
    "stored-fast": lambda root: predict_inpainting(root / "train.h5", root / "runs/fast"),
    "stored-paper": lambda root: predict_inpainting(root / "train.h5", root / "runs/paper"),
    "stored-edgeconnect": lambda root: predict_inpainting(root / "train.h5", root / "runs/edgeconnect"),
    "stored-nl3a": lambda root: predict_depth(root / "train.h5", root / "runs/nl3a"),
    "stored-adapnet-small": lambda root: predict_mask(root / "train.h5", root / "runs/adapnet-small"),
    "stored-index": lambda root: predict_scores(root / "train.h5", root / "index"),
}


def evaluate_model(directory, model, output_directory):
    """Return the `methods` table of `dynafill-eval` for the included `model`, without its timings."""
    weights = RELEASED_FAST if model == "fast" else RELEASED_ANCHORS
    run_command("dynafill-eval", "--model", weights, "--h5", directory / "train.h5", "--out", output_directory)
    methods = json.loads((output_directory / "metrics.json").read_text())["methods"]
    return {
        f"{method.replace(weights, model)}/{metric}": value
        for method, metrics in methods.items()
        for metric, value in metrics.items()
        if metric != "ms_per_frame"
    }


def localize_frames(directory, index_directory, output_directory):
    """Build an index of train.h5, query it with validation.h5, and return each query's best match."""
    inputs = ("--database", "train.h5", "--database-step", 6, "--queries", "validation.h5", "--query-step", 8)
    options = ("--descriptor", "densevlad", "--inpaint", "--index", index_directory, "--out", output_directory)
    run_command("dynafill-localize", *inputs, *options, cwd=directory)
    with (output_directory / "matches.csv").open() as file:
        return {row["query"]: row["match"] for row in csv.DictReader(file) if row["rank"] == "1"}


def hash_opendrive(town):
    from town_graphs.catalogue import town_opendrive

    return hashlib.sha256(town_opendrive(town).encode()).hexdigest()


def plan_town(town, json_path):
    """Return the SHA-256 of the file that `carla-capture plan --json` writes for `town`."""
    run_command("carla-capture", "plan", "--town", town, "--json", json_path)
    return hashlib.sha256(json_path.read_bytes()).hexdigest()


def list_command_options():
    """Return every option of every command, as "command [subcommand] --option"."""
    commands = {}
    for entry_point in entry_points(group="console_scripts"):
        if entry_point.name.startswith(("dynafill-", "carla-capture")):
            command = entry_point.load()
            subcommands = getattr(command, "commands", {"": command})
            commands |= {f"{entry_point.name} {name}".strip(): subcommand for name, subcommand in subcommands.items()}
    return sorted(
        f"{name} {option}"
        for name, command in commands.items()
        for parameter in command.params
        for option in parameter.opts + parameter.secondary_opts
        if option.startswith("-")
    )


def list_output_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


def run_sequence(directory, output_directory):
    """Return the names of the files that `dynafill-run --map` writes for validation.h5."""
    run_command("dynafill-run", directory / "validation.h5", "--map", "--out", output_directory)
    return list_output_files(output_directory)
