"""Checks that the depth, poses and intrinsics of a sequence agree with its images."""

import numpy as np


def compute_reprojection_errors(source, target, intrinsics):
    """Return the mean color error of the frame `source` in `target`: along the poses' motion, and without motion."""
    rows, columns = np.nonzero(source.depth_m)
    rays = np.column_stack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(intrinsics).T
    points = rays * source.depth_m[rows, columns, None]
    target_from_source = np.linalg.solve(target.world_from_camera, source.world_from_camera)
    x, y, z = intrinsics @ (points @ target_from_source[:3, :3].T + target_from_source[:3, 3]).T
    target_columns, target_rows = np.rint([x / z, y / z]).astype(int)

    height, width = target.rgb.shape[:2]
    is_visible = (target_columns >= 0) & (target_columns < width) & (target_rows >= 0) & (target_rows < height)
    source_pixels = (rows[is_visible], columns[is_visible])
    target_pixels = (target_rows[is_visible], target_columns[is_visible])
    source_colors = source.rgb[source_pixels].astype(float)
    moving_error = np.abs(target.rgb[target_pixels] - source_colors).mean()
    stationary_error = np.abs(target.rgb[source_pixels] - source_colors).mean()
    return moving_error, stationary_error
