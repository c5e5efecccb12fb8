"""`two-surfaces`: TWISE (Imran, Liu and Morris, 2021), which predicts a foreground and a background at each pixel.

The asymmetric loss `surfaces` extends each across an edge, so that a pixel there selects one instead of averaging them.
"""

import torch

from dynafill.nn.layers import OutputLayer, build_leaky_conv
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.parts.base import PartLayout, RefinementPart

LOGIT_GAIN = 4


class TwoSurfaces(RefinementPart):
    """Predicts both surfaces as residuals of the depth, and the weight that blends them."""

    def __init__(self, layout: PartLayout) -> None:
        super().__init__()
        hidden_channels = 2 * layout.width
        self.hidden = build_leaky_conv(layout.feature_channels + layout.depth_channels, hidden_channels)
        self.output = OutputLayer(hidden_channels, 3)

    def forward(self, estimate: DepthEstimate, _inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Replace the depth of `estimate` with a blend of two surfaces, in the residual unit of `encoding`."""
        features = self.hidden(concatenate_channels(estimate.features, encoding.depth_features))
        residuals, foreground_logit = self.output(features).split([2, 1], dim=1)
        surfaces = estimate.depth + encoding.scale * residuals  # [B, 2, H, W]
        foreground, background = surfaces.chunk(2, dim=1)
        depth = torch.lerp(background, foreground, (LOGIT_GAIN * foreground_logit).sigmoid())
        return estimate._replace(depth=depth, surfaces=surfaces)
