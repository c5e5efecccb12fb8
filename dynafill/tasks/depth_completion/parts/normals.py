"""`normals`: the surface normal pathway of DeepLiDAR (Qiu et al., 2019). The backbone is its color pathway."""

import torch
from torch.nn import functional as F

from dynafill.nn.layers import OutputLayer
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.parts.base import Hourglass, PartLayout, RefinementPart

INITIAL_NORMAL = (0.0, 0.0, -1.0)  # It faces the camera.
NORMAL_CHANNELS = len(INITIAL_NORMAL)


class NormalPathway(RefinementPart):
    """Predicts normals from the image, a second depth from those and the measurements, and blends it by attention."""

    def __init__(self, layout: PartLayout) -> None:
        super().__init__()
        self.normal_body = Hourglass(layout.rgb_channels + layout.depth_channels, layout.width)
        self.normal_output = OutputLayer(layout.width, NORMAL_CHANNELS)
        self.depth_body = Hourglass(NORMAL_CHANNELS + layout.depth_channels, layout.width)
        self.depth_output = OutputLayer(layout.width, 2)  # the depth and its attention score
        self.backbone_score = OutputLayer(layout.feature_channels, 1)

    def forward(self, estimate: DepthEstimate, _inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Blend `estimate` with the depth that follows from the normals that `encoding` gives."""
        offsets = self.normal_output(self.normal_body(encoding.rgb_features, encoding.depth_features))  # [B, 3, H, W]
        normals = F.normalize(offsets + offsets.new_tensor(INITIAL_NORMAL)[:, None, None], dim=1)

        prediction, score = self.depth_output(self.depth_body(normals, encoding.depth_features)).chunk(2, dim=1)
        attention = (score - self.backbone_score(estimate.features)).sigmoid()
        depth = torch.lerp(estimate.depth, encoding.decode_depth(prediction), attention)
        return estimate._replace(depth=depth, normals=normals)
