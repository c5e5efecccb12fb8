"""`msg-chn`: a multi-scale guided cascade of three small hourglasses (Li et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import TrainingConfig
from dynafill.nn.layers import OutputLayer, build_leaky_conv
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels
from dynafill.tasks.depth_completion.encoding import DepthEncoding, EncodingChannels, get_encoding_channels
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel

STAGE_LEVELS = (2, 1, 0)  # Each hourglass starts at a stride of 2 to this power,
HOURGLASS_LEVEL_COUNT = 3  # and spans this many levels.
LEVEL_COUNT = max(STAGE_LEVELS) + HOURGLASS_LEVEL_COUNT
WIDTH_MULTIPLIER = 2
MIN_MEASURED_FRACTION = 1e-6  # Avoids a division by zero in a cell without a measurement.


def _build_encoder(in_channels: int, channels: int, level_count: int) -> nn.ModuleList:
    """Return `level_count` pairs of convolutions with `channels`. Each but the first halves the size."""
    first_layers = [build_leaky_conv(in_channels, channels)]
    first_layers += [build_leaky_conv(channels, channels, stride=2) for _ in range(level_count - 1)]
    return nn.ModuleList(nn.Sequential(layer, build_leaky_conv(channels, channels)) for layer in first_layers)


def _run_encoder(encoder: nn.ModuleList, features: Tensor) -> list[Tensor]:
    """Return the output of each level of `encoder` for `features`, from fine to coarse."""
    pyramid = []
    for layers in encoder:
        features = layers(features)
        pyramid.append(features)
    return pyramid


class GuidedHourglass(nn.Module):
    """One stage: it encodes `in_channels` of depth features, and adds the image's features while it decodes."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.encoder = _build_encoder(in_channels, channels, HOURGLASS_LEVEL_COUNT)
        self.decoder = nn.ModuleList(build_leaky_conv(channels, channels) for _ in range(HOURGLASS_LEVEL_COUNT))
        self.output = OutputLayer(channels, 1)

    def forward(self, depth_features: Tensor, guides: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return a residual [B, 1, h, w] and its features, from `depth_features` and the pyramid `guides`."""
        pyramid = _run_encoder(self.encoder, depth_features)
        features = torch.zeros_like(pyramid[-1])
        for layer, skip, guide in reversed(list(zip(self.decoder, pyramid, guides))):
            features = layer(skip + guide + F.interpolate(features, skip.shape[-2:], mode="bilinear"))
        return self.output(features), features


class CascadeBackbone(DepthBackbone):
    """Hourglasses at a quarter, a half and the full resolution. Each corrects the prediction of the one before it."""

    stride = 2 ** (LEVEL_COUNT - 1)
    needs_rgb = True
    decodes_depth = True

    def __init__(self, width: int, channels: EncodingChannels) -> None:
        super().__init__()
        self.feature_channels = WIDTH_MULTIPLIER * width
        self.rgb_encoder = _build_encoder(channels.rgb, self.feature_channels, LEVEL_COUNT)
        stage_channels = channels.depth + 2  # also each cell's mean measurement, and the previous prediction
        self.stages = nn.ModuleList(GuidedHourglass(stage_channels, self.feature_channels) for _ in STAGE_LEVELS)

    def forward(self, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete `inputs` from their `encoding`. The depths of the coarser stages are the branch depths."""
        guides = _run_encoder(self.rgb_encoder, concatenate_channels(encoding.rgb_features))
        weighted_measurements = encoding.confidence * encoding.encode_depth(inputs.sparse_depth)
        images = concatenate_channels(encoding.confidence, weighted_measurements, encoding.depth_features)
        prediction = torch.zeros_like(inputs.sparse_depth)
        depths = []
        for level, stage in zip(STAGE_LEVELS, self.stages):
            weight, weighted_sum, depth_features = F.avg_pool2d(images, 2**level).tensor_split([1, 2], dim=1)
            mean_measurement = weighted_sum / weight.clamp(min=MIN_MEASURED_FRACTION)
            prediction = F.interpolate(prediction, weight.shape[-2:], mode="bilinear")
            stage_input = concatenate_channels(depth_features, mean_measurement, prediction)
            residual, features = stage(stage_input, guides[level:])
            prediction = prediction + residual
            depths.append(encoding.decode_depth(F.interpolate(prediction, images.shape[-2:], mode="bilinear")))
        return DepthEstimate(depths[-1], features, tuple(depths[:-1]))


def build_cascade(config: TrainingConfig) -> DepthCompletionModel:
    """Build `msg-chn` with the width, prefill, parts and head of `config`."""
    return DepthCompletionModel(CascadeBackbone(config.width, get_encoding_channels(config.prefill)), config)
