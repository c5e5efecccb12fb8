"""Inpaints again what no frame observed, now that the copied pixels around it give the model more context."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor

from dynafill.alignment.upsampling import upsample_result
from dynafill.geometry.camera import scale_intrinsics
from dynafill.image.resize import downsample_mask
from dynafill.tasks.inpainting.frame_tensors import downsample_tensor
from dynafill.tasks.inpainting.model_runner import ModelRunner, WorkingFrame
from dynafill.tasks.inpainting.models.base import InpaintingModel

MAX_CONFIDENCE = 0.3  # of a pixel that counts as unobserved
RESIDUAL_SHARE_RANGE = (0.05, 0.8)  # of the hole. Less is not worth a second step, and more gains no context.
CONTEXT_PX = 24  # around the residual hole, at the working size
CROP_SIZE_STEP_PX = 32  # oneDNN compiles a kernel for each new size.
MAX_FULL_SCALE_PIXEL_COUNT = 160 * 128  # A larger crop is inpainted at half its size, which bounds the time.
OPACITY = 0.7  # The first fill had the model's history, which keeps it steady.


def find_residual_hole(hole: np.ndarray, confidence: np.ndarray, size: tuple[int, int]) -> np.ndarray | None:
    """Return the part of `hole` [h, w] without `confidence` [h, w] at `size`, or None if it needs no second fill."""
    residual_hole = hole & (confidence < MAX_CONFIDENCE)
    min_share, max_share = RESIDUAL_SHARE_RANGE
    if not min_share * hole.sum() < residual_hole.sum() < max_share * hole.sum():
        return None
    return downsample_mask(residual_hole, size)


@torch.inference_mode()
def fill_residual_hole(network: InpaintingModel, image: Tensor, mask: np.ndarray, intrinsics: np.ndarray) -> Tensor:
    """Return `image` [H, W, 3] uint8 with `mask` [h, w] inpainted by `network`, whose `intrinsics` have that size."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    rows, full_rows = _expand_interval(top, height, mask.shape[0], image.shape[0])
    columns, full_columns = _expand_interval(left, width, mask.shape[1], image.shape[1])
    crop = image[full_rows, full_columns].contiguous()
    window_size = (rows.stop - rows.start, columns.stop - columns.start)
    is_large = math.prod(window_size) > MAX_FULL_SCALE_PIXEL_COUNT
    crop_size = (math.ceil(window_size[0] / 2), math.ceil(window_size[1] / 2)) if is_large else window_size
    crop_mask = downsample_mask(mask[rows, columns], crop_size)
    window_intrinsics = intrinsics - [[0, 0, columns.start], [0, 0, rows.start], [0, 0, 0]]
    # A halved crop keeps the magnification of the whole frame, or its texture would come and go with the hole's size.
    input_size = tuple(round(side * len(image) / len(mask)) for side in crop_size)
    crop_intrinsics = scale_intrinsics(window_intrinsics, window_size, input_size)

    frame = WorkingFrame(downsample_tensor(crop, crop_size), crop_mask, np.zeros(crop_size, np.float32), None)
    result = ModelRunner(network, crop_intrinsics, compile=False).step(frame, input_size, has_depth_input=False)
    blended_rgb = cv2.addWeighted(result.rgb, OPACITY, frame.rgb, 1 - OPACITY, 0)
    rgb = np.where(result.hole[..., None], blended_rgb, frame.rgb)
    filled_image = image.clone()
    filled_image[full_rows, full_columns] = upsample_result(crop, frame.rgb, rgb, result.hole)
    return filled_image


def _expand_interval(start: int, length: int, side_px: int, full_side_px: int) -> tuple[slice, slice]:
    """Return the interval with its context, within a side of `side_px` and within the same side of `full_side_px`."""
    crop_length = min(side_px, CROP_SIZE_STEP_PX * math.ceil((length + 2 * CONTEXT_PX) / CROP_SIZE_STEP_PX))
    crop_start = min(max(0, start - (crop_length - length) // 2), side_px - crop_length)
    crop_stop = crop_start + crop_length
    scale = full_side_px / side_px
    return slice(crop_start, crop_stop), slice(round(crop_start * scale), round(crop_stop * scale))
