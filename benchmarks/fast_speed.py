"""Times `Inpainter.step` of `fast` beside the full `paper` on RECORDING, and measures memory over a long stream.

The two models alternate on the same frames. `paper` has random weights, which take as long as trained ones.
"""

from pathlib import Path

import click
import numpy as np
import psutil

from common import BYTES_PER_MB, FRAME_WIDTH_PX
from dynafill import Inpainter
from dynafill.common.progress import create_progress_bar
from dynafill.datasets.paired_frames import PairedDataset
from dynafill.nn.tensors import get_default_device
from dynafill.recording import Recording
from dynafill.tasks.config_loading import load_training_config
from model_timing import build_untrained_network, time_inpainter_step

PAPER_FRAME_COUNT = 40  # `paper` is too slow to run on every frame.


@click.command(help=__doc__)
@click.argument("recording_path", metavar="RECORDING", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="fast", show_default=True, help="An included model or a run directory.")
@click.option(
    "--frames",
    "frame_count",
    type=click.IntRange(4),
    default=10_000,
    show_default=True,
    help="The recording is repeated, without a reset, up to this number of frames.",
)
def main(recording_path: Path, model: str, frame_count: int) -> None:
    """Print the step times of `model` and of `paper`, and the memory in each quarter of `frame_count` frames."""
    dataset = PairedDataset(Recording(recording_path), FRAME_WIDTH_PX)
    fast_inpainter = Inpainter.load(model, dataset.intrinsics)
    paper_network = build_untrained_network(load_training_config(None, {"model": "paper"}))
    paper_inpainter = Inpainter(paper_network.eval().to(get_default_device()), dataset.intrinsics)
    time_inpainter_step(paper_inpainter, dataset[0])  # warm-up

    paper_frame_step = max(1, frame_count // PAPER_FRAME_COUNT)
    fast_durations_ms = []
    paper_durations_ms = []
    memory_mb = []
    for index in create_progress_bar(range(frame_count)):
        frame = dataset[index % len(dataset)]
        fast_durations_ms.append(time_inpainter_step(fast_inpainter, frame))
        if index % paper_frame_step == 0:
            paper_durations_ms.append(time_inpainter_step(paper_inpainter, frame))
        memory_mb.append(psutil.Process().memory_info().rss / BYTES_PER_MB)

    fast_mean_ms = np.mean(fast_durations_ms)
    paper_mean_ms = np.mean(paper_durations_ms)
    median_ms, p99_ms = np.percentile(fast_durations_ms, (50, 99))
    quarter_medians = [f"{np.median(quarter):.0f}" for quarter in np.array_split(memory_mb, 4)]
    click.echo(f"fast: mean {fast_mean_ms:.1f} ms, median {median_ms:.1f} ms, 99th percentile {p99_ms:.1f} ms")
    click.echo(f"paper: mean {paper_mean_ms:.0f} ms, which is {paper_mean_ms / fast_mean_ms:.1f} times as long")
    click.echo(f"Median memory of each quarter, MB: {' '.join(quarter_medians)}")


if __name__ == "__main__":
    main()
