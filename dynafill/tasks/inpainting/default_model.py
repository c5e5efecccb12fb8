"""Selects the included model that `dynafill-run` uses if the user names none."""

from itertools import pairwise

import numpy as np
import torch

from dynafill.alignment.motion import estimate_motion
from dynafill.alignment.views import ALIGNMENT_PIXEL_COUNT, View, create_view
from dynafill.common.errors import DynaFillError
from dynafill.datasets.frame_sequence import FrameSequence
from dynafill.image.resize import compute_working_size, resize_image
from dynafill.nn.tensors import get_default_device
from dynafill.tasks.inpainting.registry import DEFAULT_MODEL, LARGE_MODEL

CANDIDATE_MODELS = (DEFAULT_MODEL, LARGE_MODEL)
COMPARED_FRAME_COUNT = 4  # at the start of a sequence


def select_default_model(sequence: FrameSequence) -> str:
    """Return `large` on a GPU, and for a `sequence` of still images.

    No other frame shows the background of a still image, so its result depends on the model's synthesis alone.
    """
    has_gpu = get_default_device().type == "cuda"
    return LARGE_MODEL if has_gpu or has_only_still_images(sequence) else DEFAULT_MODEL


def has_only_still_images(sequence: FrameSequence) -> bool:
    """Return whether `sequence` has image files without depth, whose first `COMPARED_FRAME_COUNT` are unrelated."""
    if not sequence.file_names or sequence.has_depth:
        return False
    views = map(_create_unmasked_view, sequence.rgb.read_selection(slice(0, COMPARED_FRAME_COUNT, 1)))
    try:
        return not any(_are_views_related(previous, current) for previous, current in pairwise(views))
    except DynaFillError:  # Inference reports the invalid file, after it has finished the frames before it.
        return False


def _create_unmasked_view(rgb: np.ndarray) -> View:
    size = compute_working_size(rgb.shape, ALIGNMENT_PIXEL_COUNT)
    return create_view(0, torch.from_numpy(rgb), resize_image(rgb, size), np.ones(size, np.float32), geometry=None)


def _are_views_related(previous: View, current: View) -> bool:
    return previous.image.shape == current.image.shape and estimate_motion(previous, current) is not None
