"""Scores `dynafill-run` in the hole, on real clips with a pasted occluder.

Each CLIP is a directory with `rgb/*.jpg`, a `case.json` that `OccludedClip` describes, and optionally `depth/` in
millimeters with `poses.txt`.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import cv2
import msgspec
import numpy as np
import psutil
import torch
from scipy.spatial import KDTree

from common import print_table_header, print_table_row
from dynafill import Inpainter
from dynafill.geometry.camera import build_intrinsics
from dynafill.geometry.point_cloud import VoxelAccumulator
from dynafill.image.masks import find_bounding_window
from dynafill.image.resize import resize_image
from dynafill.io.images import read_array, read_rgb_image, write_image
from dynafill.io.trajectories import read_trajectory
from dynafill.nn.tensors import convert_to_tensor
from dynafill.tasks.inpainting.baselines import inpaint_telea
from dynafill.tasks.inpainting.evaluation.lpips import LpipsDistance
from occluded_clips import POSES_FILE_NAME, OccludedClip, render_frame, write_occluded_input

MIN_HOLE_PIXEL_COUNT = 64
MAX_PSNR_DB = 60
LPIPS_FRAME_COUNT = 8  # evenly spaced
LPIPS_MARGIN_PX = 32
MAX_LOSS_DB = 1  # against the single-frame fill
MAP_TOLERANCE_M = 0.2
MILLIMETERS_PER_METER = 1000
MEMORY_SAMPLING_INTERVAL_S = 0.5
COLUMN_TITLES = ("Clip", "Telea", "Single frame", "Result", "Frames over 1 dB worse", "Map outliers", "MB by quarter")


def compute_hole_psnr(rgb: np.ndarray, target_rgb: np.ndarray, mask: np.ndarray) -> float:
    """Return the PSNR of `rgb` [H, W, 3] in `mask` [H, W]."""
    return min(MAX_PSNR_DB, cv2.PSNR(rgb[mask], target_rgb[mask]))


@torch.inference_mode()
def compute_hole_lpips(lpips: LpipsDistance, rgb: np.ndarray, target_rgb: np.ndarray, mask: np.ndarray) -> float:
    """Return the mean in `mask` [H, W] of the spatial LPIPS of `rgb` [H, W, 3]."""
    window = find_bounding_window(mask, LPIPS_MARGIN_PX)
    images = [convert_to_tensor(image[window])[None] / 255 for image in (rgb, target_rgb)]
    distance_maps = [distances[0, 0].numpy() for distances in lpips.compute_distance_maps(*images)]
    window_mask = mask[window]
    return sum(resize_image(each, window_mask.shape, cv2.INTER_LINEAR)[window_mask].mean() for each in distance_maps)


def measure_map_outliers(directory: Path, clip: OccludedClip, map_path: Path) -> float:
    """Return the fraction of the points in `map_path` that are far from every unoccluded measurement."""
    intrinsics = build_intrinsics(*map(float, clip.options[clip.options.index("--intrinsics") + 1].split(",")))
    surfaces = VoxelAccumulator(intrinsics)
    for frame, pose in zip(clip.frames, read_trajectory(directory / POSES_FILE_NAME).poses, strict=True):
        depth_m = read_array(directory / "depth" / f"{frame.name}.png") / MILLIMETERS_PER_METER
        surfaces.add_frame(render_frame(directory, frame)[1], depth_m, pose)
    points = cv2.loadPointCloud(str(map_path))[0].reshape(-1, 3)
    distances_m, _ = KDTree(surfaces.build_point_cloud().points).query(points)
    return float(np.mean(distances_m > MAP_TOLERANCE_M))


def run_and_sample_memory(arguments: list[str | Path]) -> list[float]:
    """Run `dynafill-run` with `arguments`, and return its median resident megabytes in each quarter of its time."""
    process = psutil.Popen([Path(sys.executable).with_name("dynafill-run"), *arguments], stdout=subprocess.DEVNULL)
    samples_mb = []
    while process.poll() is None:
        samples_mb.append(process.memory_info().rss / 1e6)
        time.sleep(MEMORY_SAMPLING_INTERVAL_S)
    if process.returncode != 0:
        raise click.ClickException(f"dynafill-run failed with status {process.returncode}")
    return [float(np.median(quarter)) for quarter in np.array_split(samples_mb, 4)]


def score_clip(
    directory: Path, clip: OccludedClip, model: str, output_directory: Path, picture_path: Path | None
) -> list[str]:
    """Return the cells of the PSNR and LPIPS of each method, and of the share of frames that alignment made worse."""
    inpainter = Inpainter.load(model)
    lpips = LpipsDistance()

    def inpaint_single_frame(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
        inpainter.reset()
        return inpainter.step(rgb, mask).rgb

    baselines: list[Callable[[np.ndarray, np.ndarray], np.ndarray]] = [inpaint_telea, inpaint_single_frame]
    indices = range(clip.first_scored_frame, len(clip.frames))
    samples = {index: render_frame(directory, clip.frames[index]) for index in indices}
    indices_with_hole = [index for index, (_, _, mask) in samples.items() if mask.sum() >= MIN_HOLE_PIXEL_COUNT]
    lpips_indices = indices_with_hole[:: max(1, len(indices_with_hole) // LPIPS_FRAME_COUNT)]
    psnr_rows = []
    lpips_rows = []
    picture_rows = []
    for index in indices_with_hole:
        rgb, target_rgb, mask = samples[index]
        result_rgb = read_rgb_image(output_directory / "rgb" / f"{index:06d}.png")
        results = [*(inpaint(rgb, mask) for inpaint in baselines), result_rgb]
        psnr_rows.append([compute_hole_psnr(result, target_rgb, mask) for result in results])
        if index in lpips_indices:
            lpips_rows.append([compute_hole_lpips(lpips, result, target_rgb, mask) for result in results])
            picture_rows.append(np.hstack([rgb, result_rgb, target_rgb]))
    if picture_path:
        write_image(picture_path, np.vstack(picture_rows))

    worse_fraction = np.mean([result_db < single_db - MAX_LOSS_DB for _, single_db, result_db in psnr_rows])
    scores = zip(np.mean(psnr_rows, axis=0), np.mean(lpips_rows, axis=0), strict=True)
    return [*(f"{psnr_db:.1f} / {distance:.3f}" for psnr_db, distance in scores), f"{worse_fraction:.0%}"]


@click.command(help=__doc__)
@click.argument("directories", metavar="CLIP...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="fast", show_default=True, help="An included model or a run directory.")
@click.option("--lookahead", type=int, help="The option of dynafill-run.")
@click.option("--frames", "frame_count", default=0, help="Repeat the scored frames until a clip has this many.")
@click.option("--pictures", "picture_directory", type=click.Path(exists=True, path_type=Path), help="Write them here.")
def main(
    directories: tuple[Path, ...], model: str, lookahead: int | None, frame_count: int, picture_directory: Path | None
) -> None:
    """Print a row of PSNR / LPIPS for each clip."""
    print_table_header(COLUMN_TITLES)
    for directory in directories:
        clip = msgspec.json.decode((directory / "case.json").read_bytes(), type=OccludedClip)
        clip.extend_to(frame_count)
        options = clip.options if lookahead is None else [*clip.options, "--lookahead", str(lookahead)]
        with TemporaryDirectory() as temporary_directory:
            input_directory = Path(temporary_directory, "input")
            output_directory = Path(temporary_directory, "output")
            write_occluded_input(directory, clip, input_directory)
            memory_mb = run_and_sample_memory([input_directory, "--model", model, "--out", output_directory, *options])
            picture_path = picture_directory and picture_directory / f"{directory.name}.png"
            cells = score_clip(directory, clip, model, output_directory, picture_path)
            map_path = output_directory / "map.ply"
            outliers = f"{measure_map_outliers(directory, clip, map_path):.1%}" if map_path.exists() else ""
        print_table_row([directory.name, *cells, outliers, ", ".join(f"{value:.0f}" for value in memory_mb)])


if __name__ == "__main__":
    main()
