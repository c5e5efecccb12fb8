"""Sensors that keep a random subset of dense depth: scattered points, or everything outside some holes."""

import cv2
import numpy as np

from dynafill.datasets.depth_samples import DepthSample
from dynafill.sensors.lidar import limit_to_sensor_range

HOLE_GRID_SIZE_RANGE = (8, 40)  # cells along each side of the noise that shapes the holes
HOLE_THRESHOLD = 0.55  # the upsampled noise exceeds this in about a quarter of the pixels


def simulate_point_sensor(sample: DepthSample, argument: str, rng: np.random.Generator) -> np.ndarray:
    """Simulate `points:N` or `points:N%` on `sample`, where `argument` is `N` or `N%` and `rng` draws the points."""
    depth_m = limit_to_sensor_range(sample.target_depth_m)
    if argument.endswith("%"):
        fraction = float(argument.removesuffix("%")) / 100
        point_count = max(1, round(fraction * np.count_nonzero(depth_m)))
    else:
        point_count = int(argument)
    return sample_random_points(depth_m, point_count, rng)


def simulate_hole_sensor(sample: DepthSample, _argument: str, rng: np.random.Generator) -> np.ndarray:
    """Simulate `holes` on `sample`, where `rng` draws the holes."""
    return add_random_holes(limit_to_sensor_range(sample.target_depth_m), rng)


def sample_random_points(depth_m: np.ndarray, point_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `depth_m` [H, W] at up to `point_count` valid pixels drawn by `rng`, and 0 elsewhere."""
    valid_indices = np.flatnonzero(depth_m > 0)
    selected_indices = rng.choice(valid_indices, min(point_count, len(valid_indices)), replace=False)
    sparse_depth_m = np.zeros(depth_m.shape, np.float32)
    sparse_depth_m.put(selected_indices, depth_m.take(selected_indices))
    return sparse_depth_m


def add_random_holes(depth_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `depth_m` [H, W] with blobs drawn by `rng`, which cover about a quarter of it, set to 0."""
    grid_shape = tuple(rng.integers(*HOLE_GRID_SIZE_RANGE, 2))
    coarse_noise = rng.standard_normal(grid_shape, np.float32)
    noise = cv2.resize(coarse_noise, depth_m.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return depth_m * (noise < HOLE_THRESHOLD)
