"""Depth completion without training. Each method maps sparse depth [H, W] in meters, 0 where missing, to dense."""

import pkgutil
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.ndimage import distance_transform_edt
from scipy.spatial import QhullError

from dynafill.tasks.depth_completion.registry import BASELINES

# IP-Basic subtracts depth from a maximum, so that dilation favors near surfaces.
MIN_INVERSION_DEPTH_M = 100.0
INVERSION_MARGIN = 1.25  # times the largest measurement

# The kernels of IP-Basic.
DIAMOND_KERNEL = np.array(
    [[0, 0, 1, 0, 0], [0, 1, 1, 1, 0], [1, 1, 1, 1, 1], [0, 1, 1, 1, 0], [0, 0, 1, 0, 0]], np.uint8
)
CLOSING_KERNEL = np.ones((5, 5), np.uint8)
SMALL_HOLE_KERNEL = np.ones((7, 7), np.uint8)
LARGE_HOLE_KERNEL = np.ones((31, 31), np.uint8)
BLUR_SIZE = 5


@cache
def load_baseline(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function of the baseline `name`, a key of `BASELINES`."""
    return pkgutil.resolve_name(BASELINES[name])


def find_nearest_valid_indices(valid_mask: np.ndarray) -> np.ndarray:
    """Return, for each pixel, the flat index [H, W] of the nearest true pixel of `valid_mask` [H, W]."""
    rows, columns = distance_transform_edt(~valid_mask, return_distances=False, return_indices=True)
    return rows.astype(np.int64) * valid_mask.shape[1] + columns


def complete_nearest(sparse_depth_m: np.ndarray) -> np.ndarray:
    """Give each pixel the depth of the nearest measurement in `sparse_depth_m`."""
    return sparse_depth_m.take(find_nearest_valid_indices(sparse_depth_m > 0))


def complete_linear(sparse_depth_m: np.ndarray) -> np.ndarray:
    """Interpolate `sparse_depth_m` over Delaunay triangles, and take the nearest measurement outside them."""
    depth_m = complete_nearest(sparse_depth_m)
    valid_mask = sparse_depth_m > 0
    try:
        interpolator = LinearNDInterpolator(np.argwhere(valid_mask), sparse_depth_m[valid_mask])
    except QhullError:  # The measurements are collinear.
        return depth_m
    missing_mask = ~valid_mask
    interpolated_m = interpolator(np.argwhere(missing_mask))
    depth_m[missing_mask] = np.where(np.isnan(interpolated_m), depth_m[missing_mask], interpolated_m)
    return depth_m


def complete_ip_basic(sparse_depth_m: np.ndarray) -> np.ndarray:
    """Complete `sparse_depth_m` by IP-Basic (Ku, Harakeh and Waslander, 2018), with the Gaussian blur.

    Pixels that the method leaves empty take the nearest value.
    """
    max_depth_m = max(MIN_INVERSION_DEPTH_M, INVERSION_MARGIN * float(sparse_depth_m.max()))
    inverted_m = np.where(sparse_depth_m > 0, max_depth_m - sparse_depth_m, 0).astype(np.float32)
    inverted_m = cv2.dilate(inverted_m, DIAMOND_KERNEL)
    inverted_m = cv2.morphologyEx(inverted_m, cv2.MORPH_CLOSE, CLOSING_KERNEL)
    inverted_m = _fill_by_dilation(inverted_m, SMALL_HOLE_KERNEL)
    inverted_m = _extend_columns_upward(inverted_m)
    inverted_m = _fill_by_dilation(inverted_m, LARGE_HOLE_KERNEL)
    if not inverted_m.all():
        inverted_m = complete_nearest(inverted_m)
    inverted_m = cv2.medianBlur(inverted_m, BLUR_SIZE)
    return max_depth_m - cv2.GaussianBlur(inverted_m, (BLUR_SIZE, BLUR_SIZE), 0)


def _fill_by_dilation(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.where(image > 0, image, cv2.dilate(image, kernel))


def _extend_columns_upward(image: np.ndarray) -> np.ndarray:
    """Copy the topmost positive value of each column of `image` to the rows above it."""
    top_rows = (image > 0).argmax(0)[None]  # [1, W]
    top_values = np.take_along_axis(image, top_rows, 0)
    is_above_top = np.arange(len(image))[:, None] < top_rows
    return np.where(is_above_top, top_values, image)
