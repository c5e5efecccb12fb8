"""Inception I3D (Carreira and Zisserman, 2017), whose logits FVD compares.

The names of the layers with parameters are the keys of the published weights file.
"""

from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

type Size3d = tuple[int, int, int]  # time, height, width

KINETICS_CLASS_COUNT = 400
STEM_CHANNELS = 192


class InceptionWidths(NamedTuple):
    """The output channels of the six convolutions of an Inception block."""

    branch0: int
    branch1_reduction: int
    branch1: int
    branch2_reduction: int
    branch2: int
    branch3: int

    @property
    def output_channels(self) -> int:
        """The channels of the four concatenated branches."""
        return self.branch0 + self.branch1 + self.branch2 + self.branch3


BLOCK_WIDTHS = {
    "3b": InceptionWidths(64, 96, 128, 16, 32, 32),
    "3c": InceptionWidths(128, 128, 192, 32, 96, 64),
    "4b": InceptionWidths(192, 96, 208, 16, 48, 64),
    "4c": InceptionWidths(160, 112, 224, 24, 64, 64),
    "4d": InceptionWidths(128, 128, 256, 24, 64, 64),
    "4e": InceptionWidths(112, 144, 288, 32, 64, 64),
    "4f": InceptionWidths(256, 160, 320, 32, 128, 128),
    "5b": InceptionWidths(256, 160, 320, 32, 128, 128),
    "5c": InceptionWidths(384, 192, 384, 48, 128, 128),
}
POOLING_BEFORE_BLOCK: dict[str, tuple[Size3d, Size3d]] = {  # kernel size and stride
    "3b": ((1, 3, 3), (1, 2, 2)),
    "4b": ((3, 3, 3), (2, 2, 2)),
    "5b": ((2, 2, 2), (2, 2, 2)),
}


class SamePadding3d(nn.Module):
    """TensorFlow's SAME padding for `kernel_size` and `stride`: of an odd total, the end gets the larger part."""

    def __init__(self, kernel_size: Size3d, stride: Size3d) -> None:
        super().__init__()
        self._kernel_size = kernel_size
        self._stride = stride

    def forward(self, video: Tensor) -> Tensor:
        """Pad the last three dimensions of `video` [B, C, T, H, W] with zeros."""
        padding: list[int] = []
        for length, kernel_size, stride in zip(video.shape[2:], self._kernel_size, self._stride):
            last_window_length = length % stride or stride
            total = max(kernel_size - last_window_length, 0)
            padding = [total // 2, total - total // 2, *padding]  # F.pad takes the last dimension first.
        return F.pad(video, padding)


def _build_conv_block(input_channels: int, output_channels: int, kernel_size: int = 1, stride: int = 1) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        pad=SamePadding3d((kernel_size, kernel_size, kernel_size), (stride, stride, stride)),
        conv3d=nn.Conv3d(input_channels, output_channels, kernel_size, stride, bias=False),
        bn=nn.BatchNorm3d(output_channels),
        relu=nn.ReLU(inplace=True),
    )
    return nn.Sequential(layers)


def _build_max_pool(kernel_size: Size3d, stride: Size3d) -> nn.Module:
    return nn.Sequential(SamePadding3d(kernel_size, stride), nn.MaxPool3d(kernel_size, stride))


class InceptionBlock3d(nn.Module):
    """Four parallel branches over `input_channels` channels, with the given `widths`."""

    def __init__(self, input_channels: int, widths: InceptionWidths) -> None:
        super().__init__()
        self.b0 = _build_conv_block(input_channels, widths.branch0)
        self.b1a = _build_conv_block(input_channels, widths.branch1_reduction)
        self.b1b = _build_conv_block(widths.branch1_reduction, widths.branch1, kernel_size=3)
        self.b2a = _build_conv_block(input_channels, widths.branch2_reduction)
        self.b2b = _build_conv_block(widths.branch2_reduction, widths.branch2, kernel_size=3)
        self.b3a = _build_max_pool((3, 3, 3), (1, 1, 1))
        self.b3b = _build_conv_block(input_channels, widths.branch3)

    def forward(self, features: Tensor) -> Tensor:
        """Concatenate the outputs of the branches for `features` [B, C, T, H, W]."""
        branches = [
            self.b0(features),
            self.b1b(self.b1a(features)),
            self.b2b(self.b2a(features)),
            self.b3b(self.b3a(features)),
        ]
        return torch.cat(branches, dim=1)


def build_i3d() -> nn.Sequential:
    """Build the network that maps videos [B, 3, T, 224, 224] in [-1, 1] to Kinetics logits [B, 400]."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        Conv3d_1a_7x7=_build_conv_block(3, 64, kernel_size=7, stride=2),
        pool=_build_max_pool((1, 3, 3), (1, 2, 2)),
        Conv3d_2b_1x1=_build_conv_block(64, 64),
        Conv3d_2c_3x3=_build_conv_block(64, STEM_CHANNELS, kernel_size=3),
    )
    channels = STEM_CHANNELS
    for name, widths in BLOCK_WIDTHS.items():
        if name in POOLING_BEFORE_BLOCK:
            layers[f"pool_{name}"] = _build_max_pool(*POOLING_BEFORE_BLOCK[name])
        layers[f"Mixed_{name}"] = InceptionBlock3d(channels, widths)
        channels = widths.output_channels
    layers["average_pool"] = nn.AvgPool3d((2, 7, 7), stride=1)
    layers["logits"] = nn.Sequential()
    layers["logits"].add_module("conv3d", nn.Conv3d(channels, KINETICS_CLASS_COUNT, 1))
    layers["temporal_mean"] = nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten())
    return nn.Sequential(layers)
