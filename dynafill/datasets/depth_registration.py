"""Projects 3D points, and the depth of a separate depth camera, into the color camera."""

from typing import NamedTuple

import numpy as np

MIN_PROJECTED_DEPTH_M = 1e-3  # avoids a division by zero


class DepthCameraRig(NamedTuple):
    """The calibration of a depth camera and a color camera that have the same image size."""

    depth_intrinsics: np.ndarray  # [3, 3]
    rgb_intrinsics: np.ndarray  # [3, 3]
    rgb_from_depth: np.ndarray  # [4, 4]

    def register_depth(self, depth_m: np.ndarray) -> np.ndarray:
        """Return the depth camera's `depth_m` [H, W] as the color camera sees it, with 0 where nothing projects."""
        rows, columns = np.nonzero(depth_m > 0)
        homogeneous_pixels = np.column_stack([columns, rows, np.ones_like(rows)]) * depth_m[rows, columns, None]
        points = homogeneous_pixels @ np.linalg.inv(self.depth_intrinsics).T  # [N, 3]
        return project_points_to_depth(points, self.rgb_intrinsics @ self.rgb_from_depth[:3], depth_m.shape)


def project_points_to_depth(points: np.ndarray, image_from_points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return `points` [N, 3] as sparse depth in meters, in an image of `size` (H, W).

    `image_from_points` [3, 4] is the projection matrix. Of several points in one pixel, the nearest is kept.
    """
    homogeneous_pixels = points @ image_from_points[:, :3].T + image_from_points[:, 3]
    x, y, point_depths_m = homogeneous_pixels.T
    divisors = point_depths_m.clip(MIN_PROJECTED_DEPTH_M)
    columns = np.rint(x / divisors)
    rows = np.rint(y / divisors)

    height, width = size[:2]
    is_visible = (point_depths_m > 0) & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    pixel_indices = rows[is_visible].astype(int) * width + columns[is_visible].astype(int)
    depth_m = np.full(height * width, np.inf, np.float32)
    np.minimum.at(depth_m, pixel_indices, point_depths_m[is_visible].astype(np.float32))
    return np.nan_to_num(depth_m, posinf=0).reshape(height, width)
