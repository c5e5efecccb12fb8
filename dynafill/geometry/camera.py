"""Pinhole intrinsics in OpenCV's convention, in which the center of pixel i has coordinate i."""

import numpy as np

SKY_DEPTH_M = 1000.0  # The depth of the sky, which is the largest that CARLA encodes.

# Added to intrinsics, this moves their origin from the center of the first pixel to the corner of the image.
HALF_PIXEL_OFFSET = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])


def build_intrinsics(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    """Return the [3, 3] intrinsics for the focal lengths `fx`, `fy` and the principal point `cx`, `cy`, in pixels."""
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def build_default_intrinsics(size: tuple[int, ...]) -> np.ndarray:
    """Return intrinsics for an uncalibrated image of `size`: centered, with a 90° field of view on the longer side."""
    height, width = size[:2]
    focal_length_px = max(height, width) / 2
    return build_intrinsics(focal_length_px, focal_length_px, (width - 1) / 2, (height - 1) / 2)


def scale_intrinsics(intrinsics: np.ndarray, size: tuple[int, ...], target_size: tuple[int, ...]) -> np.ndarray:
    """Return the [3, 3] `intrinsics` of an image of `size` after it is resized to `target_size`."""
    scaling = np.diag([target_size[1] / size[1], target_size[0] / size[0], 1])
    return scaling @ (intrinsics + HALF_PIXEL_OFFSET) - HALF_PIXEL_OFFSET
