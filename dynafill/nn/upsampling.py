"""Bilinear upsampling by a factor of 2, with a gradient that compiles into fast code."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SPATIAL_DIMS = (2, 3)
WEIGHTS_BY_OFFSET = {-1: 0.25, 0: 0.75, 1: 0.75, 2: 0.25}  # of the input pixel i in the output pixel 2i + offset


class BilinearUpsample(nn.Module):
    """Doubles the height and the width, as `nn.Upsample` does.

    The compiled gradient of `nn.Upsample` scatters with atomic additions, which take a fifth of a GPU's training step.
    """

    def forward(self, features: Tensor) -> Tensor:
        """Upsample `features` [B, C, H, W] to [B, C, 2H, 2W]."""
        if self.training and torch.compiler.is_compiling():
            return _GatheringUpsampleFunction.apply(features)
        return _upsample_features(features)


class _GatheringUpsampleFunction(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, features: Tensor) -> Tensor:
        """Upsample `features` [B, C, H, W]."""
        return _upsample_features(features)

    @staticmethod
    def backward(_ctx: Any, *gradients: Tensor) -> Tensor:
        """Return the input's gradient, from the output's single entry in `gradients`."""
        (gradient,) = gradients
        for dim in SPATIAL_DIMS:
            gradient = _gather_gradient(gradient, dim)
        return gradient


def _upsample_features(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2, mode="bilinear")


def _gather_gradient(gradient: Tensor, dim: int) -> Tensor:
    """Halve `gradient` along `dim`. Clamping the indices accounts for the replicated border."""
    size = gradient.shape[dim]
    even_indices = torch.arange(0, size, 2, device=gradient.device)
    first_term, *other_terms = (
        weight * gradient.index_select(dim, (even_indices + offset).clamp(0, size - 1))
        for offset, weight in WEIGHTS_BY_OFFSET.items()
    )
    return sum(other_terms, first_term)
