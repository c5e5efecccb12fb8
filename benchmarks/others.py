"""Scores an inpainting model beside Telea's method on the third-party frames in SAMPLES.

CARLA's pairs are single frames without depth. On TUM's desk, an ellipse of 120 × 240 pixels crosses the view.
"""

from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np

from common import print_table_header, print_table_row
from dynafill import Inpainter
from dynafill.datasets.frame_sequence import FrameSequence
from dynafill.datasets.paired_frames import PairedFrame
from dynafill.datasets.registry import open_sequence
from dynafill.io.images import read_rgb_image, write_image
from dynafill.tasks.inpainting.baselines import inpaint_telea
from dynafill.tasks.inpainting.evaluation.metrics import compute_color_metrics

CARLA_DIRECTORY = "carla_empty_cities"
TUM_DIRECTORY = "tum_rgbd/rgbd_dataset_freiburg1_rpy"
MASK_THRESHOLD = 127

OCCLUDER_X_RANGE_PX = (120, 520)  # of its center, in the first and the last frame
OCCLUDER_Y_PX = 260
OCCLUDER_RADII_PX = (60, 120)  # horizontal, vertical
OCCLUDER_RGB = np.array([170, 40, 50], np.uint8)
OCCLUDER_DEPTH_M = 0.5

METRIC_NAMES = ("hole_psnr", "psnr")
FIGURE_ROW_SIZE_PX = (1600, 300)  # width, height


class InpaintingCase(NamedTuple):
    """A sequence, and what the model receives besides its colors and masks."""

    frames: list[PairedFrame]
    intrinsics: np.ndarray | None = None  # [3, 3]
    has_depth: bool = False
    has_poses: bool = False


def read_carla_pair(path: Path) -> PairedFrame:
    """Read the image at `path`, which has the input, the target and the mask side by side."""
    rgb, target_rgb, mask_rgb = np.hsplit(read_rgb_image(path), 3)
    red_channel, _, _ = cv2.split(mask_rgb)
    zeros = np.zeros(red_channel.shape, np.float32)  # for the images that the pair lacks
    return PairedFrame(
        frame_index=0,
        rgb=np.ascontiguousarray(rgb),
        classes=zeros,
        mask=red_channel > MASK_THRESHOLD,
        depth_m=zeros,
        target_rgb=np.ascontiguousarray(target_rgb),
        target_depth_m=zeros,
        world_from_camera=np.eye(4),
    )


def add_moving_occluder(sequence: FrameSequence) -> list[PairedFrame]:
    """Return the frames of `sequence` with an ellipse that moves to the right, and the originals as their targets."""
    center_xs_px = np.linspace(*OCCLUDER_X_RANGE_PX, len(sequence), dtype=int)
    paired_frames = []
    for index, frame in enumerate(sequence):
        if frame.depth_m is None or frame.world_from_camera is None:
            raise click.ClickException(f"frame {frame.name} of {TUM_DIRECTORY} must have both depth and a pose")
        canvas = np.zeros(frame.depth_m.shape, np.uint8)
        center = (center_xs_px[index], OCCLUDER_Y_PX)
        cv2.ellipse(canvas, center, OCCLUDER_RADII_PX, 0, startAngle=0, endAngle=360, color=1, thickness=cv2.FILLED)
        mask = canvas > 0
        paired_frame = PairedFrame(
            frame_index=index,
            rgb=np.where(mask[..., None], OCCLUDER_RGB, frame.rgb),
            classes=canvas,
            mask=mask,
            depth_m=np.where(mask, OCCLUDER_DEPTH_M, frame.depth_m),
            target_rgb=frame.rgb,
            target_depth_m=frame.depth_m,
            world_from_camera=frame.world_from_camera,
        )
        paired_frames.append(paired_frame)
    return paired_frames


def read_cases(samples_directory: Path) -> dict[str, InpaintingCase]:
    """Read the cases from `samples_directory`, and return them by title."""
    cases = {}
    for path in sorted((samples_directory / CARLA_DIRECTORY).glob("*.png")):
        cases[f"CARLA, pair {path.stem}"] = InpaintingCase([read_carla_pair(path)])
    sequence = open_sequence(samples_directory / TUM_DIRECTORY)
    frames = add_moving_occluder(sequence)
    cases["TUM"] = InpaintingCase(frames, sequence.intrinsics, has_depth=True, has_poses=True)
    cases["TUM, poses estimated"] = InpaintingCase(frames, sequence.intrinsics, has_depth=True)
    cases["TUM, colour alone"] = InpaintingCase(frames)
    return cases


def score_case(case: InpaintingCase, model: str) -> tuple[np.ndarray, np.ndarray]:
    """Inpaint `case` with Telea's method and with `model`.

    Return the mean scores [metrics, methods], and the last frame's input, results and target as one image.
    """
    inpainter = Inpainter.load(model, case.intrinsics)
    frame_scores = []
    panels = []
    for frame in case.frames:
        depth_m = frame.depth_m if case.has_depth else None
        pose = frame.world_from_camera if case.has_poses else None
        telea_rgb = inpaint_telea(frame.rgb, frame.mask)
        model_rgb = inpainter.step(frame.rgb, frame.mask, depth_m, pose).rgb
        telea_metrics = compute_color_metrics(telea_rgb, frame)
        model_metrics = compute_color_metrics(model_rgb, frame)
        frame_scores.append([(telea_metrics[name], model_metrics[name]) for name in METRIC_NAMES])
        panels = [frame.rgb, telea_rgb, model_rgb, frame.target_rgb]
    figure_row = cv2.resize(np.hstack(panels), FIGURE_ROW_SIZE_PX, interpolation=cv2.INTER_AREA)
    return np.mean(frame_scores, axis=0), figure_row


@click.command(help=__doc__)
@click.argument("samples_directory", metavar="SAMPLES", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="fast", show_default=True, help="An included model or a run directory.")
@click.option("--picture", "figure_path", type=click.Path(path_type=Path), help="Write each case's last frame here.")
def main(samples_directory: Path, model: str, figure_path: Path | None) -> None:
    """Print a Markdown table with one row for each case."""
    cases = read_cases(samples_directory)
    print_table_header(["PSNR (dB)", "Hole: Telea", "model", "Frame: Telea", "model"])
    figure_rows = []
    for title, case in cases.items():
        scores, figure_row = score_case(case, model)
        print_table_row([title, *(f"{score:.2f}" for score in scores.flat)])
        figure_rows.append(figure_row)
    if figure_path:
        write_image(figure_path, np.vstack(figure_rows))


if __name__ == "__main__":
    main()
