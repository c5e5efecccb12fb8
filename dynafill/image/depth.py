"""Normalizes the missing values and the resolution of depth maps."""

import math

import cv2
import numpy as np

from dynafill.image.resize import downsample_sparse_depth, resize_image

ASPECT_RATIO_TOLERANCE = 0.02  # relative; ScanNet's 1296 × 968 and 640 × 480 differ by 0.4%


def sanitize_depth(depth_m: np.ndarray) -> np.ndarray:
    """Return `depth_m` as float32, with 0 wherever a sensor marked a missing value as negative, NaN or infinite."""
    is_valid = (depth_m > 0) & (depth_m < np.inf)
    return np.where(is_valid, depth_m, 0).astype(np.float32, copy=False)


def has_same_aspect_ratio(size: tuple[int, ...], other_size: tuple[int, ...]) -> bool:
    """Return whether images of `size` and `other_size`, both (H, W, ...), can cover the same view."""
    return math.isclose(size[1] / size[0], other_size[1] / other_size[0], rel_tol=ASPECT_RATIO_TOLERANCE)


def resample_depth(depth_m: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return `depth_m` [h, w] at `size` (H, W, ...), without interpolating across edges and missing values.

    A depth map with another aspect ratio covers another view, and is returned unchanged.
    """
    height, width = size[:2]
    if depth_m.shape == (height, width) or not has_same_aspect_ratio(depth_m.shape, size):
        return depth_m
    if depth_m.size > height * width:
        return downsample_sparse_depth(sanitize_depth(depth_m), (height, width))
    return resize_image(sanitize_depth(depth_m), size, cv2.INTER_NEAREST_EXACT)
