"""The metrics of one frame, as the KITTI and NYUv2 benchmarks define them."""

import cv2
import numpy as np

MILLIMETERS_PER_METER = 1000
METERS_PER_KILOMETER = 1000
DELTA_BASE = 1.25  # δn counts the pixels within a factor of this to the power n.
DELTA_POWERS = (1, 2, 3)
BOUNDARY_DEPTH_RATIO = 1.25  # Depths that differ by more belong to different objects.
BOUNDARY_KERNEL = np.ones((5, 5), np.uint8)

# Stored in metrics.json, and shown in the report.
CONVENTIONS = {
    "frames": "Each score is taken over one frame's pixels with ground truth, and then averaged over the frames.",
    "units": "RMSE and MAE are in millimetres, as in KITTI; NYUv2's tables give metres. iRMSE and iMAE are of inverse "
    "depth, in 1/km. REL is the error over the true depth.",
    "δ": "The percentage of pixels within a factor of 1.25, 1.25² and 1.25³ of the truth.",
    "boundaries": "Pixels whose 5×5 square holds true depths that differ by a factor of more than "
    f"{BOUNDARY_DEPTH_RATIO}.",
    "time": "Median wall time for one frame, from NumPy to NumPy.",
}


def find_depth_boundaries(depth_m: np.ndarray) -> np.ndarray:
    """Return the mask [H, W] of the pixels near a discontinuity in `depth_m` [H, W], which is 0 where unknown."""
    max_depth_m = cv2.dilate(depth_m, BOUNDARY_KERNEL)
    min_depth_m = cv2.erode(np.where(depth_m > 0, depth_m, np.inf), BOUNDARY_KERNEL)
    return max_depth_m / BOUNDARY_DEPTH_RATIO > min_depth_m


def compute_completion_metrics(depth_m: np.ndarray, target_depth_m: np.ndarray) -> dict[str, float]:
    """Compare `depth_m` with `target_depth_m` (both [H, W]) where the target is positive. See `CONVENTIONS`."""
    valid_mask = target_depth_m > 0
    predicted_m = depth_m[valid_mask].astype(float)
    target_m = target_depth_m[valid_mask]
    errors_m = predicted_m - target_m
    ratios = np.maximum(predicted_m / target_m, target_m / predicted_m)

    metrics = {"rel": float(np.mean(abs(errors_m) / target_m))}
    for power in DELTA_POWERS:
        metrics[f"delta{power}"] = float(100 * np.mean(ratios < DELTA_BASE**power))

    errors_mm = MILLIMETERS_PER_METER * errors_m
    inverse_errors_per_km = METERS_PER_KILOMETER / predicted_m - METERS_PER_KILOMETER / target_m
    is_on_boundary = find_depth_boundaries(target_depth_m)[valid_mask]
    metrics |= _summarize_errors(errors_mm, prefix="")
    metrics |= _summarize_errors(inverse_errors_per_km, prefix="i")
    metrics |= _summarize_errors(errors_mm[is_on_boundary], prefix="boundary_")
    return metrics


def _summarize_errors(errors: np.ndarray, prefix: str) -> dict[str, float]:
    """Return the RMSE and the MAE of `errors` under keys with `prefix`, or nothing if `errors` is empty."""
    if len(errors) == 0:
        return {}
    return {f"{prefix}rmse": float(np.sqrt(np.mean(errors**2))), f"{prefix}mae": float(np.mean(abs(errors)))}
