"""`semantics`: the semantic branch of SemAttNet (Nazir et al., 2022). The backbone is its color branch.

The paper takes its semantic maps from a pretrained segmenter. Here the loss `semantics` trains one with the network.
"""

import torch
from torch import Tensor, nn

from dynafill.nn.layers import OutputLayer, build_leaky_conv
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels
from dynafill.recording.labels import CLASSES
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.parts.base import (
    Hourglass,
    PartLayout,
    RefinementPart,
    ResidualUpdate,
)

CHANNEL_REDUCTION = 2
SPATIAL_KERNEL_SIZE = 7


class AttentionFusion(nn.Module):
    """Weights `channels` concatenated features of several branches by channel, and then by pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // CHANNEL_REDUCTION
        self.channel_scores = nn.Sequential(
            nn.Linear(channels, hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, channels)
        )
        self.pixel_scores = nn.Conv2d(2, 1, SPATIAL_KERNEL_SIZE, padding=SPATIAL_KERNEL_SIZE // 2)

    def forward(self, features: Tensor) -> Tensor:
        """Return the weighted `features` [B, channels, H, W]."""
        channel_scores = self.channel_scores(features.mean((2, 3))) + self.channel_scores(features.amax((2, 3)))
        features = features * channel_scores.sigmoid()[..., None, None]
        pixel_statistics = torch.stack([features.mean(1), features.amax(1)], dim=1)  # [B, 2, H, W]
        return features * self.pixel_scores(pixel_statistics).sigmoid()


class SemanticBranch(RefinementPart):
    """Segments the image, encodes the classes with the depth, and fuses that with the backbone's features."""

    def __init__(self, layout: PartLayout) -> None:
        super().__init__()
        width = layout.width
        self.segmenter = nn.Sequential(Hourglass(layout.rgb_channels, width), OutputLayer(width, len(CLASSES)))
        self.branch = Hourglass(len(CLASSES) + 1 + layout.depth_channels, width)
        fused_channels = layout.feature_channels + width
        self.fusion = nn.Sequential(AttentionFusion(fused_channels), build_leaky_conv(fused_channels, 2 * width))
        self.update = ResidualUpdate(2 * width, layout.feature_channels)

    def forward(self, estimate: DepthEstimate, _inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Correct `estimate` from the classes in the image of `encoding`, and from its depth features."""
        class_logits = self.segmenter(encoding.rgb_features)  # [B, 13, H, W]
        semantic_features = self.branch(
            class_logits.softmax(1), encoding.encode_depth(estimate.depth), encoding.depth_features
        )
        features = self.fusion(concatenate_channels(estimate.features, semantic_features))
        return self.update(estimate, features, encoding)._replace(class_logits=class_logits)
