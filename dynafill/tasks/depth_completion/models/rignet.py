"""`rignet`: repeated hourglasses on the image, and repeated guidance of the depth encoder (Yan et al., 2022)."""

import torch
from torch import Tensor, nn

from dynafill.config.training import TrainingConfig
from dynafill.nn.layers import add_batch_norm
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.resnet_encoder_decoder import (
    DECODER_MULTIPLIERS,
    ENCODER_MULTIPLIERS,
    RESNET_18_BLOCKS,
    ResNetEncoderDecoder,
)
from dynafill.tasks.depth_completion.encoding import DepthEncoding, EncodingChannels, get_encoding_channels
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel
from dynafill.tasks.depth_completion.models.two_branch import ConcatenationFusion, run_branch

HOURGLASS_COUNT = 2
HOURGLASS_BLOCKS = (1, 1, 1, 1)
GUIDANCE_REPETITION_COUNT = 3


class RepetitiveGuidance(nn.Module):
    """Filters `channels` of features several times, guided by `guide_channels`, and blends the results by attention.

    Each filter is a 1 × 1 kernel for every pixel and channel: the guide, scaled by a vector for the whole image.
    """

    def __init__(self, channels: int, guide_channels: int) -> None:
        super().__init__()
        repetitions = range(GUIDANCE_REPETITION_COUNT)
        self.guides = nn.ModuleList(nn.Conv2d(guide_channels, channels, 1) for _ in repetitions)
        self.scales = nn.ModuleList(nn.Linear(2 * channels, channels) for _ in repetitions)
        self.mixes = nn.ModuleList(add_batch_norm(nn.Conv2d(channels, channels, 1)) for _ in repetitions)
        self.attention = nn.Linear(channels, GUIDANCE_REPETITION_COUNT)

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        """Filter `features` [B, channels, H, W], guided by `guide` [B, guide_channels, H, W]."""
        results = []
        for project_guide, predict_scale, mix in zip(self.guides, self.scales, self.mixes):
            kernels = project_guide(guide)
            scale = predict_scale(torch.cat([features.mean((2, 3)), kernels.mean((2, 3))], dim=1)).sigmoid()
            features = features + mix(features * kernels * scale[..., None, None])
            results.append(features)
        weights = self.attention(features.mean((2, 3))).softmax(1)[..., None, None]  # [B, repetitions, 1, 1]
        weighted = [weight * result for weight, result in zip(weights.split(1, dim=1), results)]
        return sum(weighted[1:], weighted[0])


def _build_fusions(layer: type[ConcatenationFusion] | type[RepetitiveGuidance], width: int) -> nn.ModuleList:
    """Return a `layer` for each level, which fuses a decoder of `width` into an encoder of `width`."""
    multipliers = zip(ENCODER_MULTIPLIERS, DECODER_MULTIPLIERS)
    return nn.ModuleList(layer(encoder * width, decoder * width) for encoder, decoder in multipliers)


class RepetitiveBackbone(DepthBackbone):
    """Each image hourglass encodes the decoder features of the one before it. The last guides the depth branch."""

    stride = ResNetEncoderDecoder.stride
    needs_rgb = True
    decodes_depth = True

    def __init__(self, width: int, channels: EncodingChannels) -> None:
        super().__init__()
        self.hourglasses = nn.ModuleList()
        for _ in range(HOURGLASS_COUNT):
            hourglass = ResNetEncoderDecoder((channels.rgb,), width, HOURGLASS_BLOCKS)
            hourglass.freeze_output()
            self.hourglasses.append(hourglass)
        self.hourglass_fusions = nn.ModuleList([nn.ModuleList()])
        self.hourglass_fusions.extend(_build_fusions(ConcatenationFusion, width) for _ in range(HOURGLASS_COUNT - 1))
        self.depth_branch = ResNetEncoderDecoder((channels.depth,), width, RESNET_18_BLOCKS)
        self.depth_branch.zero_output()
        self.depth_fusions = _build_fusions(RepetitiveGuidance, width)
        self.feature_channels = self.depth_branch.feature_channels

    def forward(self, _inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete the frames that `encoding` describes."""
        guides: list[Tensor] = []
        for hourglass, fusions in zip(self.hourglasses, self.hourglass_fusions):
            assert isinstance(hourglass, ResNetEncoderDecoder)
            assert isinstance(fusions, nn.ModuleList)
            guides = run_branch(hourglass, encoding.rgb_features, fusions, [guides]).decoder_features
        output = run_branch(self.depth_branch, encoding.depth_features, self.depth_fusions, [guides])
        return DepthEstimate(encoding.decode_depth(output.prediction), output.features)


def build_rignet(config: TrainingConfig) -> DepthCompletionModel:
    """Build `rignet` with the width, prefill, parts and head of `config`."""
    return DepthCompletionModel(RepetitiveBackbone(config.width, get_encoding_channels(config.prefill)), config)
