"""Layers and blocks that several networks are built from.

Attribute names and `nn.Sequential` positions are keys of stored weights.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.nn.tensors import disable_autocast

LEAKY_RELU_SLOPE = 0.1

Activation = type[nn.ReLU] | type[nn.ELU]


class FastELU(nn.ELU):
    """An ELU that uses `exp` on the CPU.

    `nn.ELU` uses `expm1`, which with AVX-512 is 30 times slower than `exp` and takes a third of a training step.
    """

    def forward(self, features: Tensor) -> Tensor:
        """Apply the ELU to each element of `features`."""
        return _ExpEluFunction.apply(features) if features.is_cpu else super().forward(features)


class _ExpEluFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        """Return max(`features`, exp(min(`features`, 0)) - 1), and save it in `ctx`."""
        output = features.clamp(max=0).exp_().sub_(1).clamp_(min=features)
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        """Return the input's gradient, from the output's single entry in `gradients` and the output saved in `ctx`."""
        (gradient,) = gradients
        (output,) = ctx.saved_tensors
        return torch.ops.aten.elu_backward(
            gradient, alpha=1, scale=1, input_scale=1, is_result=True, self_or_result=output
        )


def add_leaky_relu(layer: nn.Conv2d | nn.Linear) -> nn.Sequential:
    """Initialize the weight of `layer`, and return it followed by a leaky ReLU.

    There is no normalization: in small batches it would blur the absolute colors that inpainting must match.
    """
    nn.init.kaiming_normal_(layer.weight, a=0.5)
    return nn.Sequential(layer, nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True))


def build_leaky_conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    """Return a 3 × 3 convolution from `in_channels` to `out_channels` at `stride`, followed by a leaky ReLU."""
    return add_leaky_relu(nn.Conv2d(in_channels, out_channels, 3, stride, padding=1))


def add_batch_norm(layer: nn.Conv2d | nn.ConvTranspose2d, activation: Activation = nn.ReLU) -> nn.Sequential:
    """Return `layer` followed by batch normalization and `activation`. Its bias, which would cancel, is removed."""
    layer.bias = None
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), activation(inplace=True))


def build_projection_shortcut(in_channels: int, out_channels: int, stride: int) -> nn.Sequential | None:
    """Return a 1 × 1 convolution from `in_channels` to `out_channels` at `stride`, or None if the identity fits."""
    if stride == 1 and in_channels == out_channels:
        return None
    # A strided 1 × 1 convolution with few channels corrupts memory in oneDNN, so pooling does the subsampling.
    subsample = nn.AvgPool2d(1, stride) if stride > 1 else nn.Identity()
    return nn.Sequential(subsample, nn.Conv2d(in_channels, out_channels, 1, bias=False))


class OutputLayer(nn.Conv2d):
    """A float32 1 × 1 convolution from `in_channels` to `out_channels`, whose output is 0 before training."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, in_channels, H, W] to [B, out_channels, H, W]."""
        with disable_autocast(features):
            return super().forward(features.float())


class UNet(nn.Module):
    """A U-Net with additive skip connections. `widths` are the channel counts at strides 1, 2, 4 and so on."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(build_leaky_conv(fine, coarse, stride=2), build_leaky_conv(coarse, coarse))
            for fine, coarse in pairwise(widths)
        )
        self.core = build_leaky_conv(widths[-1], widths[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(build_leaky_conv(width, width) for width in widths[:-1])

    def forward(self, features: Tensor) -> Tensor:
        """Transform `features` [B, widths[0], H, W] into features of the same shape."""
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        features = features + self.core(features)
        for narrow, up, skip in reversed(list(zip(self.narrow, self.up, skips))):
            features = skip + F.interpolate(narrow(features), skip.shape[-2:], mode="bilinear")
            features = features + up(features)
        return features


class ResidualBlock(nn.Module):
    """The basic block of ResNet-18 and ResNet-34, from `in_channels` to `out_channels` at `stride`."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        first = add_batch_norm(nn.Conv2d(in_channels, out_channels, 3, stride, padding=1))
        second = add_batch_norm(nn.Conv2d(out_channels, out_channels, 3, padding=1))
        self.body = nn.Sequential(*first, *second[:-1])  # The last ReLU follows the addition.
        shortcut = build_projection_shortcut(in_channels, out_channels, stride)
        self.shortcut = nn.Identity() if shortcut is None else shortcut.append(nn.BatchNorm2d(out_channels))

    def forward(self, features: Tensor) -> Tensor:
        """Transform `features` [B, in_channels, H, W] into [B, out_channels, H / stride, W / stride]."""
        return (self.body(features) + self.shortcut(features)).relu_()


class PreActivationUnit(nn.Module):
    """A pre-activation bottleneck from `in_channels` through `hidden_channels` to `out_channels`, at `stride`.

    With several `dilations`, it is the multiscale unit of AdapNet++, which splits the 3 × 3 convolution among them.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        activation: Activation,
        dilations: tuple[int, ...] = (1,),
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.BatchNorm2d(in_channels), activation(inplace=True))
        self.narrow = add_batch_norm(nn.Conv2d(in_channels, hidden_channels, 1), activation)
        self.branches = nn.ModuleList()
        branch_channels = hidden_channels // len(dilations)
        for dilation in dilations:
            convolution = nn.Conv2d(hidden_channels, branch_channels, 3, stride, padding=dilation, dilation=dilation)
            self.branches.append(add_batch_norm(convolution, activation))
        self.widen = nn.Conv2d(hidden_channels, out_channels, 1, bias=False)
        self.shortcut = build_projection_shortcut(in_channels, out_channels, stride)

    def forward(self, features: Tensor) -> Tensor:
        """Transform `features` [B, in_channels, H, W] into [B, out_channels, H / stride, W / stride]."""
        activated = self.before(features)
        hidden = self.narrow(activated)
        residual = self.widen(torch.cat([branch(hidden) for branch in self.branches], dim=1))
        return residual + (features if self.shortcut is None else self.shortcut(activated))
