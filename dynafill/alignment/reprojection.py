"""Warp fields and depth from the depth maps and poses of views."""

from collections.abc import Iterable

import cv2
import numpy as np

from dynafill.alignment.fields import get_cell_centers, get_pixel_positions, sample_image
from dynafill.alignment.views import ViewGeometry
from dynafill.image.resize import resize_image

MIN_DEPTH_RATIO = 0.05  # A point that is nearer than this to the other camera, relatively, counts as behind it.
OUTSIDE_POSITION_PX = -1e4
SPLAT_CRACK_KERNEL = np.ones((3, 3), np.uint8)

DEPTH_TOLERANCE = 0.2  # of the relative error below; a sample beyond it shows another surface
DISTANT_INVERSE_DEPTH = 0.01  # 1/m; differences among more distant points do not count
MAX_LOG_PENALTY = 8


def reproject_positions(
    source: ViewGeometry, target: ViewGeometry, positions: np.ndarray, inverse_depth: np.ndarray
) -> np.ndarray:
    """Return the field [h, w, 3] into `target` of the `positions` [h, w, 2] of `source` at `inverse_depth` [h, w]."""
    x, y = cv2.split(positions)
    target_x, target_y, depth_ratio = _project_points(source, target, x, y, inverse_depth)
    return cv2.merge([target_x - x, target_y - y, -np.log(depth_ratio)])


def reproject_cells(source: ViewGeometry, target: ViewGeometry, grid_size: tuple[int, int]) -> np.ndarray:
    """Return the field of `grid_size` from `source` to `target`."""
    positions = get_cell_centers(grid_size, source.inverse_depth.shape)
    inverse_depth = resize_image(source.inverse_depth, grid_size, cv2.INTER_NEAREST_EXACT)
    return reproject_positions(source, target, positions, inverse_depth)


def compute_depth_agreement(
    target: ViewGeometry, positions: np.ndarray, log_magnification: np.ndarray, inverse_depth: np.ndarray
) -> np.ndarray:
    """Return a weight [h, w] that is 1 where `target` shows a point, and near 0 where it shows another surface.

    The points lie at `inverse_depth` [h, w] in their own view. Their field gives `positions` and `log_magnification`.
    """
    seen_inverse_depth = sample_image(target.inverse_depth, positions, cv2.INTER_NEAREST) / np.exp(log_magnification)
    error = (seen_inverse_depth - inverse_depth) / (seen_inverse_depth + inverse_depth + DISTANT_INVERSE_DEPTH)
    return np.exp(-np.minimum((error / DEPTH_TOLERANCE) ** 2, MAX_LOG_PENALTY))


def render_inverse_depth(sources: Iterable[ViewGeometry], target: ViewGeometry) -> np.ndarray:
    """Return the inverse depth [h, w] in `target` of the nearest surface that `sources` measured, or 0."""
    height, width = target.inverse_depth.shape
    x, y = cv2.split(get_pixel_positions((height, width)))
    z_buffer = np.zeros((height + 2, width + 2), np.float32)  # Its border receives the points outside the image.
    for source in sources:
        target_x, target_y, depth_ratio = _project_points(source, target, x, y, source.inverse_depth)
        columns = np.rint(target_x).clip(-1, width) + 1
        rows = np.rint(target_y).clip(-1, height) + 1
        indices = (rows * (width + 2) + columns).astype(np.intp)
        np.maximum.at(
            z_buffer.ravel(), indices.ravel(), (source.inverse_depth / depth_ratio * source.is_measured).ravel()
        )
    return cv2.morphologyEx(z_buffer[1:-1, 1:-1], cv2.MORPH_CLOSE, SPLAT_CRACK_KERNEL)


def _project_points(
    source: ViewGeometry, target: ViewGeometry, x: np.ndarray, y: np.ndarray, inverse_depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x, y and the depth ratio in `target` of the points at `x`, `y`, `inverse_depth` [h, w] in `source`."""
    target_from_source = np.linalg.solve(target.world_from_camera, source.world_from_camera)
    homography = target.intrinsics @ target_from_source[:3, :3] @ np.linalg.inv(source.intrinsics)
    epipole = target.intrinsics @ target_from_source[:3, 3]
    projection = np.column_stack([homography[:, :2], epipole, homography[:, 2]])  # [3, 4] for x, y, inverse depth, 1

    scaled_x, scaled_y, depth_ratio = cv2.split(cv2.transform(cv2.merge([x, y, inverse_depth]), projection))
    is_behind = depth_ratio < MIN_DEPTH_RATIO
    depth_ratio[is_behind] = 1
    scaled_x[is_behind] = OUTSIDE_POSITION_PX
    return scaled_x / depth_ratio, scaled_y / depth_ratio, depth_ratio
