"""Creates the function that computes the masks of a whole sequence."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from dynafill.datasets.frame_sequence import InputFrame
from dynafill.nn.tensors import get_default_device
from dynafill.tasks.requests import MaskGenerator, MaskPredictor
from dynafill.tasks.segmentation.object_classes import parse_class_names
from dynafill.tasks.segmentation.predictor import Segmenter
from dynafill.tasks.segmentation.tracking.video_masks import generate_tracked_masks

KEYFRAME_BATCH_SIZES = {"cpu": 1, "cuda": 8}  # by device type


def create_mask_generator(segmenter_name: str) -> MaskGenerator:
    """Load the segmenter `segmenter_name`. `sam` runs on keyframes, and any other segmenter on every frame."""
    segmenter = Segmenter.load(segmenter_name)
    if parse_class_names(segmenter_name) is None:
        return partial(_generate_frame_masks, segmenter.mask)
    batch_size = KEYFRAME_BATCH_SIZES[get_default_device().type]
    return partial(generate_tracked_masks, segmenter.predict_masks, batch_size=batch_size)


def _generate_frame_masks(
    predict_mask: MaskPredictor, frames: Iterable[InputFrame], first_index: int, _lookahead: int
) -> Iterator[tuple[InputFrame, np.ndarray]]:
    for frame in islice(frames, first_index, None):
        yield frame, predict_mask(frame.rgb)
