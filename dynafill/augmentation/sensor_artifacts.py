"""The artifacts of real cameras and depth sensors, added to rendered images and depth."""

from typing import NamedTuple

import cv2
import numpy as np


class DepthArtifacts(NamedTuple):
    """How far the depth of a type of sensor departs from the outlines in the image."""

    max_widening_px: tuple[int, int]  # of near objects, vertically and horizontally
    outline_error_px: float  # the scale of both the jitter and the registration error
    max_shadow_px: int  # the width of the band behind a depth edge that has few returns
    gap_threshold_range: tuple[float, float]  # Gaps are where standard normal noise exceeds this.
    return_rate_log_sigma: float  # 0 measures every pixel outside the gaps.


DEPTH_CAMERA = DepthArtifacts((1, 1), 0.6, 2, (1, 3), 0)
MERGED_SCANS = DepthArtifacts((2, 4), 1.0, 6, (0, 1.5), 0.6)  # several LiDAR scans, registered and filtered

# Depth.
WIDENING_CELL_RANGE_PX = (6, 30)
WIDENING_THRESHOLD = 0.8  # An outline is widened where standard normal noise is below this.
MIN_WIDENED_DEPTH_RATIO = 1.05  # A smaller step is a slanted surface.
JITTER_CELL_RANGE_PX = (1, 5)
JITTER_SCALES = (1, 0.5)  # along x and y
REGISTRATION_CELL_PX = 30
REGISTRATION_OFFSET_SIGMA = 0.7
MAX_LOG_ROUGHNESS = 0.08
ROUGH_PATCH_CELL_PX = 30
ROUGH_PATCH_THRESHOLD = 0.8
ROUGHNESS_CELL_RANGE_PX = (1, 8)

# Missing returns.
SHADOW_DEPTH_RATIO = 1.12  # A pixel this much farther than a neighbor is behind an edge.
SHADOW_GAP_BIAS = 1.5  # in standard deviations
GAP_CELL_RANGE_PX = (4, 24)
RETURN_RATE_CELL_PX = 16

# Color. The four strengths are the misalignment in pixels, the blur in pixels, the grain, and the darkness of shadows.
MAX_STRENGTHS = (3, 1.2, 0.08, 0.8)
STRENGTH_EXPONENTS = (1.5, 1, 2, 1)  # an exponent above 1 favors small values
GLOBAL_SHIFT_SIGMA = 0.8  # relative to the misalignment
LOCAL_SHIFT_SIGMA = 0.5
LOCAL_SHIFT_CELL_PX = 24
SHADOW_PROBABILITY = 0.5
SHADOW_CELL_RANGE_PX = (8, 40)
SHADOW_DETAIL_CELL_PX = 3
SHADOW_DETAIL_WEIGHT = 0.4
SHADOW_THRESHOLD = 0.5
MIN_BLUR_SIGMA_PX = 0.1
EXPOSURE_RANGE = (0.9, 1.5)


def sample_smooth_noise(
    size: tuple[int, ...], cell_size_px: float, rng: np.random.Generator, channel_count: int = 1
) -> np.ndarray:
    """Draw standard normal noise with `rng` on a grid of about `cell_size_px`, and upsample it to `size` (H, W).

    The result is [H, W] if `channel_count` is 1, and [H, W, channel_count] otherwise.
    """
    grid_shape = [2 + int(side / cell_size_px) for side in size]
    coarse_noise = rng.standard_normal((*grid_shape, channel_count), np.float32)
    return cv2.resize(coarse_noise, size[::-1], interpolation=cv2.INTER_CUBIC)


def add_depth_artifacts(depth_m: np.ndarray, artifacts: DepthArtifacts, rng: np.random.Generator) -> np.ndarray:
    """Return `depth_m` [H, W] with widened objects, jagged and displaced outlines, and rough patches like foliage.

    Real sensors widen near objects, because a beam or a matching window that only touches one still measures it.
    `rng` draws the patterns, and the strengths within the limits of `artifacts`.
    """
    size = depth_m.shape
    widened_m = _find_nearest_depth(depth_m, rng.integers(artifacts.max_widening_px, endpoint=True))
    is_widened = sample_smooth_noise(size, rng.uniform(*WIDENING_CELL_RANGE_PX), rng) < WIDENING_THRESHOLD
    depth_m = np.where(is_widened & (depth_m > MIN_WIDENED_DEPTH_RATIO * widened_m), widened_m, depth_m)

    jitter = sample_smooth_noise(size, rng.uniform(*JITTER_CELL_RANGE_PX), rng, channel_count=2)
    registration_error = sample_smooth_noise(size, REGISTRATION_CELL_PX, rng, channel_count=2)
    shifts = rng.random() * jitter * JITTER_SCALES + registration_error + rng.normal(0, REGISTRATION_OFFSET_SIGMA, 2)
    depth_m = _displace_pixels(depth_m, artifacts.outline_error_px * shifts, cv2.INTER_NEAREST)

    log_roughness = np.float32(MAX_LOG_ROUGHNESS * rng.random() ** 2)
    rough_mask = sample_smooth_noise(size, ROUGH_PATCH_CELL_PX, rng) > ROUGH_PATCH_THRESHOLD
    roughness_noise = sample_smooth_noise(size, rng.uniform(*ROUGHNESS_CELL_RANGE_PX), rng)
    return depth_m * np.exp(log_roughness * rough_mask * roughness_noise)


def sample_return_mask(depth_m: np.ndarray, artifacts: DepthArtifacts, rng: np.random.Generator) -> np.ndarray:
    """Draw with `rng` where a sensor with `artifacts` measures `depth_m` [H, W]. Most gaps are behind depth edges."""
    size = depth_m.shape
    nearest_depth_m = _find_nearest_depth(depth_m, rng.integers(artifacts.max_shadow_px, size=2, endpoint=True))
    gap_noise = sample_smooth_noise(size, rng.uniform(*GAP_CELL_RANGE_PX), rng)
    gap_noise += SHADOW_GAP_BIAS * (depth_m > SHADOW_DEPTH_RATIO * nearest_depth_m)
    log_return_rate = artifacts.return_rate_log_sigma * (sample_smooth_noise(size, RETURN_RATE_CELL_PX, rng) - 1)
    return (gap_noise < rng.uniform(*artifacts.gap_threshold_range)) & (rng.random(size) < np.exp(log_return_rate))


def _find_nearest_depth(depth_m: np.ndarray, radii_px: np.ndarray) -> np.ndarray:
    """Return the minimum of `depth_m` [H, W] within the vertical and the horizontal radius in `radii_px` [2]."""
    return cv2.erode(depth_m, np.ones(1 + 2 * radii_px, np.uint8))


def add_camera_artifacts(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the float image `rgb` [H, W, 3] blurred, noisy, misaligned with its depth, and with cast shadows.

    Shadows add image edges that are not depth edges. `rng` draws the strengths and patterns.
    """
    size = rgb.shape[:2]
    misalignment_px, blur_px, grain_amplitude, shadow_darkness = rng.random(4) ** STRENGTH_EXPONENTS * MAX_STRENGTHS

    global_shift = rng.normal(0, GLOBAL_SHIFT_SIGMA, 2)
    local_shifts = LOCAL_SHIFT_SIGMA * sample_smooth_noise(size, LOCAL_SHIFT_CELL_PX, rng, channel_count=2)
    rgb = _displace_pixels(rgb, misalignment_px * (global_shift + local_shifts), cv2.INTER_LINEAR)

    shadow_noise = sample_smooth_noise(size, rng.uniform(*SHADOW_CELL_RANGE_PX), rng)
    detail_noise = sample_smooth_noise(size, SHADOW_DETAIL_CELL_PX, rng)
    if rng.random() < SHADOW_PROBABILITY:
        shadow_mask = shadow_noise + SHADOW_DETAIL_WEIGHT * detail_noise > SHADOW_THRESHOLD
        rgb = rgb * (1 - np.float32(shadow_darkness) * shadow_mask[..., None])

    exposure = np.float32(rng.uniform(*EXPOSURE_RANGE))
    rgb = cv2.GaussianBlur(rgb, (5, 5), MIN_BLUR_SIGMA_PX + blur_px) * exposure
    grain = np.float32(grain_amplitude) * (rng.random(rgb.shape, np.float32) - 0.5)
    return (rgb + grain).clip(0, 1)


def _displace_pixels(image: np.ndarray, shifts_px: np.ndarray, interpolation: int) -> np.ndarray:
    """Sample `image` at each pixel's position plus `shifts_px` [H, W, 2], which are along x and y."""
    height, width = image.shape[:2]
    pixel_grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))  # [H, W, 2]
    positions = (pixel_grid + shifts_px).astype(np.float32)
    return cv2.remap(image, positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
