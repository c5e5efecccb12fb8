"""Scores depth completion on the real frames in SAMPLES, at the measurements that are held out from the input.

The input is a quarter of the ground truth's points (KITTI), 500 of them (NYUv2 and --kinect), or every second or fourth
beam of a raw scan. Each frame is used whole, with five random inputs or with each choice of beams. To adapt, a newly
loaded model sees only one input.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from scipy.stats import spearmanr

from dynafill import Completer
from dynafill.datasets.depth_registration import project_points_to_depth
from dynafill.datasets.depth_samples import DepthSample
from dynafill.datasets.formats.kitti_common import SCAN_POINT_DTYPE, read_calibration_matrix
from dynafill.datasets.registry import open_sequence
from dynafill.image.visualization import colorize_depth_relative, tile_images
from dynafill.io.images import read_rgb_image, write_image
from dynafill.sensors.registry import simulate_sensor
from dynafill.tasks.depth_completion.baselines import load_baseline
from dynafill.tasks.depth_completion.confidence import compute_confidence
from dynafill.tasks.depth_completion.metrics import compute_completion_metrics
from dynafill.tasks.depth_completion.registry import BASELINES

DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)
SEED_COUNT = 5  # random inputs for each frame
KINECT_FRAME_STEP = 10
CONFIDENT_FRACTION = 0.8
FIGURE_METHODS = ("linear", "model")

type Method = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (sparse depth, RGB) -> the depth of every pixel


class ScoredFrame(NamedTuple):
    """A real frame, and the subsets of its measurements that are used as input."""

    name: str
    rgb: np.ndarray  # [H, W, 3]
    depth_m: np.ndarray  # [H, W]
    inputs_m: list[np.ndarray]  # [H, W] each


def read_subsampled_frames(
    directories: list[Path], depth_scale: int, sensor: str, frame_step: int = 1
) -> Iterator[ScoredFrame]:
    """Yield every `frame_step`-th frame of `directories`, with `depth_scale` units per meter, sampled by `sensor`."""
    for directory in directories:
        for frame in islice(open_sequence(directory, depth_scale=depth_scale), 0, None, frame_step):
            if frame.depth_m is None:
                raise click.ClickException(f"every frame in {directory} must have depth, but {frame.name} has none")
            sample = DepthSample(frame.name, frame.rgb, target_depth_m=frame.depth_m)
            inputs_m = [simulate_sensor(sample, sensor, np.random.default_rng(seed)) for seed in range(SEED_COUNT)]
            yield ScoredFrame(frame.name, frame.rgb, frame.depth_m, inputs_m)


def read_scans(directory: Path, beam_step: int) -> Iterator[ScoredFrame]:
    """Yield the scans of KITTI's object benchmark in `directory`. Each input has every `beam_step`-th beam."""
    for scan_path in sorted(directory.glob("velodyne/*.bin")):
        rgb = read_rgb_image(directory / f"image_2/{scan_path.stem}.png")
        read_matrix = partial(read_calibration_matrix, directory / f"calib/{scan_path.stem}.txt")
        image_from_lidar = read_matrix("P2") @ read_matrix("R0_rect", (3, 3)) @ read_matrix("Tr_velo_to_cam")
        points = np.fromfile(scan_path, SCAN_POINT_DTYPE)[:, :3]  # [N, 3]
        # A file lists one beam after another, and each beam's azimuth rises from 0 to a full turn.
        azimuths_rad = np.arctan2(points[:, 1], points[:, 0]) % (2 * np.pi)
        beams = np.cumsum(np.diff(azimuths_rad, prepend=0) < -np.pi)
        subsets = [points, *(points[beams % beam_step == offset] for offset in range(beam_step))]
        depth_m, *inputs_m = (project_points_to_depth(part, image_from_lidar[:3], rgb.shape[:2]) for part in subsets)
        yield ScoredFrame(f"{scan_path.stem}-{beam_step}", rgb, depth_m, inputs_m)


def complete_after_adaptation(model: str, sparse_depth_m: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Load `model`, adapt it to `sparse_depth_m` and `rgb`, and complete them."""
    completer = Completer.load(model)
    completer.adapt([(sparse_depth_m, rgb)])
    return completer.complete(sparse_depth_m, rgb, extrapolate=True)


def load_methods(model: str, skip_adaptation: bool, skip_dino: bool) -> dict[str, Method]:
    """Return the baselines and the uses of `model` by name, except as `skip_adaptation` and `skip_dino` say."""
    methods: dict[str, Method] = {name: lambda depth, _, name=name: load_baseline(name)(depth) for name in BASELINES}
    complete = partial(Completer.load(model).complete, extrapolate=True)
    methods["model"] = complete
    methods["model, without the image"] = lambda depth, _: complete(depth, None)
    if not skip_dino:
        methods["model, with DINOv2"] = partial(Completer.load(model, use_dino=True).complete, extrapolate=True)
    if not skip_adaptation:
        methods["model, adapted"] = partial(complete_after_adaptation, model)
    return methods


def score_confidence(sparse_depth_m: np.ndarray, depth_m: np.ndarray, held_out_m: np.ndarray) -> list[float]:
    """Return three measures of the confidence of `depth_m`, completed from `sparse_depth_m`, at `held_out_m`.

    They are its rank correlation with the relative error, the fraction of the squared error in the least confident
    pixels, and the fraction of the pixels without support.
    """
    is_scored = held_out_m > 0
    confidence = compute_confidence(sparse_depth_m, depth_m)[is_scored]
    errors_m = abs(depth_m - held_out_m)[is_scored]
    is_doubtful = confidence < np.quantile(confidence, 1 - CONFIDENT_FRACTION)
    correlation, _ = spearmanr(confidence, errors_m / held_out_m[is_scored])
    return [correlation, np.average(is_doubtful, weights=errors_m**2), np.mean(confidence == 0)]


def score_frames(
    title: str, frames: Iterator[ScoredFrame], methods: dict[str, Method], output_directory: Path | None
) -> None:
    """Print the scores of `methods` on `frames` under `title`, and write a figure of each to `output_directory`."""
    errors_mm: dict[str, list[list[float]]] = {name: [] for name in methods}  # by method, frame and input
    confidence_scores = []
    for frame in frames:
        for method_errors_mm in errors_mm.values():
            method_errors_mm.append([])
        for input_index, sparse_depth_m in enumerate(frame.inputs_m):
            held_out_m = np.where(sparse_depth_m == 0, frame.depth_m, 0)
            depths_m = {name: complete(sparse_depth_m, frame.rgb) for name, complete in methods.items()}
            for name, depth_m in depths_m.items():
                errors_mm[name][-1].append(compute_completion_metrics(depth_m, held_out_m)["rmse"])
            confidence_scores.append(score_confidence(sparse_depth_m, depths_m["model"], held_out_m))
            if output_directory and input_index == 0:
                shown_depths_m = [sparse_depth_m, *(depths_m[name] for name in FIGURE_METHODS)]
                panels = [colorize_depth_relative(depth_m, sparse_depth_m) for depth_m in shown_depths_m]
                write_image(output_directory / f"{frame.name}.png", tile_images([frame.rgb, *panels]))

    best_baseline_mm = min(np.mean(errors_mm[name]) for name in BASELINES)
    for name, method_errors_mm in errors_mm.items():
        mean_mm = np.mean(method_errors_mm)
        click.echo(
            f"{title}, {name}: RMSE {mean_mm:.0f} mm, {mean_mm / best_baseline_mm:.3f} of the best baseline's; "
            f"by frame {np.mean(method_errors_mm, axis=1).round()}"
        )
    correlation, error_fraction, unsupported_fraction = np.mean(confidence_scores, axis=0)
    click.echo(
        f"{title}, confidence: rank correlation {correlation:.2f}; the least confident {1 - CONFIDENT_FRACTION:.0%} "
        f"have {error_fraction:.0%} of the squared error; {unsupported_fraction:.2%} have no support"
    )


@click.command(help=__doc__)
@click.argument("samples_directory", metavar="SAMPLES", type=DIRECTORY_TYPE)
@click.option("--kinect", "kinect_directory", type=DIRECTORY_TYPE, help="Also score this rgb/ and depth/ in mm.")
@click.option("--model", default="anchors", show_default=True, help="An included model or a run directory.")
@click.option("--only", "title_filter", default="", help="Score the datasets with this text in their name.")
@click.option("--inputs", "input_count", type=click.IntRange(1), help="Score only this many inputs of each frame.")
@click.option("--skip-adaptation", is_flag=True, help="Leave out the adapted model, which takes most of the time.")
@click.option("--skip-dino", is_flag=True, help="Leave out the model with DINOv2, which needs a download.")
@click.option("--out", "output_directory", type=DIRECTORY_TYPE, help="Write a figure of each frame to this directory.")
def main(
    samples_directory: Path,
    kinect_directory: Path | None,
    model: str,
    title_filter: str,
    input_count: int | None,
    skip_adaptation: bool,
    skip_dino: bool,
    output_directory: Path | None,
) -> None:
    """Print the RMSE of each method on each set of frames."""
    kitti_directories = [samples_directory / "kitti_depth", samples_directory / "kitti_odometry"]
    frame_sets = {
        "KITTI": read_subsampled_frames(kitti_directories, 256, "points:25%"),
        "NYUv2": read_subsampled_frames([samples_directory / "nyu_v2"], 1000, "points:500"),
        "Raw LiDAR, 32 beams": read_scans(samples_directory / "kitti_lidar/training", beam_step=2),
        "Raw LiDAR, 16 beams": read_scans(samples_directory / "kitti_lidar/training", beam_step=4),
    }
    if kinect_directory:
        frame_sets["Kinect"] = read_subsampled_frames([kinect_directory], 1000, "points:500", KINECT_FRAME_STEP)
    methods = load_methods(model, skip_adaptation, skip_dino)
    for title, frames in frame_sets.items():
        if title_filter in title:
            selected_frames = (frame._replace(inputs_m=frame.inputs_m[:input_count]) for frame in frames)
            score_frames(title, selected_frames, methods, output_directory)


if __name__ == "__main__":
    main()
