"""Captures towns, trains `large` and `paper` on a GPU, and compares their scores and speed with the targets.

Everything is written into OUTPUT_DIRECTORY: results.md has the table, and weights/ has `large` in fp16. Repeating the
command continues after the last finished step.
"""

import json
import operator
import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec
import numpy as np
import safetensors.torch
import torch

from common import BIN_DIRECTORY, FRAME_WIDTH_PX
from dynafill import Inpainter
from dynafill.augmentation.crop import CropTransform
from dynafill.datasets.paired_frames import Clip, PairedDataset
from dynafill.io.images import read_rgb_image
from dynafill.nn.frame import FrameBatch
from dynafill.nn.tensors import get_default_device
from dynafill.recording import Recording
from dynafill.runs.run_directory import CHECKPOINT_FILE_NAME, MANIFEST_FILE_NAME, WEIGHTS_FILE_NAME
from dynafill.runs.weights import read_model_metadata, write_weights
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.inpainting.evaluation.lpips import LpipsDistance
from dynafill.tasks.inpainting.models.base import InpaintingModel
from dynafill.training.clip_dataset import AugmentedClip
from model_timing import time_device_call, time_inpainter_step
from occluded_clips import OccludedClip, render_frame, write_occluded_input
from paper_speed import BASELINE_MODE, COMPILED_MODE, WARMUP_STEP_COUNT, time_training
from real_footage import MIN_HOLE_PIXEL_COUNT, compute_hole_lpips

FIRST_TOWN_SEED = 1000
TOWN_SETTING_CHOICES: dict[str, list[object]] = {
    "fov_deg": [70, 85, 100, 102, 104, 115],  # A crop of 256 px from 320 px at 102° has a field of view of 90°.
    "mount_m": [[2.0, 0, height_m] for height_m in (1.3, 1.5, 1.8, 1.8, 1.8, 2.2)],
    "vehicles_per_km": [16, 20, 26, 32],
    "walkers_per_km": [20, 40, 70],
}
CORES_PER_CAPTURE = 3
UTILIZATION_COMMAND = ("nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits")
UTILIZATION_INTERVAL_S = 1
LARGE_SETTINGS = {"model": "large", "groups": 32, "panorama_fraction": 0.4}  # as for the included weights
# `paper` gets the recipe of docs/paper-short.yaml at its full size, and spends its whole budget on training.
PAPER_SETTINGS = {
    "model": "paper",
    "residual": True,
    "adversarial_weight": 0.002,
    "sampling": "traffic",
    "learning_rate": 0.001,
    "batch_size": 16,
    "micro_batch": 16,
    "schedule": "linear",
    "validation_frames": 120,
    "patience": 1000,
}
PAPER_BATCH_SIZE = 9  # of the timed step, as on each of the paper's GPUs
COMPARISONS: dict[str, Callable[[float, float], bool]] = {"≥": operator.ge, "≤": operator.le}


class Workload(NamedTuple):
    """The sizes of the work."""

    town_count: int
    town_options: tuple[object, ...]  # of `carla-capture run`, for each random town
    capture_options: tuple[object, ...]  # for Town01, Town02 and the validation town
    short_minutes: float  # of the default command on Town01
    timed_step_count: int
    training_settings: dict[str, Any]  # for every run


FULL_WORKLOAD = Workload(78, ("--size", 320, "--max-frames", 480), (), 3, 60, {"compile": True})
TINY_SETTINGS = {"width": 4, "crops": [[32, 48]], "batch_size": 2, "groups": 1, "validation_frames": 1, "max_steps": 4}
TINY_CAPTURE_OPTIONS = ("--size", 64, "--max-frames", 24)
TINY_WORKLOAD = Workload(1, TINY_CAPTURE_OPTIONS, TINY_CAPTURE_OPTIONS, 1, 1, TINY_SETTINGS | {"compile": False})


def run_program(name: str, *arguments: object) -> None:
    """Run the installed command `name` with `arguments`."""
    subprocess.run([BIN_DIRECTORY / name, *map(str, arguments)], check=True)


def run_step(name: str, function: Callable[[], Any]) -> Any:
    """Return the result of `function`, which is called only if no earlier command has finished the step `name`."""
    result_path = Path("steps", f"{name}.json")
    if not result_path.exists():
        click.echo(f"== {name}")
        result_path.write_text(json.dumps(function()))
    return json.loads(result_path.read_text())


def capture_town(name: str, town: str, options: tuple[object, ...], settings: dict[str, object]) -> None:
    """Capture `town` into `name`.h5, with the `options` and `settings` of `carla-capture run`."""
    config_path = Path(f"{name}.yaml")
    config_path.write_text(json.dumps(settings))
    arguments = ("run", "--sim", "builtin", "--town", town, "--config", config_path, "--out", f"{name}.h5", *options)
    run_step(f"capture-{name}", partial(run_program, "carla-capture", *arguments))


def capture_recordings(workload: Workload) -> list[str]:
    """Capture all recordings in parallel, and return the file names of the random training towns."""
    options = workload.capture_options
    captures: list[tuple] = [(town.lower(), town, options, {}) for town in ("Town01", "Town02")]
    captures.append(("validation", "random:7", options or ("--max-frames", 1200), {}))
    seeds = range(FIRST_TOWN_SEED, FIRST_TOWN_SEED + workload.town_count)
    for seed in seeds:
        rng = random.Random(seed)
        settings = {key: rng.choice(choices) for key, choices in TOWN_SETTING_CHOICES.items()}
        settings |= {"seed": seed, "scenery": seed, "sequence_frames": 80}
        captures.append((f"random-{seed}", f"random:{seed}", workload.town_options, settings))
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // CORES_PER_CAPTURE)) as executor:
        list(executor.map(lambda capture: capture_town(*capture), captures))
    return [f"random-{seed}.h5" for seed in seeds]


def train_model(name: str, settings: dict[str, object], *options: object) -> None:
    """Train into the run directory `name` with `settings` and `options`, or resume that run."""
    if Path(name, CHECKPOINT_FILE_NAME).exists():
        run_program("dynafill-train", "--resume", "--out", name)
        return
    Path(f"{name}.yaml").write_text(json.dumps(settings))
    run_program("dynafill-train", "--config", f"{name}.yaml", "--out", name, *options)


def measure_default_run(workload: Workload) -> float:
    """Train on Town01 with the defaults, and return the GPU's mean utilization in percent, after compilation."""
    options: list[object] = ["--h5", "town01.h5"]
    settings: dict[str, object] = {"max_minutes": workload.short_minutes}
    if workload is TINY_WORKLOAD:  # A CPU has another default model, and its few frames show one street.
        options += ["--model", "large", "--val-h5", "validation.h5"]
        settings |= workload.training_settings
    shutil.rmtree("default", ignore_errors=True)  # An interrupted run would give too few samples.
    samples = {}  # by time
    with ThreadPoolExecutor(1) as executor:
        training = executor.submit(train_model, "default", settings, *options)
        while wait([training], UTILIZATION_INTERVAL_S).not_done:
            samples[time.monotonic()] = read_gpu_utilization()
        training.result()
    start_s = time.monotonic() - 60 * workload.short_minutes
    click.echo(f"GPU utilization of the whole command, with its start-up: {np.mean([*samples.values()]):.0f}%")
    return float(np.mean([sample for time_s, sample in samples.items() if time_s >= start_s]))


def read_gpu_utilization() -> float:
    """Return the percentage of the last moment in which the GPU ran a kernel, or NaN without a GPU."""
    if not torch.cuda.is_available():
        return np.nan
    uuid = torch.cuda.get_device_properties(0).uuid  # The indices of nvidia-smi ignore CUDA_VISIBLE_DEVICES.
    return float(subprocess.check_output([*UTILIZATION_COMMAND, f"--id=GPU-{uuid}"]))


def export_half_weights() -> None:
    """Copy the run of `large` into weights/, in fp16."""
    weights = safetensors.torch.load_file(Path("large", WEIGHTS_FILE_NAME))
    half_weights = {key: tensor.half() for key, tensor in weights.items()}
    write_weights(half_weights, read_model_metadata(Path("large")), Path("weights"))
    shutil.copy(Path("large", MANIFEST_FILE_NAME), "weights")


def score_models() -> dict[str, dict[str, float]]:
    """Return the metrics on Town02, by method."""
    methods = ("--run", "weights", "--run", "default", "--run", "paper", "--model", "fast")
    options = ("--h5", "town02.h5", "--size", FRAME_WIDTH_PX, "--metrics", "lpips", "--out", "report")
    run_program("dynafill-eval", *methods, *options)
    return json.loads(Path("report", "metrics.json").read_text())["methods"]


def score_photos(clip_directory: Path) -> float:
    """Return the mean LPIPS of `large` in the holes of the clip in `clip_directory`, as real_footage.py computes it."""
    clip = msgspec.json.decode((clip_directory / "case.json").read_bytes(), type=OccludedClip)
    write_occluded_input(clip_directory, clip, Path("occluded-photos"))
    run_program("dynafill-run", "occluded-photos", "--model", "weights", "--out", "clean-photos", *clip.options)
    lpips = LpipsDistance()
    distances = []
    for index in range(clip.first_scored_frame, len(clip.frames)):
        _, target_rgb, mask = render_frame(clip_directory, clip.frames[index])
        if mask.sum() >= MIN_HOLE_PIXEL_COUNT:
            rgb = read_rgb_image(Path("clean-photos", "rgb", f"{index:06d}.png"))
            distances.append(compute_hole_lpips(lpips, rgb, target_rgb, mask))
    return float(np.mean(distances))


def time_frames(workload: Workload) -> list[float]:
    """Return the median milliseconds of the network of `large`, and of `Inpainter.step`, on frames of Town02."""
    dataset = PairedDataset(Recording("town02.h5"), FRAME_WIDTH_PX)
    is_compiled = workload.training_settings["compile"]
    inpainter = Inpainter.load("weights", dataset.intrinsics, compile=is_compiled)
    frames = [dataset[index] for index in range(WARMUP_STEP_COUNT + workload.timed_step_count)]
    step_durations_ms = [time_inpainter_step(inpainter, frame) for frame in frames]

    network_durations_ms = time_network(inpainter.network, dataset, len(frames), is_compiled)
    return [float(np.median(durations[WARMUP_STEP_COUNT:])) for durations in (network_durations_ms, step_durations_ms)]


@torch.inference_mode()
def time_network(network: InpaintingModel, dataset: PairedDataset, step_count: int, is_compiled: bool) -> list[float]:
    """Return the milliseconds of `step_count` steps of `network`, on a frame of `dataset` that is on its device."""
    device = get_default_device()
    sample = AugmentedClip(Clip(dataset, range(1)), CropTransform(*dataset.size)).load_sample(0)
    frame = FrameBatch._make(tensor[None].to(device) for tensor in sample.frame)
    run_network = torch.compile(network, mode="reduce-overhead") if is_compiled else network
    step = partial(run_network, frame, network.create_empty_state(frame))  # No shape depends on the values.
    with torch.autocast(device.type, enabled=is_compiled):
        return [time_device_call(step)[1] for _ in range(step_count)]


def measure_paper_speedup(workload: Workload) -> float:
    """Return how many times as fast a training step of `paper` is with `compile` as in eager fp32."""
    durations_ms = []
    for mode in (BASELINE_MODE, COMPILED_MODE):
        torch.backends.cudnn.benchmark = mode.use_cudnn_autotuning
        settings = {"model": "paper", "batch_size": PAPER_BATCH_SIZE, **mode.overrides}
        if workload is TINY_WORKLOAD:
            settings |= workload.training_settings
        config = load_training_config(None, settings)
        durations_ms.append(time_training(Recording("town01.h5"), config, workload.timed_step_count).update_ms)
    return durations_ms[0] / durations_ms[1]


def format_row(title: str, value: float, comparison: str, target: float) -> str:
    """Return the table's row `title`, which is met if `value` is in the `comparison` to `target`."""
    outcome = "met" if COMPARISONS[comparison](value, target) else "missed"
    return f"| {title} | {value:.3f} | {comparison} {target:g} | {'not measured' if np.isnan(value) else outcome} |"


def format_score_rows(scores: dict[str, dict[str, float]]) -> list[str]:
    """Return the rows that compare the `scores` on Town02."""

    def compute_score_difference(method: str, other_method: str, key: str) -> float:
        return scores[method][key] - scores[other_method][key]

    return [
        format_row(
            "Default run: hole PSNR over `fast`, dB", compute_score_difference("default", "fast", "hole_psnr"), "≥", 0
        ),
        format_row(
            "Default run: frame PSNR over `fast`, dB", compute_score_difference("default", "fast", "psnr"), "≥", 0
        ),
        format_row(
            "Default run: depth RMSE over `fast`, m", compute_score_difference("default", "fast", "depth_rmse"), "≤", 0
        ),
        format_row(
            "`large`: hole PSNR over Telea, dB", compute_score_difference("weights", "telea", "hole_psnr"), "≥", 8
        ),
        format_row(
            "`large`: hole PSNR over `paper`, dB", compute_score_difference("weights", "paper", "hole_psnr"), "≥", 2
        ),
        format_row("`large`: LPIPS relative to `fast`", scores["weights"]["lpips"] / scores["fast"]["lpips"], "≤", 0.6),
    ]


@click.command(help=__doc__)
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.argument("panorama_directory", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--minutes", default=20.0, show_default=True, help="The training time of `large`, and of `paper`.")
@click.option(
    "--photo-clip",
    "clip_directory",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Real photos to score, as a CLIP of real_footage.py.",
)
@click.option("--tiny", is_flag=True, help="Check this script on a CPU, with meaningless results.")
def main(
    output_directory: Path, panorama_directory: str, minutes: float, clip_directory: Path | None, tiny: bool
) -> None:
    """Run every step that `output_directory` lacks, and print the table."""
    if not tiny and not torch.cuda.is_available():
        raise click.UsageError("PyTorch finds no CUDA device: add --tiny to check the script on a CPU")
    workload = TINY_WORKLOAD if tiny else FULL_WORKLOAD
    (output_directory / "steps").mkdir(parents=True, exist_ok=True)
    os.chdir(output_directory)

    data_options = (
        "--h5",
        *capture_recordings(workload),
        "--val-h5",
        "validation.h5",
        "--panoramas",
        panorama_directory,
    )
    settings = {"max_minutes": minutes, "max_steps": None, **workload.training_settings}
    run_step("large", partial(train_model, "large", LARGE_SETTINGS | settings, *data_options))
    run_step("weights", export_half_weights)
    run_step("paper", partial(train_model, "paper", PAPER_SETTINGS | settings, *data_options))
    utilization = run_step("default", partial(measure_default_run, workload))
    scores = run_step("scores", score_models)
    photo_lpips = run_step("photos", partial(score_photos, clip_directory)) if clip_directory else np.nan
    network_ms, step_ms = run_step("frame-times", partial(time_frames, workload))
    paper_speedup = run_step("paper-speedup", partial(measure_paper_speedup, workload))

    rows = [
        f"| On {torch.cuda.get_device_name() if torch.cuda.is_available() else 'a CPU'} | Result | Target | |",
        "| --- | --- | --- | --- |",
        format_row("Default run: GPU utilization, %", utilization, "≥", 80),
        *format_score_rows(scores),
        format_row("`large`: LPIPS on real photos", photo_lpips, "≤", 0.38),
        format_row("`large`: the network on one frame, ms", network_ms, "≤", 2),
        format_row("`large`: `Inpainter.step`, ms", step_ms, "≤", 2),
        format_row("`paper`: speed-up of a training step", paper_speedup, "≥", 2),
    ]
    Path("results.md").write_text("\n".join(rows) + "\n")
    click.echo("\n".join(rows))


if __name__ == "__main__":
    main()
