"""Selects the part of a sample's ground truth that depth completion is trained and scored on."""

import numpy as np

from dynafill.datasets.depth_samples import DepthSample
from dynafill.recording.labels import MAX_SCORED_DEPTH_M


def select_ground_truth(sample: DepthSample, sensor: str | None, max_depth_m: float = MAX_SCORED_DEPTH_M) -> np.ndarray:
    """Return the target depth [H, W] of `sample`, which is 0 where it does not count.

    A data set's ground truth counts everywhere. A recording has depth out to the sky, which counts up to `max_depth_m`.
    If its own LiDAR is the input, because `sensor` is None, only the pixels between its outermost beams count, as in
    KITTI: the error of extrapolating up a building would otherwise dominate.
    """
    if sample.static_depth_m is None:
        return sample.target_depth_m
    is_counted = sample.target_depth_m <= max_depth_m
    if not sensor and sample.sparse_depth_m is not None and sample.intrinsics is not None:
        is_counted &= _compute_scanned_mask(sample.sparse_depth_m, sample.intrinsics)
    return sample.target_depth_m * is_counted


def _compute_scanned_mask(sparse_depth_m: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return the pixels [H, W] whose elevation angle is within the range of the measurements in `sparse_depth_m`."""
    height, width = sparse_depth_m.shape
    (fx, _, cx), (_, fy, cy), _ = intrinsics.tolist()
    x = (np.arange(width, dtype=np.float32) - cx) / fx
    y = (np.arange(height, dtype=np.float32)[:, None] - cy) / fy
    slopes = y / np.hypot(x, 1)  # [H, W], the negated tangent of the elevation
    measured_slopes = slopes[sparse_depth_m > 0]
    return (slopes >= measured_slopes.min(initial=np.inf)) & (slopes <= measured_slopes.max(initial=-np.inf))
