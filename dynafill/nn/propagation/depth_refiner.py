"""Applies a propagation head to the depth that an inpainting model has filled in."""

import torch
from torch import Tensor, nn

from dynafill.config.training import TrainingConfig
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.nn.layers import build_leaky_conv
from dynafill.nn.propagation.base import build_head
from dynafill.nn.propagation.registry import NO_HEAD
from dynafill.nn.propagation.types import DepthEstimate
from dynafill.nn.tensors import concatenate_channels

INPUT_CHANNELS = 5  # RGB, log inverse depth and mask
FEATURE_CHANNELS = 16
MIN_DEPTH_M = 0.1

# These bring the inputs of a street scene to about zero mean and unit variance.
RGB_SCALE = 4
RGB_OFFSET = 1.6
LOG_DEPTH_DIVISOR = 2
LOG_DEPTH_OFFSET = 1.5


class DepthRefiner(nn.Module):
    """Refines inpainted depth with the head that `config.head` names. Depth outside the mask acts as measurements.

    It propagates inverse depth, in which the sky does not outweigh the street.
    """

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__()
        self.guide = nn.Sequential(
            build_leaky_conv(INPUT_CHANNELS, FEATURE_CHANNELS), build_leaky_conv(FEATURE_CHANNELS, FEATURE_CHANNELS)
        )
        self.head = build_head(FEATURE_CHANNELS, config)

    def forward(self, rgb: Tensor, depth_m: Tensor, mask: Tensor) -> Tensor:
        """Refine `depth_m` inside the boolean `mask` (both [B, 1, H, W]), guided by `rgb` [B, 3, H, W]."""
        has_depth = mask | (depth_m > 0)
        inverse_depth = has_depth / depth_m.clamp(min=MIN_DEPTH_M)
        rgb_input = RGB_SCALE * rgb.detach() - RGB_OFFSET
        depth_input = (inverse_depth.detach() + 1 / SKY_DEPTH_M).log() / LOG_DEPTH_DIVISOR + LOG_DEPTH_OFFSET
        features = self.guide(concatenate_channels(rgb_input, depth_input, mask.float()))
        refined = self.head(DepthEstimate(inverse_depth, features), inverse_depth * ~mask)
        return torch.where(mask, 1 / refined.depth.clamp(min=1 / SKY_DEPTH_M), depth_m)


def build_depth_refiner(config: TrainingConfig) -> DepthRefiner | None:
    """Return a refiner with the head of `config`, or None if `config` has no head."""
    return None if config.head == NO_HEAD else DepthRefiner(config)
