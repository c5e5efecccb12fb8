"""AdapNet++ (Valada, Mohan and Burgard, 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import TrainingConfig
from dynafill.nn.layers import PreActivationUnit, add_batch_norm
from dynafill.nn.tensors import concatenate_channels
from dynafill.recording.labels import CLASSES
from dynafill.tasks.segmentation.models.base import SegmentationModel

type EncoderLayout = Sequence[Sequence[tuple[int, ...]]]  # for each stage, the dilations of each of its units

UNDILATED = (1,)
RESNET_50_LAYOUT: EncoderLayout = (
    [UNDILATED, UNDILATED, UNDILATED],
    [UNDILATED, UNDILATED, UNDILATED, (1, 2)],
    [UNDILATED, UNDILATED, (1, 2), (1, 16), (1, 8), (1, 4)],
    [(2, 4), (2, 8), (2, 16)],
)
SMALL_LAYOUT: EncoderLayout = ([UNDILATED, UNDILATED], [UNDILATED, (1, 2)], [UNDILATED, (1, 4)], [(2, 4)])
STAGE_STRIDES = (1, 2, 2, 1)
BOTTLENECK_EXPANSION = 4
ASPP_DILATIONS = (3, 6, 12)
DECODER_STAGE_COUNT = 2  # at strides 8 and 4
SKIP_CHANNELS = 24
DECODER_OUTPUT_STRIDE = 4


def build_adapnet(config: TrainingConfig) -> "AdapNet":
    """Return the published AdapNet++ on ResNet-50, with `config.width` channels in its first layer."""
    return AdapNet(config.width, RESNET_50_LAYOUT, decoder_channels=4 * config.width)


def build_small_adapnet(config: TrainingConfig) -> "AdapNet":
    """Return a shallow AdapNet++ that trains on a CPU, with `config.width` channels in its first layer."""
    return AdapNet(config.width, SMALL_LAYOUT, decoder_channels=3 * config.width)


class EfficientAspp(nn.Module):
    """The paper's efficient atrous spatial pyramid pooling (eASPP), from `in_channels` to `out_channels`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden_channels = out_channels // BOTTLENECK_EXPANSION
        self.branches = nn.ModuleList([_build_conv_block(in_channels, out_channels, kernel_size=1)])
        for dilation in ASPP_DILATIONS:
            branch = nn.Sequential(
                _build_conv_block(in_channels, hidden_channels, kernel_size=1),
                _build_conv_block(hidden_channels, hidden_channels, dilation=dilation),
                _build_conv_block(hidden_channels, hidden_channels, dilation=dilation),
                _build_conv_block(hidden_channels, out_channels, kernel_size=1),
            )
            self.branches.append(branch)
        self.image_pooling = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(in_channels, out_channels, 1), nn.ReLU())
        branch_count = len(self.branches) + 1  # with the image pooling
        self.merge = _build_conv_block(branch_count * out_channels, out_channels, kernel_size=1)

    def forward(self, features: Tensor) -> Tensor:
        """Transform `features` [B, in_channels, H, W] into [B, out_channels, H, W]."""
        branch_outputs = [branch(features) for branch in self.branches]  # each [B, out_channels, H, W]
        pooled = self.image_pooling(features).expand_as(branch_outputs[0])
        return self.merge(torch.cat([*branch_outputs, pooled], dim=1))


class AdapNet(SegmentationModel):
    """An encoder with `width` stem channels and the units of `layout`, eASPP, and a decoder of `decoder_channels`."""

    stride = 16

    def __init__(self, width: int, layout: EncoderLayout, decoder_channels: int) -> None:
        super().__init__()
        stem_conv = add_batch_norm(nn.Conv2d(3, width, 7, stride=2, padding=3))
        self.stem = nn.Sequential(nn.BatchNorm2d(3), stem_conv, nn.MaxPool2d(3, stride=2, padding=1))

        self.stages = nn.ModuleList()
        stage_channels = []
        in_channels = width
        for stage_index, (unit_dilations, stage_stride) in enumerate(zip(layout, STAGE_STRIDES)):
            hidden_channels = width * 2**stage_index
            out_channels = BOTTLENECK_EXPANSION * hidden_channels
            stage = nn.Sequential()
            for unit_index, dilations in enumerate(unit_dilations):
                stride = stage_stride if unit_index == 0 else 1
                stage.append(PreActivationUnit(in_channels, hidden_channels, out_channels, nn.ReLU, dilations, stride))
                in_channels = out_channels
            self.stages.append(stage)
            stage_channels.append(out_channels)
        aspp = EfficientAspp(in_channels, decoder_channels)
        self.context = nn.Sequential(nn.BatchNorm2d(in_channels), nn.ReLU(), aspp)

        # Each list has one module for each decoder stage. The order of creation determines the initial weights.
        skip_in_channels = reversed(stage_channels[:DECODER_STAGE_COUNT])
        decoder_stages = range(DECODER_STAGE_COUNT)
        class_count = len(CLASSES)
        self.skips = nn.ModuleList(
            _build_conv_block(channels, SKIP_CHANNELS, kernel_size=1) for channels in skip_in_channels
        )
        self.up = nn.ModuleList(
            add_batch_norm(nn.ConvTranspose2d(decoder_channels, decoder_channels, 4, stride=2, padding=1))
            for _ in decoder_stages
        )
        self.merge = nn.ModuleList(
            nn.Sequential(
                _build_conv_block(decoder_channels + SKIP_CHANNELS, decoder_channels),
                _build_conv_block(decoder_channels, decoder_channels),
            )
            for _ in decoder_stages
        )
        self.auxiliary = nn.ModuleList(nn.Conv2d(decoder_channels, class_count, 1) for _ in decoder_stages)
        self.classifier = nn.Sequential(
            nn.Conv2d(decoder_channels, class_count, 1), _build_bilinear_upsampling(class_count, DECODER_OUTPUT_STRIDE)
        )

    def forward(self, rgb: Tensor) -> list[Tensor]:
        """Return the logits [B, 13, H, W] of `rgb` [B, 3, H, W].

        In training mode, those of the auxiliary heads at strides 8 and 4 follow, upsampled to the same size.
        """
        features = self.stem(concatenate_channels(rgb))  # [B, width, H / 4, W / 4]
        stage_outputs = []
        for stage in self.stages:
            features = stage(features)
            stage_outputs.append(features)
        features = self.context(features)  # [B, decoder_channels, H / 16, W / 16]

        auxiliary_logits = []
        for index, skip_features in enumerate(reversed(stage_outputs[:DECODER_STAGE_COUNT])):
            features = self.up[index](features)
            if self.training:
                coarse_logits = self.auxiliary[index](features).float()
                auxiliary_logits.append(F.interpolate(coarse_logits, rgb.shape[-2:], mode="bilinear"))
            features = self.merge[index](torch.cat([features, self.skips[index](skip_features)], dim=1))
        return [self.classifier(features).float(), *auxiliary_logits]


def _build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, dilation: int = 1) -> nn.Sequential:
    return add_batch_norm(nn.Conv2d(in_channels, out_channels, kernel_size, padding="same", dilation=dilation))


def _build_bilinear_upsampling(channels: int, factor: int) -> nn.ConvTranspose2d:
    """Return a trainable upsampling layer that is initialized to bilinear interpolation."""
    layer = nn.ConvTranspose2d(channels, channels, 2 * factor, stride=factor, padding=factor // 2, bias=False)
    distances = (torch.arange(2 * factor) - (factor - 0.5)).abs()  # [2 * factor], from the kernel's center
    kernel_1d = 1 - distances / factor
    layer.weight.data = torch.eye(channels)[..., None, None] * torch.outer(kernel_1d, kernel_1d)
    return layer
