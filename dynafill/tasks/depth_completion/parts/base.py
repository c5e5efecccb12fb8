"""The base class of the parts that follow the backbone, and the layers that several of them use."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dynafill.nn.layers import OutputLayer, UNet, build_leaky_conv
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels
from dynafill.tasks.depth_completion.encoding import DepthEncoding


class PartLayout(NamedTuple):
    """The model that a part is built for."""

    width: int  # of the part's own first layers
    feature_channels: int  # of `DepthEstimate.features`
    rgb_channels: int  # of `DepthEncoding.rgb_features`
    depth_channels: int  # of `DepthEncoding.depth_features`
    has_rgb: bool  # whether the model requires an image


class RefinementPart(nn.Module, ABC):
    """A stage between the backbone and the head. It is built from a `PartLayout`, and accepts any H and W."""

    @abstractmethod
    def forward(self, estimate: DepthEstimate, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Refine or extend `estimate`, which was predicted from `inputs` and their `encoding`."""


class Hourglass(nn.Module):
    """A U-Net of three scales, from images with `in_channels` in total to `width` features."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(build_leaky_conv(in_channels, width), UNet(width, 2 * width, 4 * width))

    def forward(self, *images: Tensor) -> Tensor:
        """Return the features [B, width, H, W] of `images` ([B, C, H, W] each)."""
        return self.body(concatenate_channels(*images))


class ResidualUpdate(nn.Module):
    """Adds corrections, predicted from `in_channels` features, to a depth and to its `feature_channels` features."""

    def __init__(self, in_channels: int, feature_channels: int) -> None:
        super().__init__()
        self.output = OutputLayer(in_channels, 1 + feature_channels)

    def forward(self, estimate: DepthEstimate, features: Tensor, encoding: DepthEncoding) -> DepthEstimate:
        """Correct `estimate` from `features` [B, in_channels, H, W], in the residual unit of `encoding`."""
        depth_residual, feature_residual = self.output(features).tensor_split([1], dim=1)
        depth = torch.addcmul(estimate.depth, encoding.scale, depth_residual)
        return estimate._replace(depth=depth, features=estimate.features + feature_residual)
