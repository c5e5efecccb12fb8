"""`second-stage`: the coarse-to-fine stage of FCFR-Net (Liu et al., 2021). The backbone is its first stage."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.nn.layers import ResidualBlock, build_leaky_conv
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.parts.base import PartLayout, RefinementPart, ResidualUpdate

WIDTH_MULTIPLIERS = (1, 2, 4)  # at strides 1, 2 and 4
ENERGY_WINDOW_SIZE = 5


def shuffle_channels(depth_features: Tensor, rgb_features: Tensor) -> tuple[Tensor, ...]:
    """Interleave the channels of `depth_features` and `rgb_features` ([B, C, H, W] each), and return both halves."""
    return torch.stack([depth_features, rgb_features], dim=2).flatten(1, 2).chunk(2, dim=1)


def fuse_by_energy(depth_features: Tensor, rgb_features: Tensor) -> Tensor:
    """Take each value from whichever of `depth_features` and `rgb_features` [B, C, H, W] has more regional energy."""
    energy_difference = depth_features.detach().square() - rgb_features.detach().square()
    regional_difference = F.avg_pool2d(energy_difference, ENERGY_WINDOW_SIZE, 1, ENERGY_WINDOW_SIZE // 2)
    return torch.where(regional_difference >= 0, depth_features, rgb_features)


def _build_encoder(in_channels: int, widths: list[int]) -> nn.ModuleList:
    blocks = [ResidualBlock(fine, coarse, stride=2) for fine, coarse in pairwise(widths)]
    return nn.ModuleList([build_leaky_conv(in_channels, widths[0]), *blocks])


class SecondStage(RefinementPart):
    """Two encoders that exchange channels after each level, and a decoder of their fused features."""

    def __init__(self, layout: PartLayout) -> None:
        super().__init__()
        widths = [multiplier * layout.width for multiplier in WIDTH_MULTIPLIERS]
        self.depth_encoder = _build_encoder(1 + layout.depth_channels, widths)
        self.rgb_encoder = _build_encoder(layout.rgb_channels, widths)
        self.decoder = nn.ModuleList(build_leaky_conv(fine + coarse, fine) for fine, coarse in pairwise(widths))
        self.update = ResidualUpdate(layout.width, layout.feature_channels)

    def forward(self, estimate: DepthEstimate, _inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Correct `estimate` from its own depth, and from the image and the depth features of `encoding`."""
        depth_features = concatenate_channels(encoding.encode_depth(estimate.depth), encoding.depth_features)
        rgb_features = concatenate_channels(encoding.rgb_features)
        skips = []
        for depth_layer, rgb_layer in zip(self.depth_encoder, self.rgb_encoder):
            depth_features = depth_layer(depth_features)
            rgb_features = rgb_layer(rgb_features)
            skips.append(fuse_by_energy(depth_features, rgb_features))
            depth_features, rgb_features = shuffle_channels(depth_features, rgb_features)

        features = skips.pop()
        for layer in reversed(self.decoder):
            skip = skips.pop()
            features = layer(concatenate_channels(skip, F.interpolate(features, skip.shape[-2:], mode="bilinear")))
        return self.update(estimate, features, encoding)
