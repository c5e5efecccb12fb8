"""The exact optical flow of a rigid scene, and the visibility of its points, from dense depth and camera poses."""

from typing import NamedTuple

import cv2
import numpy as np

from dynafill.geometry.camera import SKY_DEPTH_M

# Two inverse depths belong to one surface if they differ by at most this fraction plus this constant.
RELATIVE_TOLERANCE = 0.02
ABSOLUTE_TOLERANCE_PER_M = 1e-4
BORDER_TOLERANCE_PX = 1e-3  # for the rounding errors of a stationary camera
MIN_DEPTH_RATIO = 1e-6  # of a point's depths in the target and source cameras; below this it is behind the target


class RigidFlow(NamedTuple):
    """The motion of each pixel from a source image to a target image."""

    flow_px: np.ndarray  # [H, W, 2] float32, as x and y; 0 for a point behind the target camera
    is_valid: np.ndarray  # [H, W] bool; true where the target image shows the same point


def compute_rigid_flow(
    source_depth_m: np.ndarray, target_depth_m: np.ndarray, target_from_source: np.ndarray, intrinsics: np.ndarray
) -> RigidFlow:
    """Return the flow between two views of a rigid scene. The sky is at infinity, so only a rotation moves it.

    Args:
        source_depth_m: The dense planar depth [H, W] of the source image.
        target_depth_m: That of the target image, which reveals the occlusions.
        target_from_source: The transform [4, 4] between the cameras' optical axes.
        intrinsics: The camera matrix [3, 3] of both images, in OpenCV's convention.
    """
    height, width = source_depth_m.shape
    rows = np.arange(height, dtype=np.float32)[:, None]
    columns = np.arange(width, dtype=np.float32)
    inverse_depth = _invert_depth(source_depth_m)

    # A pixel p moves to K R K⁻¹ p + K t / depth, in homogeneous coordinates.
    homography = intrinsics @ target_from_source[:3, :3] @ np.linalg.inv(intrinsics)
    epipole = intrinsics @ target_from_source[:3, 3]
    x, y, depth_ratio = (
        column_weight * columns + (row_weight * rows + offset) + parallax * inverse_depth
        for column_weight, row_weight, offset, parallax in np.column_stack([homography, epipole]).tolist()
    )
    is_in_front = depth_ratio > MIN_DEPTH_RATIO
    depth_ratio = depth_ratio.clip(MIN_DEPTH_RATIO)
    x = np.where(is_in_front, x / depth_ratio, columns)
    y = np.where(is_in_front, y / depth_ratio, rows)

    is_visible = compute_visibility(x, y, inverse_depth / depth_ratio, target_depth_m)
    is_valid = (source_depth_m > 0) & is_in_front & is_visible
    return RigidFlow(cv2.merge([x - columns, y - rows]), is_valid)


def compute_visibility(x: np.ndarray, y: np.ndarray, inverse_depth: np.ndarray, depth_map_m: np.ndarray) -> np.ndarray:
    """Return whether `depth_map_m` [H, W] shows the points that project to `x`, `y` with `inverse_depth` in 1/m.

    The three arrays and the result have one shape, [N] or [h, w]. Inverse depth is interpolated, because it is linear
    on a plane, even on a distant road. A point that lies between the pixels of two surfaces is not visible.
    """
    height, width = depth_map_m.shape
    is_inside = (x >= -BORDER_TOLERANCE_PX) & (x <= width - 1 + BORDER_TOLERANCE_PX)
    is_inside &= (y >= -BORDER_TOLERANCE_PX) & (y <= height - 1 + BORDER_TOLERANCE_PX)
    if not is_inside.any():
        return is_inside
    map_x = np.atleast_2d(x.clip(0, width - 1).astype(np.float32))
    map_y = np.atleast_2d(y.clip(0, height - 1).astype(np.float32))
    observed = cv2.remap(_invert_depth(depth_map_m), map_x, map_y, cv2.INTER_LINEAR).reshape(x.shape)
    tolerance = RELATIVE_TOLERANCE * inverse_depth + ABSOLUTE_TOLERANCE_PER_M
    return is_inside & (np.abs(observed - inverse_depth) <= tolerance)


def _invert_depth(depth_m: np.ndarray) -> np.ndarray:
    """Return 1 / `depth_m` as float32, with 0 for the sky and for missing depth."""
    is_surface = (depth_m > 0) & (depth_m < SKY_DEPTH_M)
    return np.divide(1, depth_m, out=np.zeros(depth_m.shape, np.float32), where=is_surface)
