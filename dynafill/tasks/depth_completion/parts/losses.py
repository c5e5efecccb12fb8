"""The losses that train the parts. Each returns a mean over each image, [B]."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.nn.propagation.types import DepthEstimate
from dynafill.tasks.depth_completion.data import UNKNOWN_CLASS, DepthBatch
from dynafill.tasks.depth_completion.losses import compute_masked_mean
from dynafill.tasks.depth_completion.points import compute_surface_normals

SURFACE_ASYMMETRY = 2  # TWISE's γ


def compute_normal_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return 1 - cosine between the normals of `estimate` and those of the ground truth of `batch`."""
    assert estimate.normals is not None
    target_normals, valid_mask = compute_surface_normals(batch.target_depth_m, batch.inputs.K)
    cosine = (estimate.normals[..., :-1, :-1] * target_normals).sum(1, keepdim=True)
    return compute_masked_mean(1 - cosine, valid_mask)


def compute_semantic_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the cross-entropy of the classes of `estimate`, over the pixels that `batch` has a class for."""
    assert estimate.class_logits is not None
    class_ids = batch.classes[:, 0].long()
    losses = F.cross_entropy(estimate.class_logits, class_ids, ignore_index=UNKNOWN_CLASS, reduction="none")
    return compute_masked_mean(losses[:, None], batch.classes != UNKNOWN_CLASS)


def compute_surface_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return TWISE's asymmetric errors in meters of the two surfaces of `estimate`, against `batch`.

    A foreground that is too far, or a background that is too near, costs γ² times as much as the opposite error.
    """
    assert estimate.surfaces is not None
    foreground_error_m, background_error_m = (estimate.surfaces - batch.target_depth_m).chunk(2, dim=1)
    errors_m = torch.cat([foreground_error_m, -background_error_m], dim=1)
    losses = torch.maximum(SURFACE_ASYMMETRY * errors_m, -errors_m / SURFACE_ASYMMETRY)
    return compute_masked_mean(losses, batch.target_depth_m > 0)


def compute_uncertainty_loss(estimate: DepthEstimate, batch: DepthBatch) -> Tensor:
    """Return the Laplace negative log-likelihood of the error of `estimate` against `batch`, up to a constant.

    It is lowest where the uncertainty equals the expected absolute error.
    """
    assert estimate.uncertainty is not None
    error_m = (estimate.depth.detach() - batch.target_depth_m).abs()
    return compute_masked_mean(error_m / estimate.uncertainty + estimate.uncertainty.log(), batch.target_depth_m > 0)
