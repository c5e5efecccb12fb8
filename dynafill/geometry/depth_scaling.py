"""Scales a small scene, such as a room, to the dimensions of the streets that the models were trained on."""

import numpy as np

MIN_MEDIAN_DEPTH_M = 5.0  # The median depth of a street scene is at least this.
MAX_SCALE_FACTOR = 16.0
HYSTERESIS_RATIO = 3  # A new factor resets the model's memory, so a factor within this ratio of the ideal one is kept.
SAMPLING_STRIDE_PX = 4


def update_depth_scale_factor(depth_m: np.ndarray, scale_factor: float) -> float:
    """Return the factor by which to multiply `depth_m` [H, W], given the previous frame's `scale_factor`.

    Pass 0 for the first frame. The result stays 0 until a frame has a depth measurement.
    """
    sampled_depth_m = depth_m[::SAMPLING_STRIDE_PX, ::SAMPLING_STRIDE_PX]
    valid_depths_m = sampled_depth_m[sampled_depth_m > 0]
    if len(valid_depths_m) == 0:
        return scale_factor
    median_depth_m = np.median(valid_depths_m)
    ideal_factor = float(np.clip(MIN_MEDIAN_DEPTH_M / median_depth_m, 1, MAX_SCALE_FACTOR))
    if scale_factor / HYSTERESIS_RATIO <= ideal_factor <= HYSTERESIS_RATIO * scale_factor:
        return scale_factor
    return ideal_factor


def scale_motion(motion: np.ndarray, scale_factor: float) -> np.ndarray:
    """Return the rigid transform `motion` [4, 4] in a scene whose lengths are multiplied by `scale_factor`."""
    inverse_factor = 1 / scale_factor
    scaled_from_metric = np.diag([scale_factor, scale_factor, scale_factor, 1])
    metric_from_scaled = np.diag([inverse_factor, inverse_factor, inverse_factor, 1])
    return scaled_from_metric @ motion @ metric_from_scaled
