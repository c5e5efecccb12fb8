"""Times a training step of `paper` beside eager fp32, the wait for its data, and inference, on RECORDING.

It is meant for a GPU. On a CPU, give a small --width.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch

from common import FRAME_WIDTH_PX
from dynafill import Inpainter
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.config.specs import ConfigValues
from dynafill.config.training import TrainingConfig
from dynafill.datasets.paired_frames import PairedDataset
from dynafill.nn.tensors import get_default_device
from dynafill.recording import Recording
from dynafill.runs.data_selection import DataSelection
from dynafill.tasks.config_loading import load_training_config
from dynafill.training.clip_dataset import ClipTrainingData
from dynafill.training.data_loading import BatchLoader
from dynafill.training.distributed import launch_fabric
from dynafill.training.optimizer_step import OptimizerStep
from model_timing import build_objective, build_untrained_network, time_device_call, time_inpainter_step

WARMUP_STEP_COUNT = 5


class ExecutionMode(NamedTuple):
    """A way to run the model. `overrides` has keys of the training configuration."""

    title: str
    overrides: ConfigValues
    use_cudnn_autotuning: bool = True


BASELINE_MODE = ExecutionMode("eager fp32", {"precision": "fp32"}, use_cudnn_autotuning=False)
DEFAULT_MODE = ExecutionMode("default", {})
COMPILED_MODE = ExecutionMode("compiled", {"compile": True})


class TrainingTimes(NamedTuple):
    """The mean times of one training step."""

    update_ms: float
    data_wait_ms: float


def time_training(recording: Recording, config: TrainingConfig, step_count: int) -> TrainingTimes:
    """Time `step_count` steps of the last, joint stage of the model that `config` describes, on `recording`."""
    fabric = launch_fabric()
    objective = build_objective(config)
    objective.begin_stage(objective.stages[-1])
    selections = [DataSelection.from_clips(recording, recording.sequences)]
    data = ClipTrainingData(selections, selections, config, objective.network.stride)
    loader = BatchLoader(data, config, objective.stage, fabric)
    optimizer_step = OptimizerStep(objective, config, loader.batch_size, fabric)

    step_times = []
    with loader.open_steps(first_step=0) as batches:
        for _ in range(WARMUP_STEP_COUNT + step_count):
            micro_batches, data_wait_ms = time_device_call(partial(next, batches))
            _, update_ms = time_device_call(partial(optimizer_step.update_weights, micro_batches, config.learning_rate))
            step_times.append(TrainingTimes(update_ms, data_wait_ms))
    return TrainingTimes._make(np.mean(step_times[WARMUP_STEP_COUNT:], axis=0))


def time_inference(dataset: PairedDataset, config: TrainingConfig, step_count: int) -> float:
    """Return the median milliseconds for up to `step_count` frames of `dataset`, with the model of `config`."""
    frame_count = min(len(dataset), WARMUP_STEP_COUNT + step_count)
    frames = [dataset[index] for index in range(frame_count)]
    network = build_untrained_network(config).eval().to(get_default_device())
    inpainter = Inpainter(network, dataset.intrinsics, compile=config.compile)
    durations_ms = [time_inpainter_step(inpainter, frame) for frame in frames]
    return float(np.median(durations_ms[WARMUP_STEP_COUNT:]))


@click.command(help=__doc__)
@click.argument("recording_path", metavar="RECORDING", type=click.Path(exists=True, path_type=Path))
@click.option("--width", default=32, show_default=True, help="The base number of channels.")
@click.option("--batch-size", default=9, show_default=True, help="The paper's joint stage had 9 on each GPU.")
@click.option("--steps", "step_count", type=click.IntRange(1), default=60, show_default=True, help="After the warm-up.")
@click.option("--skip-compiled", is_flag=True, help="Leave out `compile`, which takes minutes on a CPU.")
def main(recording_path: Path, width: int, batch_size: int, step_count: int, skip_compiled: bool) -> None:
    """Print the times of training and of inference in each mode."""
    raise_mmap_threshold()  # as training does
    recording = Recording(recording_path)
    dataset = PairedDataset(recording, FRAME_WIDTH_PX)
    device_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    click.echo(f"{device_name}, frames of {dataset.size}, width {width}, batch size {batch_size}")

    def load_config(mode: ExecutionMode) -> TrainingConfig:
        sizes = {"size": FRAME_WIDTH_PX, "width": width, "batch_size": batch_size, "micro_batch": batch_size}
        return load_training_config(None, {"model": "paper", **sizes, **mode.overrides})

    modes = [DEFAULT_MODE] if skip_compiled else [DEFAULT_MODE, COMPILED_MODE]
    update_times_ms = {}
    for mode in (BASELINE_MODE, *modes):
        torch.backends.cudnn.benchmark = mode.use_cudnn_autotuning
        update_ms, data_wait_ms = time_training(recording, load_config(mode), step_count)
        update_times_ms[mode.title] = update_ms
        speedup = update_times_ms[BASELINE_MODE.title] / update_ms
        wait_fraction = data_wait_ms / (data_wait_ms + update_ms)
        click.echo(
            f"Training, {mode.title}: {update_ms:.1f} ms a step, {speedup:.2f} times as fast; "
            f"{wait_fraction:.1%} of the time waits for data"
        )
    for mode in modes:
        frame_ms = time_inference(dataset, load_config(mode), step_count)
        click.echo(f"One frame, {mode.title}: {frame_ms:.2f} ms")


if __name__ == "__main__":
    main()
