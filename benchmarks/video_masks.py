"""Compares the tracked masks of a short INPUT with those of running the networks on every frame."""

import time
from pathlib import Path

import click
import cv2
import numpy as np

from dynafill import Segmenter
from dynafill.datasets.frame_sequence import InputFrame
from dynafill.datasets.registry import open_sequence
from dynafill.io.file_listing import list_files
from dynafill.io.mask_images import read_mask_image
from dynafill.tasks.requests import MaskPredictor
from dynafill.tasks.segmentation.tracking.keyframes import MAX_KEYFRAME_INTERVAL
from dynafill.tasks.segmentation.tracking.video_masks import generate_tracked_masks

# An object blinks if the next frame's mask lacks it, and one of the masks soon after has it again.
MIN_OBJECT_AREA_PX = 50
MAX_ABSENT_COVERAGE = 0.1
MIN_PRESENT_COVERAGE = 0.5
BLINK_FRAME_COUNT = 12


def track_masks(
    frames: list[InputFrame], frame_masks: list[np.ndarray], lookahead: int
) -> tuple[list[np.ndarray], int]:
    """Return the tracked masks of `frames` and the number of keyframes, whose masks are taken from `frame_masks`."""
    unused_masks = {id(frame.rgb): mask for frame, mask in zip(frames, frame_masks)}
    masked_frames = generate_tracked_masks(
        lambda images: [unused_masks.pop(id(rgb)) for rgb in images], frames, 0, lookahead
    )
    masks = [mask for _, mask in masked_frames]
    return masks, len(frames) - len(unused_masks)


def count_blinks(masks: list[np.ndarray]) -> int:
    """Return how often a connected component of one of `masks` disappears and returns."""
    blink_count = 0
    for index, mask in enumerate(masks[:-2]):
        label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
        for label in range(1, label_count):
            pixels = np.nonzero(labels == label)
            coverages = [later_mask[pixels].mean() for later_mask in masks[index + 1 :][:BLINK_FRAME_COUNT]]
            has_blinked = coverages[0] < MAX_ABSENT_COVERAGE and max(coverages) > MIN_PRESENT_COVERAGE
            blink_count += int(has_blinked and len(pixels[0]) >= MIN_OBJECT_AREA_PX)
    return blink_count


def format_overlap(masks: list[np.ndarray], target_masks: list[np.ndarray]) -> str:
    """Return the mean IoU and recall of `masks`, over the frames in which `target_masks` has an object."""
    pairs = [(mask, target) for mask, target in zip(masks, target_masks) if target.any()]
    if not pairs:
        return "no objects"
    iou = np.mean([(mask & target).sum() / (mask | target).sum() for mask, target in pairs])
    recall = np.mean([mask[target].mean() for mask, target in pairs])
    return f"IoU {iou:.3f}, recall {recall:.3f}"


def print_scores(
    predict_mask: MaskPredictor, frames: list[InputFrame], true_masks: list[np.ndarray], lookaheads: tuple[int, ...]
) -> None:
    """Print the scores of `predict_mask` on `frames`, alone and with each of `lookaheads`. `true_masks` may be []."""
    start_time_s = time.process_time()
    frame_masks = [predict_mask(frame.rgb) for frame in frames]
    keyframe_s = (time.process_time() - start_time_s) / len(frames)
    results = {f"Every frame, {keyframe_s * 1000:.0f} CPU ms a frame": frame_masks}
    for lookahead in lookaheads:
        start_time_s = time.process_time()
        masks, keyframe_count = track_masks(frames, frame_masks, lookahead)
        frame_ms = (time.process_time() - start_time_s + keyframe_count * keyframe_s) / len(frames) * 1000
        title = f"Lookahead {lookahead}, {keyframe_count} of {len(frames)} keyframes, {frame_ms:.0f} CPU ms a frame"
        results[f"{title}; against every frame, {format_overlap(masks, frame_masks)}"] = masks

    for title, masks in results.items():
        masked_fraction = np.mean([mask.mean() for mask in masks])
        true_scores = f"; against the truth, {format_overlap(masks, true_masks)}" if true_masks else ""
        click.echo(f"{title}{true_scores}; {masked_fraction:.3%} masked; {count_blinks(masks)} blinks")


@click.command(help=__doc__)
@click.argument("input_path", metavar="INPUT", type=click.Path(exists=True, path_type=Path))
@click.option("--truth", "truth_directory", type=click.Path(exists=True, path_type=Path), help="The true masks.")
@click.option("--lookahead", "lookaheads", multiple=True, default=(MAX_KEYFRAME_INTERVAL, 0), show_default=True)
def main(input_path: Path, truth_directory: Path | None, lookaheads: tuple[int, ...]) -> None:
    """Print the overlaps, the masked fraction, the number of blinks and the CPU time."""
    frames = list(open_sequence(input_path, ignore_masks=True))
    true_masks = [read_mask_image(path, None) for path in list_files(truth_directory)] if truth_directory else []
    print_scores(Segmenter.load().mask, frames, true_masks, lookaheads)


if __name__ == "__main__":
    main()
