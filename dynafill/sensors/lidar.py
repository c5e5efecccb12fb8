"""A spinning LiDAR, simulated from the dense depth of a recording."""

import cv2
import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_samples import DepthSample

MAX_RANGE_M = 120.0
RANGE_NOISE_M = 0.02  # standard deviation
DROPOUT_PROBABILITY = 0.05
AZIMUTH_STEP_COUNT = 128  # within an angle equal to the camera's vertical field of view
LIDAR_ORIGIN_M = np.array([0.06, -0.08, -0.27], np.float32)  # right, down and forward of the camera, as in KITTI

EDGE_KERNEL = np.ones((5, 5), np.uint8)  # extends the far side of a depth edge behind the near side
MIN_LAYER_DEPTH_RATIO = 1.3  # a surface is a separate back layer only if it is this much farther than the front one
HIT_TOLERANCE_PX = 0.55  # a ray hits a pixel if it passes this close to its center
RAY_ID_BASE = 2048  # combines the beam index and the azimuth index into one ray id


def simulate_beam_sensor(sample: DepthSample, argument: str, rng: np.random.Generator) -> np.ndarray:
    """Simulate `beams:N` on `sample`, where `argument` is the beam count N and `rng` draws the phase and the noise."""
    if sample.static_depth_m is None or sample.intrinsics is None:
        raise DynaFillError(f"sensor beams:{argument} needs the dense depth of a recording: use points:N or points:N%")
    return simulate_lidar(sample.target_depth_m, sample.static_depth_m, sample.intrinsics, int(argument), rng)


def limit_to_sensor_range(depth_m: np.ndarray) -> np.ndarray:
    """Return a copy of `depth_m` that is 0 beyond `MAX_RANGE_M`."""
    return depth_m * (depth_m <= MAX_RANGE_M)


def simulate_lidar(
    depth_m: np.ndarray,
    static_depth_m: np.ndarray,
    intrinsics: np.ndarray,
    beam_count: float,
    rng: np.random.Generator,
    azimuth_step_count: float = AZIMUTH_STEP_COUNT,
    origin_m: np.ndarray = LIDAR_ORIGIN_M,
) -> np.ndarray:
    """Return the sparse depth [H, W], in meters, of a LiDAR whose beams span the camera's vertical field of view.

    The LiDAR is offset from the camera, so it misses some surfaces that the camera sees, and hits some that are
    occluded in the image. Those returns project onto the occluding object, as they do in real data.

    Args:
        depth_m: Dense depth [H, W] of the scene.
        static_depth_m: Dense depth [H, W] of the same scene without dynamic objects.
        intrinsics: The camera matrix [3, 3].
        beam_count: The number of beams within the vertical field of view.
        rng: Draws the angular phase, the dropped returns and the range noise.
        azimuth_step_count: The number of firings within an azimuth angle equal to the vertical field of view.
        origin_m: The LiDAR's position [3] in the camera's axes.
    """
    height, width = depth_m.shape
    (fx, _, cx), (_, fy, cy), _ = intrinsics.tolist()
    layers_m = _build_depth_layers(depth_m, static_depth_m)  # [2, H, W]

    # The points of both layers in the LiDAR's axes, each [N]. Most of the back layer and the sky have none.
    has_point = layers_m > 0
    depths_m = layers_m[has_point]
    rows = np.arange(height, dtype=np.float32)[:, None]
    columns = np.arange(width, dtype=np.float32)
    origin_x, origin_y, origin_z = origin_m
    x = depths_m * np.broadcast_to((columns - cx) / fx, layers_m.shape)[has_point] - origin_x
    y = depths_m * np.broadcast_to((rows - cy) / fy, layers_m.shape)[has_point] - origin_y
    z = depths_m - origin_z
    vertical_fov_rad = float(2 * np.arctan(height / 2 / fy))

    def match_rays(angles_rad: np.ndarray, step_count: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the `angles_rad` [N] that are close to a ray's angle, and each angle's nearest step."""
        angles_in_steps = angles_rad * (step_count / vertical_fov_rad) + rng.random()
        nearest_steps = np.rint(angles_in_steps)
        errors_rad = abs(angles_in_steps - nearest_steps) * (vertical_fov_rad / step_count)
        return np.flatnonzero(errors_rad <= HIT_TOLERANCE_PX / fy), nearest_steps

    # A point is hit if both of its angles are close to those of a ray.
    beam_hits, beams = match_rays(np.arctan2(y, np.sqrt(x * x + z * z)), beam_count)
    azimuth_hits, firings = match_rays(np.arctan2(x[beam_hits], z[beam_hits]), azimuth_step_count)
    hits = beam_hits[azimuth_hits]
    ray_ids = beams[hits] * RAY_ID_BASE + firings[azimuth_hits]

    return_indices = np.flatnonzero(has_point)[hits[_find_first_returns(ray_ids, z[hits])]]
    is_received = rng.random(len(return_indices)) > DROPOUT_PROBABILITY
    # In descending order the front layer is written last, so it is kept where both layers return in one pixel.
    return_indices = np.sort(return_indices[is_received])[::-1]
    measured_m = layers_m.take(return_indices) + rng.normal(0, RANGE_NOISE_M, len(return_indices))
    sparse_depth_m = np.zeros((height, width), np.float32)
    sparse_depth_m.put(return_indices % sparse_depth_m.size, measured_m)
    return sparse_depth_m.clip(0)


def _build_depth_layers(depth_m: np.ndarray, static_depth_m: np.ndarray) -> np.ndarray:
    """Return [2, H, W]: the visible surface, and the surface behind it or 0.

    Behind a dynamic object lies the static scene, and behind any other depth edge lies its far side.
    """
    back_layer_m = np.maximum(static_depth_m, cv2.dilate(depth_m, EDGE_KERNEL))
    is_separate = back_layer_m > MIN_LAYER_DEPTH_RATIO * depth_m
    return limit_to_sensor_range(np.stack([depth_m, back_layer_m * is_separate]))


def _find_first_returns(ray_ids: np.ndarray, forward_distances_m: np.ndarray) -> np.ndarray:
    """Return the index of each ray's nearest hit, among hits with `ray_ids` [N] and `forward_distances_m` [N]."""
    nearest_first = forward_distances_m.argsort()
    _, first_occurrences = np.unique(ray_ids[nearest_first], return_index=True)
    return nearest_first[first_occurrences]
