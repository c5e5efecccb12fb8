"""`sequential`, `late`, `deep` and `guidenet`: an RGB and a depth encoder-decoder, fused in several ways."""

from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import Prefill, TrainingConfig
from dynafill.nn.layers import add_batch_norm
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.resnet_encoder_decoder import (
    DECODER_MULTIPLIERS,
    ENCODER_MULTIPLIERS,
    LEVEL_STRIDES,
    RESNET_18_BLOCKS,
    EncoderDecoderOutput,
    ResNetEncoderDecoder,
)
from dynafill.tasks.depth_completion.encoding import DepthEncoding, get_encoding_channels
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel
from dynafill.tasks.depth_completion.points import POINT_CHANNELS, compute_cell_points

GUIDED_KERNEL_SIZE = 3
INITIAL_GUIDANCE_GAIN = 0.1  # At 0, the ReLU that follows would pass no gradient.


class ConcatenationFusion(nn.Module):
    """Mixes `guide_channels` of guidance into `channels` of features with a 1 × 1 convolution."""

    def __init__(self, channels: int, guide_channels: int) -> None:
        super().__init__()
        self.mix = add_batch_norm(nn.Conv2d(channels + guide_channels, channels, 1))

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        """Fuse `guide` [B, guide_channels, H, W] into `features` [B, channels, H, W]."""
        return self.mix(torch.cat([features, guide.to(features.dtype)], dim=1))


class GuidedFilterFusion(nn.Module):
    """GuideNet (Tang et al., 2020): a 3 × 3 kernel for each pixel and channel, then one mixing matrix for the image.

    Both are predicted from `channels` of features and `guide_channels` of guidance.
    """

    def __init__(self, channels: int, guide_channels: int) -> None:
        super().__init__()
        self.spatial = add_batch_norm(nn.Conv2d(channels + guide_channels, channels, 3, padding=1))
        self.mixing = add_batch_norm(nn.Conv2d(channels + guide_channels, channels, 3, padding=1))
        self.kernels = nn.Conv2d(channels, GUIDED_KERNEL_SIZE**2 * channels, 1)
        self.matrix = nn.Linear(channels, channels**2)
        self.after_kernels = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())
        self.after_matrix = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        """Filter `features` [B, channels, H, W], guided by `guide` [B, guide_channels, H, W]."""
        batch_size, channels, height, width = features.shape
        joint_features = torch.cat([features, guide], dim=1)

        padded = F.pad(features, [GUIDED_KERNEL_SIZE // 2] * 4)
        tap_weights = self.kernels(self.spatial(joint_features)).chunk(GUIDED_KERNEL_SIZE**2, dim=1)
        taps = product(range(GUIDED_KERNEL_SIZE), repeat=2)
        filtered = sum(
            padded[..., top : top + height, left : left + width] * weight
            for (top, left), weight in zip(taps, tap_weights)
        )

        matrix = self.matrix(self.mixing(joint_features).mean((2, 3))).view(batch_size, 1, channels, channels)
        mixed = self.after_kernels(filtered).movedim(1, -1) @ matrix  # [B, H, W, channels]
        return self.after_matrix(mixed.movedim(-1, 1))


class ResidualGuidedFilterFusion(GuidedFilterFusion):
    """Adds the filtered features to the original ones, so that the cues of a prefill reach the decoder."""

    def __init__(self, channels: int, guide_channels: int) -> None:
        super().__init__(channels, guide_channels)
        nn.init.constant_(self.after_matrix[0].get_parameter("weight"), INITIAL_GUIDANCE_GAIN)

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        """Add to `features` [B, channels, H, W] their filtered version, guided by `guide` [B, guide_channels, H, W]."""
        return features + super().forward(features, guide)


class FusionDesign(NamedTuple):
    """The connections between the two branches."""

    sequential: bool = False  # The RGB branch's depth is an input of the depth branch.
    late: bool = False  # The two depths are blended by confidence.
    # With such a layer, the RGB decoder feeds the depth encoder at each level.
    deep_fusion_layer: type[ConcatenationFusion] | type[GuidedFilterFusion] | None = None
    geometric: bool = False  # The RGB branch gets the measurements too, and both encoders get them as 3D points.


class TwoBranchBackbone(DepthBackbone):
    """Two ResNet-18 encoder-decoders of `width`, connected as `design` specifies, on the encoding for `prefill`."""

    needs_rgb = True
    decodes_depth = True

    def __init__(self, width: int, design: FusionDesign, prefill: Prefill) -> None:
        super().__init__()
        self._design = design
        out_channels = 2 if design.late else 1  # depth, and for late fusion a confidence logit
        channels = get_encoding_channels(prefill)
        rgb_channels = sum(channels) if design.geometric else channels.rgb
        depth_channels = channels.depth + 1 if design.sequential else channels.depth
        self.rgb_branch = ResNetEncoderDecoder((rgb_channels,), width, RESNET_18_BLOCKS, out_channels)
        self.depth_branch = ResNetEncoderDecoder((depth_channels,), width, RESNET_18_BLOCKS, out_channels)
        if prefill != Prefill.NONE:
            self.rgb_branch.zero_output()
            self.depth_branch.zero_output()
        self.stride = self.depth_branch.stride
        self.feature_channels = self.depth_branch.feature_channels

        self.rgb_fusions = nn.ModuleList()
        if design.geometric:
            for multiplier in ENCODER_MULTIPLIERS:
                self.rgb_fusions.append(ConcatenationFusion(multiplier * width, POINT_CHANNELS))

        self.depth_fusions = nn.ModuleList()
        if design.deep_fusion_layer is not None:
            point_channels = POINT_CHANNELS if design.geometric else 0
            for encoder_multiplier, decoder_multiplier in zip(ENCODER_MULTIPLIERS, DECODER_MULTIPLIERS):
                guide_channels = decoder_multiplier * width + point_channels
                self.depth_fusions.append(design.deep_fusion_layer(encoder_multiplier * width, guide_channels))

        if not (design.sequential or design.late):  # The RGB branch's depth is unused.
            self.rgb_branch.freeze_output()

    def load_imagenet_weights(self) -> None:
        """Initialize both encoders from ImageNet."""
        self.rgb_branch.load_imagenet_weights()
        self.depth_branch.load_imagenet_weights()

    def forward(self, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete `inputs` from their `encoding`."""
        rgb_input = encoding.rgb_features
        point_pyramids = []
        if self._design.geometric:
            rgb_input = torch.cat([rgb_input, encoding.depth_features], dim=1)
            point_pyramids = [[compute_cell_points(inputs, stride) for stride in LEVEL_STRIDES]]
        rgb_output = run_branch(self.rgb_branch, rgb_input, self.rgb_fusions, point_pyramids)
        rgb_depth = encoding.decode_depth(rgb_output.prediction[:, :1])

        depth_input = encoding.depth_features
        if self._design.sequential:
            depth_input = torch.cat([depth_input, encoding.encode_depth(rgb_depth)], dim=1)
        guide_pyramids = [rgb_output.decoder_features, *point_pyramids]
        depth_output = run_branch(self.depth_branch, depth_input, self.depth_fusions, guide_pyramids)
        depth = encoding.decode_depth(depth_output.prediction[:, :1])

        if self._design.late:
            rgb_weight = (_get_confidence_logit(rgb_output) - _get_confidence_logit(depth_output)).sigmoid()
            return DepthEstimate(torch.lerp(depth, rgb_depth, rgb_weight), depth_output.features, (rgb_depth, depth))
        return DepthEstimate(depth, depth_output.features, (rgb_depth,) if self._design.sequential else ())


def _get_confidence_logit(output: EncoderDecoderOutput) -> Tensor:
    return output.prediction[:, 1:]


def run_branch(
    branch: ResNetEncoderDecoder, image: Tensor, fusions: nn.ModuleList, guide_pyramids: list[list[Tensor]]
) -> EncoderDecoderOutput:
    """Run `branch` on `image`. If there are `fusions`, they mix each level of `guide_pyramids` into its encoder."""

    def fuse_level(level: int, features: Tensor) -> Tensor:
        """Fuse the guides of `level` into `features`."""
        return fusions[level](features, torch.cat([pyramid[level] for pyramid in guide_pyramids], dim=1))

    return branch(image, fuse_features=fuse_level if fusions else None)


def build_two_branch_model(design: FusionDesign, config: TrainingConfig) -> DepthCompletionModel:
    """Build a model whose branches are connected as in `design`, for `config`."""
    return DepthCompletionModel(TwoBranchBackbone(config.width, design, config.prefill), config)


def build_guidenet(config: TrainingConfig) -> DepthCompletionModel:
    """Build `guidenet` for `config`. Without a prefill, the filtered features replace the depth's, as in the paper."""
    layer = GuidedFilterFusion if config.prefill == Prefill.NONE else ResidualGuidedFilterFusion
    return build_two_branch_model(FusionDesign(deep_fusion_layer=layer), config)


build_sequential_fusion = partial(build_two_branch_model, FusionDesign(sequential=True))
build_late_fusion = partial(build_two_branch_model, FusionDesign(late=True))
build_deep_fusion = partial(build_two_branch_model, FusionDesign(deep_fusion_layer=ConcatenationFusion))
build_reduced_penet = partial(
    build_two_branch_model,
    FusionDesign(sequential=True, late=True, deep_fusion_layer=ConcatenationFusion, geometric=True),
)
