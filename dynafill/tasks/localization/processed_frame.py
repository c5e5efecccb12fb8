"""A frame in the form in which it is described, stored and matched."""

from typing import NamedTuple

import numpy as np

from dynafill.geometry.camera import scale_intrinsics
from dynafill.image.depth import sanitize_depth
from dynafill.image.masks import dilate_mask
from dynafill.image.resize import (
    compute_working_size,
    downsample_and_fill_depth,
    downsample_mask,
    downsample_sparse_depth,
    resize_image,
)

MAX_PIXEL_COUNT = 640 * 480


class ProcessedFrame(NamedTuple):
    """A frame of at most `MAX_PIXEL_COUNT` pixels."""

    rgb: np.ndarray  # [H, W, 3] uint8
    mask: np.ndarray | None = None  # [H, W] bool: the removed objects, which pose estimation ignores
    depth_m: np.ndarray | None = None  # [H, W]; 0 on the mask, and where there is no measurement
    intrinsics: np.ndarray | None = None  # [3, 3]


def downsample_frame(
    rgb: np.ndarray, mask: np.ndarray | None, depth_m: np.ndarray | None, intrinsics: np.ndarray | None
) -> ProcessedFrame:
    """Reduce `rgb` [H, W, 3], `mask` and `depth_m` [H, W] and `intrinsics` [3, 3] to `MAX_PIXEL_COUNT` pixels."""
    size = compute_working_size(rgb.shape, MAX_PIXEL_COUNT)
    if mask is not None:
        mask = downsample_mask(mask, size)
    if depth_m is not None:
        is_removed = np.zeros(size, bool) if mask is None else dilate_mask(mask)
        sparse_depth_m = downsample_sparse_depth(sanitize_depth(depth_m), size)
        depth_m = np.where(is_removed, 0, downsample_and_fill_depth(sparse_depth_m, is_removed, size))
    if intrinsics is not None:
        intrinsics = scale_intrinsics(intrinsics, rgb.shape, size)
    return ProcessedFrame(resize_image(rgb, size), mask, depth_m, intrinsics)
