"""The losses of depth completion. Each returns a mean over each image, [B], in meters unless it says otherwise.

`registry.LOSSES` gives their configuration keys. Equation numbers are those of "A Comprehensive Survey of Depth
Completion Approaches".
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.nn.image_ops import sample_images
from dynafill.nn.projection import build_pixel_grid, reproject_pixels
from dynafill.nn.propagation.types import DepthEstimate
from dynafill.tasks.depth_completion.data import DepthBatch

MIN_DIVISOR_M = 1e-3  # Avoids a division by a missing depth.
RMSE_FLOOR_M = 0.01  # The square root has no finite gradient at 0.
LOG_RMSE_FLOOR = 0.02  # of the mean depth; `log_rmse` flattens out below this error
RELATIVE_RMSE_FLOOR = 0.01  # of the mean depth; keeps the gradient of `relative_rmse` finite
PHOTOMETRIC_SCALES = (1, 2, 4, 8)
PHOTOMETRIC_MIN_DEPTH_M = 0.1
MIN_COVERAGE = 0.999  # A warped pixel with less coverage is partly outside the nearby frame.

DepthLoss = Callable[[DepthEstimate, DepthBatch], Tensor]


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean [B] of `values` over `mask` (both [B, 1, H, W]), or 0 for an empty mask."""
    return (values * mask).sum((1, 2, 3)) / mask.sum((1, 2, 3)).clamp(min=1)


def _compute_mean_squared_error(depth_m: Tensor, target_depth_m: Tensor) -> Tensor:
    return compute_masked_mean((depth_m - target_depth_m).square(), target_depth_m > 0)


def compute_l1_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the mean absolute error of `estimate` against the ground truth of `batch`."""
    return compute_masked_mean((estimate.depth - batch.target_depth_m).abs(), batch.target_depth_m > 0)


def compute_l2_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the mean squared error of `estimate` against the ground truth of `batch`."""
    return _compute_mean_squared_error(estimate.depth, batch.target_depth_m)


def compute_rmse_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the RMSE of `estimate` against `batch`. Unlike with `l2`, one hard image does not dominate a batch."""
    return (compute_l2_loss(estimate, batch) + RMSE_FLOOR_M**2).sqrt()


def compute_relative_l1_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the mean absolute error of `estimate`, as a fraction of each pixel's ground truth in `batch`."""
    ratio = estimate.depth / batch.target_depth_m.clamp(min=MIN_DIVISOR_M)
    return compute_masked_mean((ratio - 1).abs(), batch.target_depth_m > 0)


def compute_log_rmse_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the logarithm of the RMSE of `estimate`, relative to the mean depth of `batch`.

    A 10% lower RMSE counts equally in every image, whatever its scale or density.
    """
    mean_depth_m = compute_masked_mean(batch.target_depth_m, batch.target_depth_m > 0).clamp(min=MIN_DIVISOR_M)
    return (1 + compute_l2_loss(estimate, batch) / (LOG_RMSE_FLOOR * mean_depth_m).square()).log() / 2


def compute_relative_rmse_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the RMSE of `estimate`, as a fraction of the mean depth of `batch`."""
    mean_depth_m = compute_masked_mean(batch.target_depth_m, batch.target_depth_m > 0).clamp(min=MIN_DIVISOR_M)
    return (compute_l2_loss(estimate, batch) / mean_depth_m.square() + RELATIVE_RMSE_FLOOR**2).sqrt()


def compute_branch_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the sum of the mean squared errors of the branch depths of `estimate` against `batch`."""
    errors = [_compute_mean_squared_error(depth_m, batch.target_depth_m) for depth_m in estimate.branch_depths]
    return sum(errors, estimate.depth.new_zeros(1))


def compute_confidence_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Reward the confidence of `estimate` where its Huber error against `batch` is below 1 m (Eldesokey et al.)."""
    if estimate.confidence is None:
        raise ValueError("the confidence loss requires estimate.confidence, got None")
    error_m = F.smooth_l1_loss(estimate.depth, batch.target_depth_m, reduction="none")
    return compute_masked_mean(estimate.confidence * (error_m - 1), batch.target_depth_m > 0)


def compute_ssim_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return (1 - SSIM) / 2 between `estimate` and the ground truth of `batch`. Both are 0 where that is unknown."""
    from torchmetrics.functional.image import structural_similarity_index_measure  # The import takes seconds.

    valid_mask = batch.target_depth_m > 0
    max_depth_m = batch.target_depth_m.amax((1, 2, 3), keepdim=True).clamp(min=MIN_DIVISOR_M)
    prediction = estimate.depth * valid_mask / max_depth_m
    target = batch.target_depth_m / max_depth_m
    _, similarity = structural_similarity_index_measure(prediction, target, data_range=1.0, return_full_image=True)
    return compute_masked_mean((1 - similarity) / 2, valid_mask)


def compute_smoothness_loss(estimate: DepthEstimate, _batch: DepthBatch) -> Tensor:
    """Return the mean absolute second derivative of the depth of `estimate` (Eq. 10)."""
    horizontal_m = estimate.depth[..., 1:-1, :].diff(2, dim=-1).abs()
    vertical_m = estimate.depth[..., 1:-1].diff(2, dim=-2).abs()
    return (horizontal_m + vertical_m).mean((1, 2, 3))


def compute_measurement_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the mean squared error of `estimate` against the input of `batch`, which needs no ground truth."""
    return _compute_mean_squared_error(estimate.depth, batch.inputs.sparse_depth)


def compute_photometric_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Warp the nearby frame of `batch` through `estimate`, and return the RGB error of unmeasured pixels (Eq. 9)."""
    positions = _project_into_nearby_frame(estimate.depth, batch)  # [B, 2, H, W]
    is_unmeasured = (batch.inputs.sparse_depth == 0).float()
    loss = estimate.depth.new_zeros(1)
    for scale in PHOTOMETRIC_SCALES:
        x, y = ((F.avg_pool2d(positions, scale) + 0.5) / scale - 0.5).unbind(1)  # Pixel centers are at integers.
        nearby_rgb = F.avg_pool2d(batch.nearby_rgb, scale)
        nearby_rgba = F.pad(nearby_rgb, (0, 0, 0, 0, 0, 1), value=1)
        warped_rgb, coverage = sample_images(nearby_rgba, x, y).split([3, 1], dim=1)
        error = (warped_rgb - F.avg_pool2d(batch.inputs.rgb, scale)).abs().sum(1, keepdim=True)
        weight = F.avg_pool2d(is_unmeasured, scale) * (coverage > MIN_COVERAGE)
        loss = loss + compute_masked_mean(error, weight) / scale
    return loss


def _project_into_nearby_frame(depth_m: Tensor, batch: DepthBatch) -> Tensor:
    """Return the column and the row [B, 2, H, W] of each pixel of `depth_m` in the nearby frame of `batch`."""
    inverse_depths = 1 / depth_m.clamp(min=PHOTOMETRIC_MIN_DEPTH_M)
    rows, columns = build_pixel_grid(depth_m)
    positions = []
    for K, nearby_from_camera, inverse_depth in zip(batch.inputs.K, batch.nearby_from_camera, inverse_depths):
        x, y, _ = reproject_pixels(K, nearby_from_camera, rows, columns, inverse_depth[0])
        positions.append(torch.stack([x, y]))
    return torch.stack(positions)
