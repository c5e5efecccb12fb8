"""Domain randomization for depth completion: other scenes, sensors and cameras, derived from simulated streets.

A model that has to work with any sensor trains on these.
"""

from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np

from dynafill.augmentation.depth_clutter import add_random_objects, add_surface_texture
from dynafill.augmentation.sensor_artifacts import (
    DEPTH_CAMERA,
    MERGED_SCANS,
    DepthArtifacts,
    add_camera_artifacts,
    add_depth_artifacts,
    sample_return_mask,
    sample_smooth_noise,
)
from dynafill.geometry.camera import build_intrinsics
from dynafill.sensors.lidar import LIDAR_ORIGIN_M, MAX_RANGE_M, limit_to_sensor_range, simulate_lidar
from dynafill.sensors.sparse_sampling import add_random_holes, sample_random_points


class SamplingPattern(StrEnum):
    """The way in which a random sensor samples the scene."""

    BEAMS = "beams"
    POINTS = "points"
    HOLES = "holes"
    MERGED_SCANS = "merged scans"
    DEPTH_CAMERA = "depth camera"


class RandomizedScene(NamedTuple):
    """A training crop with simulated measurements."""

    rgb: np.ndarray  # [H, W, 3] float, from 0 to 1
    sparse_depth_m: np.ndarray  # [H, W]
    target_depth_m: np.ndarray  # [H, W]; 0 where unknown
    intrinsics: np.ndarray  # [3, 3]; random, it only determines the LiDAR's pattern


# The view.
LOG_ZOOM_RANGE = (-0.3, 0.6)
ROTATION_PROBABILITY = 0.12
CENTER_SIGMAS = (0.25, 0.13)  # along x and y, as fractions of the image, so the crop stays near the horizon
FOCAL_LENGTH_RANGE = (1, 3)  # relative to the longer side
PRINCIPAL_POINT_RANGE = (0.1, 0.9)  # as a fraction of each side

# The scene.
INDOOR_PROBABILITY = 0.45
MIN_IN_RANGE_FRACTION = 0.2  # a crop with fewer pixels in the sensor's range always becomes an indoor scene
LOG_WALL_DISTANCE_RANGE = (2.3, 4.2)  # 10 m to 67 m
SURFACE_TEXTURE_PROBABILITY = 0.5
OBJECT_PROBABILITY = 0.65
ARTIFACT_PROBABILITY = 0.75
NO_CAMERA_PROBABILITY = 0.12

# The sensor.
PATTERN_PROBABILITIES = {
    SamplingPattern.BEAMS: 0.24,
    SamplingPattern.POINTS: 0.1,
    SamplingPattern.HOLES: 0.07,
    SamplingPattern.MERGED_SCANS: 0.31,
    SamplingPattern.DEPTH_CAMERA: 0.28,
}
# These patterns subsample a target with gaps. Each has its artifacts, and a range of log target pixels per point.
MEASURED_PATTERNS = {
    SamplingPattern.MERGED_SCANS: (MERGED_SCANS, (0.9, 2.6)),
    SamplingPattern.DEPTH_CAMERA: (DEPTH_CAMERA, (4, 5.4)),
}
MIN_RETURN_FRACTION = 0.1  # A target with fewer pixels keeps its gaps filled.
LOG_RAY_SPACING_RANGE = ((1.0, 0.2), (3.0, 1.2))  # lower and upper bounds, in pixels between beams and between firings
LIDAR_OFFSET_SIGMA = 0.5  # relative to KITTI's offset
LOG_PIXELS_PER_POINT_RANGE = (1, 5.5)
EXTRA_HOLE_PROBABILITY = 0.2
PATCHY_DROPOUT_PROBABILITY = 0.5
PATCH_SIZE_RANGE_PX = (4, 40)
MEAN_RETURN_RATE = 0.6
RETURN_RATE_SIGMA = 0.3
EDGE_DROPOUT_PROBABILITY = 0.35
EDGE_KERNEL_SIZE_RANGE_PX = (2, 9)
EDGE_DEPTH_RATIO = 1.2  # a pixel this much farther than a neighbor is just behind an edge
MIN_MEASUREMENT_COUNT = 11
FALLBACK_POINT_COUNT = 40
RANGE_NOISE_PROBABILITY = 0.5
MAX_RELATIVE_RANGE_NOISE = 0.03


def randomize_depth_scene(
    rgb: np.ndarray,
    depth_m: np.ndarray,
    static_depth_m: np.ndarray,
    size: tuple[int, int],
    rng: np.random.Generator,
    panoramas: np.ndarray | None = None,
) -> RandomizedScene:
    """Return a random crop of a frame, with a modified scene and the measurements of a random sensor.

    Args:
        rgb: The image [H, W, 3], as floats from 0 to 1.
        depth_m: Its dense depth [H, W].
        static_depth_m: The dense depth [H, W] of the same scene without dynamic objects.
        size: The height and width of the crop.
        rng: Draws every random choice.
        panoramas: The source of textures, uint8 [N, 2048, 608, 3]. The default is the image itself.
    """
    crop_from_image = _sample_view(depth_m.shape, size, rng)
    rgb = _warp_image(rgb, crop_from_image, size, cv2.INTER_LINEAR)
    depth_m = _warp_image(depth_m, crop_from_image, size, cv2.INTER_NEAREST)
    static_depth_m = _warp_image(static_depth_m, crop_from_image, size, cv2.INTER_NEAREST)

    if rng.random() < INDOOR_PROBABILITY or (depth_m <= MAX_RANGE_M).mean() < MIN_IN_RANGE_FRACTION:
        # An offset in inverse depth bounds the scene like a room, and keeps planes planar.
        wall_distance_m = np.float32(np.exp(rng.uniform(*LOG_WALL_DISTANCE_RANGE)))
        depth_m = 1 / (1 / depth_m + 1 / wall_distance_m)
        static_depth_m = 1 / (1 / static_depth_m + 1 / wall_distance_m)

    if rng.random() < SURFACE_TEXTURE_PROBABILITY:
        rgb = add_surface_texture(rgb, depth_m, panoramas, rng)
    if rng.random() < OBJECT_PROBABILITY:
        rgb, depth_m = add_random_objects(rgb, depth_m, panoramas, rng)

    has_artifacts = rng.random() < ARTIFACT_PROBABILITY
    intrinsics = _sample_intrinsics(size, rng)
    pattern = SamplingPattern(rng.choice(list(PATTERN_PROBABILITIES), p=list(PATTERN_PROBABILITIES.values())))
    if pattern in MEASURED_PATTERNS:
        sparse_depth_m, depth_m = _subsample_measured_depth(depth_m, *MEASURED_PATTERNS[pattern], rng)
    else:
        if has_artifacts:
            depth_m = add_depth_artifacts(depth_m, DEPTH_CAMERA, rng)
        sparse_depth_m = _simulate_sensor(pattern, depth_m, static_depth_m, intrinsics, rng)
    if rng.random() < RANGE_NOISE_PROBABILITY:
        amplitude = np.float32(MAX_RELATIVE_RANGE_NOISE * rng.random() ** 2)
        sparse_depth_m *= 1 + amplitude * (2 * rng.random(size, np.float32) - 1)

    if has_artifacts:
        rgb = add_camera_artifacts(rgb, rng)
    if rng.random() <= NO_CAMERA_PROBABILITY:
        rgb = np.zeros_like(rgb)
    return RandomizedScene(rgb, sparse_depth_m, depth_m, intrinsics)


def _sample_view(image_size: tuple[int, ...], crop_size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw the affine transform [2, 3] from the image to a crop that is zoomed, and may be mirrored and rotated."""
    zoom = np.exp(rng.uniform(*LOG_ZOOM_RANGE))
    random_angle_deg = rng.uniform(0, 360)
    angle_deg = random_angle_deg if rng.random() < ROTATION_PROBABILITY else 0.0

    image_extent = np.array(image_size[::-1])  # x, y
    crop_extent = np.array(crop_size[::-1])
    margin = np.minimum(crop_extent / zoom, image_extent) / 2
    center = image_extent * rng.normal(0.5, CENTER_SIGMAS)
    center = center.clip(margin, image_extent - margin)

    x_sign = rng.choice([-1, 1])
    linear_part = cv2.getRotationMatrix2D((0, 0), angle_deg, zoom)[:, :2] * (x_sign, 1)
    return np.column_stack([linear_part, crop_extent / 2 - linear_part @ center])


def _warp_image(image: np.ndarray, transform: np.ndarray, size: tuple[int, int], interpolation: int) -> np.ndarray:
    return cv2.warpAffine(image, transform, size[::-1], flags=interpolation, borderMode=cv2.BORDER_REFLECT)


def _sample_intrinsics(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    focal_length_px = max(size) * rng.uniform(*FOCAL_LENGTH_RANGE)
    cx, cy = np.array(size[::-1]) * rng.uniform(*PRINCIPAL_POINT_RANGE, 2)
    return build_intrinsics(focal_length_px, focal_length_px, cx, cy)


def _subsample_measured_depth(
    depth_m: np.ndarray, artifacts: DepthArtifacts, log_spacing_range: tuple[float, float], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return random points of a target [H, W], and that target: `depth_m` as a sensor with `artifacts` measures it."""
    depth_m = add_depth_artifacts(depth_m, artifacts, rng)
    in_range_m = limit_to_sensor_range(depth_m)
    target_depth_m = in_range_m * sample_return_mask(depth_m, artifacts, rng)
    if (target_depth_m > 0).mean() < MIN_RETURN_FRACTION:
        target_depth_m = in_range_m
    point_count = round(np.count_nonzero(target_depth_m) / np.exp(rng.uniform(*log_spacing_range)))
    return sample_random_points(target_depth_m, max(point_count, MIN_MEASUREMENT_COUNT), rng), target_depth_m


def _simulate_sensor(
    pattern: SamplingPattern,
    depth_m: np.ndarray,
    static_depth_m: np.ndarray,
    intrinsics: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the sparse depth [H, W] of a sensor with `pattern`, and with a random density and dropout."""
    in_range_m = limit_to_sensor_range(depth_m)
    match pattern:
        case SamplingPattern.BEAMS:
            beam_count, azimuth_step_count = len(depth_m) / np.exp(rng.uniform(*LOG_RAY_SPACING_RANGE))
            origin_m = LIDAR_ORIGIN_M * rng.normal(0, LIDAR_OFFSET_SIGMA, 3).astype(np.float32)
            sparse_m = simulate_lidar(
                depth_m, static_depth_m, intrinsics, beam_count, rng, azimuth_step_count, origin_m
            )
            sparse_m = _drop_measurements(sparse_m, rng)
        case SamplingPattern.POINTS:
            pixels_per_point = np.exp(rng.uniform(*LOG_PIXELS_PER_POINT_RANGE))
            sparse_m = sample_random_points(in_range_m, round(np.count_nonzero(in_range_m) / pixels_per_point), rng)
            sparse_m = _drop_measurements(sparse_m, rng)
        case _:
            sparse_m = add_random_holes(in_range_m, rng)

    if rng.random() < EDGE_DROPOUT_PROBABILITY:  # Real sensors lose most returns just behind a depth edge.
        kernel_shape = tuple(rng.integers(*EDGE_KERNEL_SIZE_RANGE_PX, 2))
        nearest_neighbor_m = cv2.erode(depth_m, np.ones(kernel_shape, np.uint8))
        sparse_m = sparse_m * (in_range_m < EDGE_DEPTH_RATIO * nearest_neighbor_m)
    if np.count_nonzero(sparse_m) < MIN_MEASUREMENT_COUNT:
        return sample_random_points(in_range_m, FALLBACK_POINT_COUNT, rng)
    return sparse_m


def _drop_measurements(sparse_depth_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sometimes add holes, and sometimes drop measurements at a rate that varies across the image."""
    if rng.random() < EXTRA_HOLE_PROBABILITY:
        sparse_depth_m = add_random_holes(sparse_depth_m, rng)
    if rng.random() < PATCHY_DROPOUT_PROBABILITY:
        random_values = rng.random(sparse_depth_m.shape)
        patch_size_px = rng.uniform(*PATCH_SIZE_RANGE_PX)
        patch_noise = sample_smooth_noise(sparse_depth_m.shape, patch_size_px, rng)
        sparse_depth_m = sparse_depth_m * (random_values < MEAN_RETURN_RATE + RETURN_RATE_SIGMA * patch_noise)
    return sparse_depth_m
