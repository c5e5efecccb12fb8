"""Rates completed depth by the model's uncertainty, or else by its shape and its distance to the measurements."""

from typing import NamedTuple, Self

import cv2
import numpy as np

# A spacing is the side of the square that each measurement would cover if they were spread evenly over the frame.
# A gap has no support if it contains a disk whose radius exceeds both of these. Random points leave no such gap.
MIN_GAP_RADIUS_FRACTION = 0.2  # of the frame's shorter side
MIN_GAP_RADIUS_SPACINGS = 4
SUPPORTED_MARGIN_SPACINGS = 1  # This much of such a gap, next to the measurements, keeps its depth.

# The estimate of the relative error, which is about its mean on simulated streets.
ROUGHNESS_GAIN = 2
MIN_ROUGHNESS = 0.002
HALF_CONFIDENCE_ERROR = 0.05  # the estimated relative error at a confidence of 0.5


class CompletedDepth(NamedTuple):
    """Completed depth, and how far each pixel can be trusted."""

    depth: np.ndarray  # float32 [H, W] in meters
    confidence: np.ndarray  # float32 [H, W]: 1 at a kept measurement, and 0 where no measurement supports the depth

    def remove_unsupported_depth(self) -> Self:
        """Return a copy whose depth is 0 where the confidence is 0."""
        return self._replace(depth=self.depth * (self.confidence > 0))


def compute_confidence(
    sparse_depth_m: np.ndarray, depth_m: np.ndarray, uncertainty_m: np.ndarray | None = None
) -> np.ndarray:
    """Return the confidence [H, W] of the positive `depth_m` [H, W], which was completed from `sparse_depth_m`.

    `uncertainty_m` [H, W] is the absolute error that the model expects, if it predicts one.
    """
    is_measured = sparse_depth_m > 0
    spacing_px = float(is_measured.mean()) ** -0.5
    distance_px = compute_distance_to_mask(is_measured)

    if uncertainty_m is None:
        relative_error = _estimate_relative_error(depth_m, distance_px, spacing_px)
    else:
        relative_error = uncertainty_m / depth_m
    relative_error[is_measured] = abs(depth_m[is_measured] / sparse_depth_m[is_measured] - 1)
    confidence = HALF_CONFIDENCE_ERROR / (HALF_CONFIDENCE_ERROR + relative_error)
    return confidence * _find_supported_pixels(distance_px, spacing_px)


def _estimate_relative_error(depth_m: np.ndarray, distance_px: np.ndarray, spacing_px: float) -> np.ndarray:
    """Return an error [H, W] that grows with the roughness of `depth_m`, which peaks at edges, and `distance_px`."""
    window_size = (2 * max(1, round(spacing_px / 2)) + 1,) * 2
    log_depth = np.log(depth_m, dtype=np.float32)
    roughness = cv2.blur(abs(log_depth - cv2.blur(log_depth, window_size)), window_size)
    return ROUGHNESS_GAIN * (roughness + MIN_ROUGHNESS) * np.sqrt(distance_px / spacing_px)


def _find_supported_pixels(distance_px: np.ndarray, spacing_px: float) -> np.ndarray:
    """Return the mask [H, W] outside the large gaps, given each pixel's `distance_px` to the nearest measurement."""
    radius_px = max(MIN_GAP_RADIUS_FRACTION * min(distance_px.shape), MIN_GAP_RADIUS_SPACINGS * spacing_px)
    is_disk_center = distance_px > radius_px
    if not is_disk_center.any():
        return ~is_disk_center
    return compute_distance_to_mask(is_disk_center) > radius_px - SUPPORTED_MARGIN_SPACINGS * spacing_px


def compute_distance_to_mask(mask: np.ndarray) -> np.ndarray:
    """Return the distance [H, W] in pixels to the nearest true pixel of `mask` [H, W]."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
