"""`sparseconv`: sparsity-invariant convolution (Uhrig et al., 2017), which uses no image."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import Prefill, TrainingConfig
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import disable_autocast
from dynafill.tasks.depth_completion.encoding import DepthEncoding, get_encoding_channels
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel

HIDDEN_KERNEL_SIZES = (11, 7, 5, 3, 3)


class SparseConv(nn.Conv2d):
    """A convolution over the valid inputs, divided by their number."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
        self.offset = nn.Parameter(torch.zeros(out_channels))  # a bias that follows the division
        nn.init.uniform_(self.weight, -1 / in_channels, 3 / in_channels)  # The layer starts close to a mean.

    def forward(self, features: Tensor, valid_mask: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Convolve `features` [B, C, H, W] where `valid_mask` [B, 1, H, W] is 1, and return both for the output."""
        valid_count = F.conv2d(valid_mask, valid_mask.new_ones(1, 1, *self.kernel_size), padding=self.padding)
        output = super().forward(features * valid_mask) / valid_count.clamp(min=1) + self.offset[:, None, None]
        return output, valid_count.clamp(max=1)


class SparseConvBackbone(DepthBackbone):
    """Five sparsity-invariant convolutions with ReLUs, and a 1 × 1 output layer, on the encoding for `prefill`."""

    stride = 1
    feature_channels = 16
    needs_rgb = False
    decodes_depth = True

    def __init__(self, prefill: Prefill) -> None:
        super().__init__()
        widths = [get_encoding_channels(prefill).depth] + [self.feature_channels] * len(HIDDEN_KERNEL_SIZES)
        self.layers = nn.ModuleList()
        for (in_channels, out_channels), kernel_size in zip(pairwise(widths), HIDDEN_KERNEL_SIZES):
            self.layers.append(SparseConv(in_channels, out_channels, kernel_size))
        output_layer = SparseConv(self.feature_channels, 1, kernel_size=1)
        self.layers.append(output_layer)
        if prefill != Prefill.NONE:
            nn.init.zeros_(output_layer.weight)

    def forward(self, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete the depth of `inputs` from their `encoding`, which is read only at the measurements."""
        *hidden_layers, output_layer = self.layers
        with disable_autocast(inputs.sparse_depth):  # The features are depths.
            features = encoding.depth_features
            valid_mask = (inputs.sparse_depth > 0).float()
            for layer in hidden_layers:
                features, valid_mask = layer(features, valid_mask)
                features = features.relu()
            prediction, _ = output_layer(features, valid_mask)
        return DepthEstimate(torch.addcmul(encoding.prefill, encoding.scale, prediction), features)  # with no offset


def build_sparseconv(config: TrainingConfig) -> DepthCompletionModel:
    """Build `sparseconv` with the prefill, parts and head of `config`."""
    return DepthCompletionModel(SparseConvBackbone(config.prefill), config)
