"""Colors depth maps and tiles images. Each result is RGB, [H, W, 3] uint8."""

import cv2
import numpy as np

NEAREST_COLORED_DEPTH_M = 2

RANGE_PERCENTILES = (0.5, 99.5)  # Outliers do not stretch the color scale.
LOG_RANGE_MARGINS = (-0.01, 0.01)  # A constant depth still spans a range.
MIN_COLOR_LEVEL = 10  # Both ends of the color map are nearly black, which stands for missing depth.
COLOR_LEVEL_COUNT = 235
SPARSE_DENSITY = 0.06  # Below this fraction of valid pixels, measurements are dilated to be visible.

WIDE_ASPECT_RATIO = 2


def colorize_depth(depth_m: np.ndarray) -> np.ndarray:
    """Color the dense `depth_m` [H, W] on a fixed scale for street scenes, from red (near) to blue (far)."""
    nearness = np.sqrt(NEAREST_COLORED_DEPTH_M / depth_m.clip(NEAREST_COLORED_DEPTH_M))
    return _apply_color_map(255 * nearness)


def colorize_depth_relative(depth_m: np.ndarray, reference_depth_m: np.ndarray) -> np.ndarray:
    """Color `depth_m` [H, W] on a logarithmic scale that spans the valid values of `reference_depth_m`.

    Red is near, blue is far, and black is missing.
    """
    depth_range_m = np.percentile(reference_depth_m[reference_depth_m > 0], RANGE_PERCENTILES)
    log_near, log_far = np.log(depth_range_m) + LOG_RANGE_MARGINS
    if (depth_m > 0).mean() < SPARSE_DENSITY:
        depth_m = cv2.dilate(depth_m, np.ones((3, 3), np.uint8))
    log_depth = np.log(depth_m.clip(1e-6))
    nearness = ((log_far - log_depth) / (log_far - log_near)).clip(0, 1)
    rgb = _apply_color_map(MIN_COLOR_LEVEL + COLOR_LEVEL_COUNT * nearness)
    has_depth = depth_m > 0
    rgb[~has_depth] = 0
    return rgb


def tile_images(images: list[np.ndarray]) -> np.ndarray:
    """Place `images` side by side, or above each other if they are wide."""
    height, width = images[0].shape[:2]
    is_wide = width >= WIDE_ASPECT_RATIO * height
    return np.vstack(images) if is_wide else np.hstack(images)


def _apply_color_map(levels: np.ndarray) -> np.ndarray:
    bgr = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
