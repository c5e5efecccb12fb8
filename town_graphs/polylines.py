"""Operations on polylines, which are arrays of shape [N, 2] or [N, 3] in meters."""

import numpy as np


def compute_arc_lengths_m(points: np.ndarray) -> np.ndarray:
    """Return the distance along the polyline `points` [N, D] from its start to each point, [N]."""
    step_lengths_m = np.linalg.norm(np.diff(points, axis=0), axis=1)
    return np.concatenate([[0.0], step_lengths_m.cumsum()])


def interpolate_points(points: np.ndarray, arc_lengths_m: np.ndarray) -> np.ndarray:
    """Return the points [..., D] that lie at `arc_lengths_m` [...] along the polyline `points` [N, D]."""
    vertex_arc_lengths_m = compute_arc_lengths_m(points)
    coordinates = [np.interp(arc_lengths_m, vertex_arc_lengths_m, values) for values in points.T]
    return np.stack(coordinates, axis=-1)


def sample_arc_lengths_m(length_m: float, max_step_m: float) -> np.ndarray:
    """Return evenly spaced arc lengths from 0 to `length_m`, both included, at most `max_step_m` apart."""
    return np.linspace(0, length_m, int(length_m / max_step_m) + 2)


def resample_polyline(points: np.ndarray, max_step_m: float) -> np.ndarray:
    """Return evenly spaced points on the polyline `points` [N, D], at most `max_step_m` apart, with the same ends."""
    length_m = compute_arc_lengths_m(points)[-1]
    return interpolate_points(points, sample_arc_lengths_m(length_m, max_step_m))


def compute_headings_rad(points: np.ndarray) -> np.ndarray:
    """Return the yaw of the tangent of the polyline `points` [N, D] at each point, [N]."""
    dx, dy = np.gradient(points[:, :2], axis=0).T
    return np.arctan2(dy, dx)
