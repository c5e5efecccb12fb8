"""Checks the datasets of a recording's optional sensors against the rest of their frame."""

import numpy as np

from dynafill.recording.labels import compute_dynamic_mask
from dynafill.recording.lidar import project_lidar_points
from dynafill.recording.schema import DEPTH_STEP_M, WorldView


def has_consistent_instances(view: WorldView, actor_ids: np.ndarray) -> bool:
    """Return whether any `instances` of `view` lie inside its mask and are among its frame's `actor_ids` [A]."""
    if view.instances is None:
        return True
    has_instance = view.instances != 0  # [H, W]
    is_masked = compute_dynamic_mask(view.semantics[has_instance])
    return bool(is_masked.all() and np.isin(np.unique(view.instances[has_instance]), actor_ids).all())


def has_consistent_lidar(view: WorldView, K: np.ndarray) -> bool:
    """Return whether any `lidar_depth` of `view` is the projection of its finite `lidar_points` through `K` [3, 3]."""
    if view.lidar_points is None or view.lidar_depth is None:
        return True
    if not np.isfinite(view.lidar_points).all():
        return False
    expected_depth_m = project_lidar_points(view.lidar_points, K, view.depth.shape)
    return bool(np.abs(view.lidar_depth - expected_depth_m).max() <= DEPTH_STEP_M)
