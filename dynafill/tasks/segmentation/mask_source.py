"""Resolves the value of `--masks`, which is either mask files or a segmenter, and opens a sequence accordingly."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.datasets.frame_sequence import ALL_FRAMES, FrameSequence
from dynafill.datasets.registry import open_sequence
from dynafill.runs.run_directory import find_manifest_path
from dynafill.tasks.segmentation.object_classes import INSTANCE_SEGMENTER, add_class_names, parse_class_names
from dynafill.tasks.segmentation.registry import DEFAULT_SEGMENTER, SEGMENTER_NAMES

type MaskClasses = tuple[int, ...] | tuple[str, ...]  # ids in label images, or names of the detector's classes


class MaskedSequence(NamedTuple):
    """A sequence that either has masks, or comes with the segmenter that is to predict them."""

    sequence: FrameSequence
    segmenter_name: str | None  # the argument of `Segmenter.load`; None exactly if `sequence.has_masks`


def find_segmenter_name(masks: Path | str | None) -> str | None:
    """Return the segmenter that `masks` selects, as a name or an absolute run directory, or None if it selects none.

    An existing path takes precedence over a segmenter with the same name, except over `sam` as a string.
    """
    if not masks:
        return None
    if parse_class_names(masks):
        return str(masks)
    path = Path(masks)
    if not path.exists():
        return str(masks) if str(masks) in SEGMENTER_NAMES else None
    is_run_directory = find_manifest_path(path).is_file()
    return str(path.resolve()) if is_run_directory else None


def open_masked_sequence(
    path: Path,
    *,
    masks: Path | str | None = None,
    mask_classes: MaskClasses | None = None,
    default_segmenter: str = DEFAULT_SEGMENTER,
    invert_masks: bool | None = None,
    pose_path: Path | None = None,
    pose_convention: str | None = None,
    depth_scale: float | None = None,
    bit_depth: int | None = None,
    assume_aligned_depth: bool = False,
    intrinsics: np.ndarray | None = None,
    default_intrinsics: np.ndarray | None = None,
    selection: slice = ALL_FRAMES,
) -> MaskedSequence:
    """Open the frames at `path`, and determine where their masks come from.

    `masks` is a directory or a video of masks, one mask for all frames, or a segmenter's name or run directory. None
    selects the input's own masks, or else `default_segmenter`. Names in `mask_classes` select `sam` with those classes.
    `dynafill.datasets.registry.open_sequence` describes the other parameters.
    """
    segmenter_name = find_segmenter_name(masks)
    class_ids = tuple(value for value in mask_classes or () if not isinstance(value, str))
    class_names = [value for value in mask_classes or () if isinstance(value, str)]
    if class_names:
        segmenter_name = add_class_names(masks or INSTANCE_SEGMENTER, class_names)
    if segmenter_name is not None and invert_masks is not None:
        raise DynaFillError(f"--invert-masks has no effect on the segmenter {segmenter_name}: omit it")
    sequence = open_sequence(
        path,
        mask_path=Path(masks) if masks and segmenter_name is None else None,
        ignore_masks=segmenter_name is not None,
        mask_classes=class_ids or None,
        invert_masks=invert_masks,
        pose_path=pose_path,
        pose_convention=pose_convention,
        depth_scale=depth_scale,
        bit_depth=bit_depth,
        assume_aligned_depth=assume_aligned_depth,
        intrinsics=intrinsics,
        default_intrinsics=default_intrinsics,
        selection=selection,
    )
    if sequence.has_masks:
        return MaskedSequence(sequence, None)
    return MaskedSequence(sequence, segmenter_name or default_segmenter)
