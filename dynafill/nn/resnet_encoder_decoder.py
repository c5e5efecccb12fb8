"""The encoder-decoder of Ma, Cavalheiro and Karaman (2019), which most later depth completion networks build on."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dynafill.nn.layers import ResidualBlock, add_batch_norm
from dynafill.nn.pretrained import RESNET_18_WEIGHTS, RESNET_34_WEIGHTS
from dynafill.nn.tensors import concatenate_channels, disable_autocast

# Residual blocks in each stage.
RESNET_18_BLOCKS = (2, 2, 2, 2)
RESNET_34_BLOCKS = (3, 4, 6, 3)

# The stride of each level, and its channel counts as multiples of `width`.
LEVEL_STRIDES = (1, 2, 4, 8)
ENCODER_MULTIPLIERS = (1, 2, 4, 8)
DECODER_MULTIPLIERS = (1, 1, 2, 4)

# Input multiplier (with the skip connection), output multiplier and stride of each transposed convolution.
DECODER_LAYERS = ((8, 4, 2), (12, 2, 2), (6, 1, 2), (3, 1, 2), (2, 1, 1))

LEAKY_SLOPE = 0.2  # of the released networks

FeatureFusion = Callable[[int, Tensor], Tensor]  # (level, encoder features) -> features of the same shape


class EncoderDecoderOutput(NamedTuple):
    """The result of `ResNetEncoderDecoder`."""

    prediction: Tensor  # [B, out_channels, H, W] float32
    features: Tensor  # [B, feature_channels, H, W]: the input of the last layer
    decoder_features: list[Tensor]  # at each of `LEVEL_STRIDES`


class ResNetEncoderDecoder(nn.Module):
    """A ResNet encoder with `block_counts` blocks per stage, and a decoder of transposed convolutions.

    `input_channels` has the channel count of one or two inputs. Their first layers have `width` channels in total, of
    which a second input gets a quarter. The prediction has `out_channels` channels.
    """

    stride = 16  # H and W must be multiples of this.

    def __init__(
        self, input_channels: tuple[int, ...], width: int, block_counts: tuple[int, ...], out_channels: int = 1
    ) -> None:
        super().__init__()
        self.block_counts = block_counts
        self.feature_channels = 2 * width

        stem_widths = [width] if len(input_channels) == 1 else [width - width // 4, width // 4]
        self.stems = nn.ModuleList(
            add_batch_norm(nn.Conv2d(channels, stem_width, 3, padding=1))
            for channels, stem_width in zip(input_channels, stem_widths)
        )

        self.down = nn.ModuleList()
        encoder_widths = [multiplier * width for multiplier in ENCODER_MULTIPLIERS]
        for (in_width, out_width), block_count in zip(pairwise([width, *encoder_widths]), block_counts):
            blocks = [ResidualBlock(in_width, out_width, stride=out_width // in_width)]
            blocks += [ResidualBlock(out_width, out_width) for _ in range(block_count - 1)]
            self.down.append(nn.Sequential(*blocks))
        self.down.append(add_batch_norm(nn.Conv2d(encoder_widths[-1], encoder_widths[-1], 3, stride=2, padding=1)))

        self.up = nn.ModuleList()
        for in_multiplier, out_multiplier, stride in DECODER_LAYERS:
            convolution = nn.ConvTranspose2d(
                in_multiplier * width, out_multiplier * width, 3, stride, padding=1, output_padding=stride - 1
            )
            self.up.append(add_batch_norm(convolution))
        self.last: nn.Module = nn.Conv2d(self.feature_channels, out_channels, 1)

    def load_imagenet_weights(self) -> None:
        """Initialize the four residual stages from ImageNet, which requires a `width` of 64."""
        from torchvision.models import resnet18, resnet34

        if self.block_counts == RESNET_18_BLOCKS:
            resnet = resnet18()
            RESNET_18_WEIGHTS.load_into(resnet)
        else:
            resnet = resnet34()
            RESNET_34_WEIGHTS.load_into(resnet)
        # The stages have the tensors of torchvision's layer1 to layer4, in the same order.
        tensors = [tensor for key, tensor in resnet.state_dict().items() if key.startswith("layer")]
        stages = self.down[: len(self.block_counts)]
        stages.load_state_dict(dict(zip(stages.state_dict(), tensors, strict=True)))

    def zero_output(self) -> None:
        """Make the prediction 0 until it is trained."""
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def freeze_output(self) -> None:
        """Exclude from training the layers that follow `decoder_features`, for a caller that uses only those."""
        self.up[-1].requires_grad_(False)
        self.last.requires_grad_(False)

    def use_leaky_relus(self) -> None:
        """Make the ReLUs outside the residual stages leaky, as those of the released networks are."""
        for part in (self.stems, self.down[-1], self.up):
            for layers in list(part.modules()):
                if isinstance(layers, nn.Sequential):
                    layers[-1] = nn.LeakyReLU(LEAKY_SLOPE, inplace=True)

    def forward(self, *inputs: Tensor, fuse_features: FeatureFusion | None = None) -> EncoderDecoderOutput:
        """Encode and decode `inputs` ([B, C, H, W] each). `fuse_features` is applied after each residual stage."""
        stem_features = [stem(concatenate_channels(image)) for stem, image in zip(self.stems, inputs)]
        features = concatenate_channels(*stem_features)

        skips = []
        for level, down in enumerate(self.down):
            skips.append(features)
            features = down(features)
            if fuse_features is not None and level < len(LEVEL_STRIDES):
                features = fuse_features(level, features)

        decoder_features = []
        for up in self.up:
            decoder_features.append(up(features))
            features = torch.cat([decoder_features[-1], skips.pop()], dim=1)

        with disable_autocast(features):  # bfloat16 has steps of 0.25 m at 50 m.
            prediction = self.last(features.float())
        coarse_to_fine = decoder_features[: len(LEVEL_STRIDES)]
        return EncoderDecoderOutput(prediction, features, coarse_to_fine[::-1])
