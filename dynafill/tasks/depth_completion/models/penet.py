"""`penet`: the two branches of PENet (Hu et al., 2021), whose every residual block gets the measurements in 3D."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from dynafill.config.training import TrainingConfig
from dynafill.nn.layers import OutputLayer, add_batch_norm, build_projection_shortcut
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels
from dynafill.tasks.depth_completion.encoding import DepthEncoding, EncodingChannels, get_encoding_channels
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel
from dynafill.tasks.depth_completion.models.two_branch import build_reduced_penet
from dynafill.tasks.depth_completion.points import POINT_CHANNELS, compute_cell_points

LEVEL_COUNT = 6  # at strides 1 to 32; each has twice the channels of the one before it
KERNEL_SIZE = 5  # of the first layer and of the decoder


class GeometricBlock(nn.Module):
    """A residual block from `in_channels` to `out_channels` at `stride`, with 3D points beside each layer's input."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.first = add_batch_norm(nn.Conv2d(in_channels + POINT_CHANNELS, out_channels, 3, stride, padding=1))
        self.second = add_batch_norm(nn.Conv2d(out_channels + POINT_CHANNELS, out_channels, 3, padding=1))[:-1]
        shortcut = build_projection_shortcut(in_channels, out_channels, stride)
        self.shortcut = nn.Identity() if shortcut is None else shortcut.append(nn.BatchNorm2d(out_channels))

    def forward(self, features: Tensor, input_points: Tensor, output_points: Tensor) -> Tensor:
        """Transform `features`, given `input_points` and `output_points` [B, 3, h, w] at the two resolutions."""
        hidden = self.first(concatenate_channels(features, input_points))
        return (self.second(concatenate_channels(hidden, output_points)) + self.shortcut(features)).relu_()


class GeometricBranch(nn.Module):
    """An encoder-decoder from `in_channels`, with `widths` at each level. `is_guided` adds another branch's decoder."""

    def __init__(self, in_channels: int, widths: list[int], is_guided: bool) -> None:
        super().__init__()
        padding = KERNEL_SIZE // 2
        self.stem = add_batch_norm(nn.Conv2d(in_channels, widths[0], KERNEL_SIZE, padding=padding))
        self.down = nn.ModuleList()
        self.blocks = nn.ModuleList()
        self.up = nn.ModuleList()
        for level, (fine, coarse) in enumerate(pairwise(widths)):
            guide_channels = fine if is_guided and level > 0 else 0
            self.down.append(GeometricBlock(fine + guide_channels, coarse, stride=2))
            self.blocks.append(GeometricBlock(coarse, coarse))
            self.up.append(add_batch_norm(nn.ConvTranspose2d(coarse, fine, KERNEL_SIZE, 2, padding, output_padding=1)))
        self.output = OutputLayer(widths[0], 2)  # the depth and a confidence logit

    def forward(self, image: Tensor, points: list[Tensor], guides: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the prediction [B, 2, H, W] for `image`, and the decoder's features from fine to coarse.

        `points` has the 3D points of each level. `guides` has another branch's decoder features, or is empty.
        """
        features = self.stem(image)
        skips = []
        for level, (down, block) in enumerate(zip(self.down, self.blocks)):
            skips.append(features)
            if guides and level > 0:
                features = concatenate_channels(features, guides[level])
            features = down(features, points[level], points[level + 1])
            features = block(features, points[level + 1], points[level + 1])

        decoder_features = [features + guides[-1] if guides else features]
        for up in reversed(self.up):
            decoder_features.append(up(decoder_features[-1]) + skips.pop())
        return self.output(decoder_features[-1]), decoder_features[::-1]


class PenetBackbone(DepthBackbone):
    """A color-dominant and a depth-dominant branch. At a `width` of 64, they have the paper's 32 to 1,024 channels."""

    stride = 2 ** (LEVEL_COUNT - 1)
    needs_rgb = True
    decodes_depth = True

    def __init__(self, width: int, channels: EncodingChannels) -> None:
        super().__init__()
        widths = [width // 2 * 2**level for level in range(LEVEL_COUNT)]
        self.feature_channels = width
        self.rgb_branch = GeometricBranch(channels.rgb + channels.depth, widths, is_guided=False)
        self.depth_branch = GeometricBranch(channels.depth + 1, widths, is_guided=True)

    def forward(self, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete `inputs` from their `encoding`."""
        points = [compute_cell_points(inputs, 2**level) for level in range(LEVEL_COUNT)]
        rgb_input = concatenate_channels(encoding.rgb_features, encoding.depth_features)
        rgb_output, rgb_features = self.rgb_branch(rgb_input, points, [])
        rgb_prediction, rgb_logit = rgb_output.chunk(2, dim=1)
        rgb_depth = encoding.decode_depth(rgb_prediction)

        depth_input = concatenate_channels(encoding.depth_features, encoding.encode_depth(rgb_depth))
        depth_output, depth_features = self.depth_branch(depth_input, points, rgb_features)
        prediction, logit = depth_output.chunk(2, dim=1)
        depth = encoding.decode_depth(prediction)

        blended_depth = torch.lerp(depth, rgb_depth, (rgb_logit - logit).sigmoid())
        features = concatenate_channels(rgb_features[0], depth_features[0])
        return DepthEstimate(blended_depth, features, (rgb_depth, depth))


def build_penet(config: TrainingConfig) -> DepthCompletionModel:
    """Build `penet` for `config`. Revision 1 has two ResNet-18 encoders, which get the points once per level."""
    if config.revision == 1:
        return build_reduced_penet(config)
    return DepthCompletionModel(PenetBackbone(config.width, get_encoding_channels(config.prefill)), config)
