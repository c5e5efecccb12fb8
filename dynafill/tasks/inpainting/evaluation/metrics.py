"""The metrics of one frame that need no network."""

from functools import reduce

import cv2
import numpy as np
import torch
from torch import Tensor

from dynafill.datasets.paired_frames import CHANGE_THRESHOLD, PairedFrame
from dynafill.image.masks import dilate_mask
from dynafill.nn.tensors import convert_to_tensor, get_default_device
from dynafill.nn.warp import forward_warp
from dynafill.recording.labels import MAX_SCORED_DEPTH_M, MIN_MASK_PIXELS

type MetricValues = dict[str, float]  # by the key in metrics.json

MAX_PSNR_DB = 60.0
SAME_SURFACE_TOLERANCE = 0.05  # relative depth difference
DEPTH_LIMITS_M = {"": MAX_SCORED_DEPTH_M, "_all": np.inf}  # by the suffix of the metric's key

# SSIM as Wang et al. (2004) define it, for values in [0, 1].
SSIM_RADIUS_PX = 5
SSIM_SIGMA_PX = 1.5
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2

CONVENTIONS = {
    "frames": f"Each score is a mean over the frames with at least {MIN_MASK_PIXELS} masked pixels.",
    "whole frame": "The paper's image-to-image protocol: the output as it is.",
    "pasted": "The paper's inpainting protocol: whole frames, with the output in the hole and the truth around it.",
    "hole": "Only the pixels of classes 4 (pedestrian) and 10 (vehicle), undilated.",
    "shadow": (
        "Shadows and reflections: the pixels outside the hole dilated 3×3 where the two worlds differ by more than "
        f"{CHANGE_THRESHOLD * 255:.0f} levels, in frames with at least {MIN_MASK_PIXELS} of them."
    ),
    "l1": "Mean absolute error of 8-bit RGB, scaled to run from 0 to 1. The paper's probably runs from 0 to 2.",
    "psnr": f"Of 8-bit RGB, capped at {MAX_PSNR_DB:.0f} dB a frame.",
    "ssim": "Wang et al.: 11×11 Gaussian, σ 1.5, each channel. A whole frame's leaves out a border of 5 pixels.",
    "flicker": (
        "The L1 between a frame's error and the previous frame's, warped by the true depth and ego-motion, where both "
        "show the same surface. It is 0 for the truth."
    ),
    "depth": (
        f"In the hole, in metres, where the truth is within {MAX_SCORED_DEPTH_M:.0f} m; all depth has no "
        "limit, and the sky is at 1000 m. Predictions are not clipped."
    ),
    "motion": "Of estimated poses: the length and the angle of the error in the motion from one frame to the next.",
    "telea": "OpenCV's, radius 3, on the mask dilated 3×3. Its depth is the same method on inverse depth.",
    "time": "Median wall time for colour and depth of one frame, from NumPy to NumPy, over the last 1,000 frames.",
}


def paste_into_target(rgb: np.ndarray, frame: PairedFrame) -> np.ndarray:
    """Return the ground truth of `frame` with `rgb` [H, W, 3] in its mask."""
    return cv2.copyTo(rgb, frame.mask.view(np.uint8), frame.target_rgb.copy())


def compute_color_metrics(rgb: np.ndarray, frame: PairedFrame) -> MetricValues:
    """Return the L1, PSNR and SSIM of `rgb` (uint8 [H, W, 3]) against the ground truth of `frame`, in each region."""
    target_rgb = frame.target_rgb
    pasted_rgb = paste_into_target(rgb, frame)
    comparisons = {
        "": (rgb, target_rgb),
        "pasted_": (pasted_rgb, target_rgb),
        "hole_": (rgb[frame.mask], target_rgb[frame.mask]),
    }
    shadow_mask = _find_shadows(frame)
    if shadow_mask.sum() >= MIN_MASK_PIXELS:
        comparisons["shadow_"] = (rgb[shadow_mask], target_rgb[shadow_mask])

    metrics: MetricValues = {}
    for prefix, (predicted, target) in comparisons.items():
        metrics[f"{prefix}l1"] = cv2.norm(predicted, target, cv2.NORM_L1) / predicted.size / 255
        metrics[f"{prefix}psnr"] = min(cv2.PSNR(predicted, target), MAX_PSNR_DB)

    ssim_map = _compute_ssim_map(rgb, target_rgb)
    pasted_ssim_map = _compute_ssim_map(pasted_rgb, target_rgb)
    interior = slice(SSIM_RADIUS_PX, -SSIM_RADIUS_PX)
    metrics["ssim"] = ssim_map[interior, interior].mean()
    metrics["pasted_ssim"] = pasted_ssim_map[interior, interior].mean()
    metrics["hole_ssim"] = ssim_map[frame.mask].mean()
    return metrics


def compute_hole_depth_metrics(depth_m: np.ndarray, frame: PairedFrame) -> MetricValues:
    """Return the RMSE and MAE in meters of `depth_m` [H, W] in the mask of `frame`, for each of the depth limits."""
    target_depth_m = frame.target_depth_m[frame.mask].astype(float)
    all_errors_m = depth_m[frame.mask] - target_depth_m
    metrics: MetricValues = {}
    for suffix, limit_m in DEPTH_LIMITS_M.items():
        errors_m = all_errors_m[(target_depth_m > 0) & (target_depth_m <= limit_m)]
        if len(errors_m) > 0:
            metrics[f"depth_rmse{suffix}"] = np.sqrt(np.mean(errors_m**2))
            metrics[f"depth_mae{suffix}"] = np.abs(errors_m).mean()
    return metrics


def compute_motion_metrics(
    previous_pose: np.ndarray, pose: np.ndarray, previous_frame: PairedFrame, frame: PairedFrame
) -> MetricValues:
    """Return the error of the estimated motion between `previous_frame` and `frame`.

    `previous_pose` and `pose` [4, 4] are their estimated world_from_camera.
    """
    target_motion = np.linalg.solve(previous_frame.world_from_camera, frame.world_from_camera)
    estimated_motion = np.linalg.solve(previous_pose, pose)
    error = np.linalg.solve(target_motion, estimated_motion)
    rotation_vector, _ = cv2.Rodrigues(error[:3, :3])
    return {
        "motion_error_m": float(np.linalg.norm(error[:3, 3])),
        "motion_error_deg": float(np.degrees(np.linalg.norm(rotation_vector))),
    }


def compute_flicker_metrics(
    previous_images: list[np.ndarray],
    images: list[np.ndarray],
    previous_frame: PairedFrame,
    frame: PairedFrame,
    intrinsics: np.ndarray,
) -> list[MetricValues]:
    """Return each method's flicker between the consecutive `previous_frame` and `frame`.

    `previous_images` and `images` hold one uint8 [H, W, 3] for each method. All share one warp by `intrinsics` [3, 3].
    """
    device = get_default_device()
    current_from_previous = np.linalg.solve(frame.world_from_camera, previous_frame.world_from_camera)
    warped = forward_warp(
        _encode_errors(previous_images, previous_frame.target_rgb, device),
        convert_to_tensor(previous_frame.target_depth_m, device)[None],
        torch.tensor(intrinsics, dtype=torch.float32, device=device)[None],
        torch.tensor(current_from_previous, dtype=torch.float32, device=device)[None],
    )
    depth_difference_m = np.abs(warped.depth_m[0, 0].cpu().numpy() - frame.target_depth_m)
    is_same_surface = depth_difference_m < SAME_SURFACE_TOLERANCE * frame.target_depth_m
    regions = {"flicker": is_same_surface, "hole_flicker": is_same_surface & frame.mask}

    encoded_changes = (_encode_errors(images, frame.target_rgb, device) - warped.image).abs()
    changes = 2 * encoded_changes.view(len(images), 3, *frame.mask.shape).mean(1).cpu().numpy()  # [methods, H, W]
    return [{key: change[region].mean() for key, region in regions.items() if region.any()} for change in changes]


def _encode_errors(images: list[np.ndarray], target_rgb: np.ndarray, device: torch.device) -> Tensor:
    """Return the errors of `images` as [1, 3 × methods, H, W], halved and shifted into the warp's range of [0, 1]."""
    errors = [convert_to_tensor(rgb.astype(np.int16) - target_rgb, device) for rgb in images]
    return torch.cat(errors)[None] / (2 * 255) + 0.5


def _find_shadows(frame: PairedFrame) -> np.ndarray:
    """Return the pixels [H, W] outside the hole where the input of `frame` differs from its ground truth."""
    difference = _compute_max_channel_difference(frame.rgb, frame.target_rgb)
    return (difference > int(CHANGE_THRESHOLD * 255)) & ~dilate_mask(frame.mask)


def _compute_max_channel_difference(rgb: np.ndarray, target_rgb: np.ndarray) -> np.ndarray:
    """Return the largest absolute difference (uint8 [H, W]) among the channels of `rgb` and `target_rgb`."""
    return reduce(np.maximum, cv2.split(cv2.absdiff(rgb, target_rgb)))


def _apply_ssim_window(image: np.ndarray) -> np.ndarray:
    """OpenCV's separable blur is ten times as fast as the convolution in torchmetrics."""
    window_size = 2 * SSIM_RADIUS_PX + 1
    return cv2.GaussianBlur(image, (window_size, window_size), SSIM_SIGMA_PX)


def _compute_ssim_map(rgb: np.ndarray, target_rgb: np.ndarray) -> np.ndarray:
    """Return the SSIM [H, W] of `rgb` against `target_rgb`, both uint8 [H, W, 3].

    It is 1 wherever the window covers only equal pixels, so only the bounding box of the others is filtered.
    """
    left, top, width, height = cv2.boundingRect(_compute_max_channel_difference(rgb, target_rgb))
    margin_px = 2 * SSIM_RADIUS_PX  # The filter reflects the border of the box, which then holds only equal pixels.
    rows = slice(max(0, top - margin_px), top + height + margin_px)
    columns = slice(max(0, left - margin_px), left + width + margin_px)
    ssim_map = np.ones(rgb.shape[:2], np.float32)
    ssim_map[rows, columns] = _compute_dense_ssim(rgb[rows, columns], target_rgb[rows, columns])
    return ssim_map


def _compute_dense_ssim(rgb: np.ndarray, target_rgb: np.ndarray) -> np.ndarray:
    """Return the SSIM [H, W] of `rgb` against `target_rgb` at every pixel, averaged over the channels."""
    predicted = rgb.astype(np.float32) / 255
    target = target_rgb.astype(np.float32) / 255
    predicted_mean = _apply_ssim_window(predicted)
    target_mean = _apply_ssim_window(target)
    mean_product = predicted_mean * target_mean
    squared_mean_sum = predicted_mean * predicted_mean + target_mean * target_mean
    covariance = _apply_ssim_window(predicted * target) - mean_product
    variance_sum = _apply_ssim_window(predicted * predicted + target * target) - squared_mean_sum
    numerator = (2 * mean_product + SSIM_C1) * (2 * covariance + SSIM_C2)
    denominator = (squared_mean_sum + SSIM_C1) * (variance_sum + SSIM_C2)
    return cv2.transform(numerator / denominator, np.full((1, 3), 1 / 3))
