"""The building blocks of the paper's color networks, and its discriminator."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from dynafill.nn.layers import FastELU, PreActivationUnit, add_batch_norm
from dynafill.nn.tensors import concatenate_channels
from dynafill.nn.upsampling import BilinearUpsample

ENCODER_WIDTH_FACTORS = (1, 2, 4, 8)  # at strides 1, 2, 4 and 8
# Of each multiscale unit in the decoder: the factor by which its bottleneck narrows, and its dilation rates.
DECODER_UNITS = ((2, (1, 2)), (2, (2, 4)), (2, (2, 8)), (4, (2, 16)))
GATE_WIDTH_FACTORS = (16, 8, 8, 4, 2, 1)
DISCRIMINATOR_WIDTH_FACTORS = (2, 4, 8, 8, 8, 8)
DISCRIMINATOR_LEAKY_SLOPE = 0.2
OUTPUT_WEIGHT_STD = 1e-3
RGB_AND_HOLE_CHANNELS = 4


def convert_to_signed(rgb: Tensor) -> Tensor:
    """Map `rgb` from [0, 1] to [-1, 1], the range of the paper's networks and losses."""
    return 2 * rgb - 1


def convert_from_signed(signed_rgb: Tensor) -> Tensor:
    """Map `signed_rgb` from [-1, 1] to [0, 1]."""
    return (signed_rgb + 1) / 2


def build_encoder(input_channels: int, width: int) -> nn.Sequential:
    """Build an encoder from `input_channels` channels to 8 × `width` channels at an eighth of the resolution."""
    layers: list[nn.Module] = [nn.Conv2d(input_channels, width, 5, padding=2)]
    for inputs, outputs in pairwise(width * factor for factor in ENCODER_WIDTH_FACTORS):
        layers.append(PreActivationUnit(inputs, outputs // 2, outputs, FastELU, stride=2))
        layers.append(PreActivationUnit(outputs, outputs // 2, outputs, FastELU, (1, 2)))
    return nn.Sequential(*layers)


def build_decoder(width: int) -> nn.Sequential:
    """Build a decoder from the features of an encoder of the same `width` to three channels at full resolution."""
    channels = width * ENCODER_WIDTH_FACTORS[-1]
    layers: list[nn.Module] = []
    for reduction, dilation_rates in DECODER_UNITS:
        layers.append(PreActivationUnit(channels, channels // reduction, channels, FastELU, dilation_rates))
    for inputs, outputs in pairwise(width * factor for factor in reversed(ENCODER_WIDTH_FACTORS)):
        layers.append(BilinearUpsample())
        layers.append(add_batch_norm(nn.Conv2d(inputs, outputs, 3, padding=1), FastELU))
    return nn.Sequential(*layers, build_output_layer(width, 3))


def build_output_layer(input_channels: int, output_channels: int, bias: float = 0.0) -> nn.Conv2d:
    """Build a 1 × 1 convolution from `input_channels` to `output_channels` whose initial output is close to `bias`."""
    layer = nn.Conv2d(input_channels, output_channels, 1)
    nn.init.normal_(layer.weight, std=OUTPUT_WEIGHT_STD)
    nn.init.constant_(layer.get_parameter("bias"), bias)
    return layer


class GatedFusion(nn.Module):
    """Fuses the features of two encoders of the given `width` with a learned gating mask (Eq. 4)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(width * factor for factor in GATE_WIDTH_FACTORS):
            layers.append(add_batch_norm(nn.Conv2d(inputs, outputs, 3, padding=1), FastELU))
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, 1, 1), nn.Sigmoid())

    def forward(self, current: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fusion of the features `current` and `previous` [B, C, h, w], and the gate [B, 1, h, w]."""
        gate = self.layers(torch.cat([current, previous], dim=1))
        return gate * current + (1 - gate) * previous, gate


class SpectralNormDiscriminator(nn.Module):
    """SN-PatchGAN of the given `width`: every element of its output is a score for the image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * factor for factor in DISCRIMINATOR_WIDTH_FACTORS]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([RGB_AND_HOLE_CHANNELS, *widths]):
            layers.append(spectral_norm(nn.Conv2d(inputs, outputs, 5, stride=2, padding=2)))
            layers.append(nn.LeakyReLU(DISCRIMINATOR_LEAKY_SLOPE, inplace=True))
        self.layers = nn.Sequential(*layers[:-1])  # The scores have no activation.

    def forward(self, rgb: Tensor, hole: Tensor) -> Tensor:
        """Return the scores [B, C, H / 64, W / 64] of `rgb` [B, 3, H, W] with `hole` [B, 1, H, W]."""
        return self.layers(concatenate_channels(convert_to_signed(rgb), hole)).float()
