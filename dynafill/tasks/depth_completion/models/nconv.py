"""`nconv`: normalized convolution (Eldesokey et al., 2018), which uses no image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import TrainingConfig
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import disable_autocast
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel

CHANNELS = 2
SCALE_COUNT = 4
SHARED_LAYER_COUNT = 2
SOFTPLUS_BETA = 10  # Softplus keeps the kernel non-negative.
MIN_CONFIDENCE = 1e-12

# The weights start as noise plus a Gaussian with a standard deviation of one pixel.
INITIAL_GAUSSIAN_HEIGHT = 0.4
INITIAL_WEIGHT_OFFSET = -0.3


class NormalizedConv(nn.Conv2d):
    """A mean that is weighted by confidence, and that passes the confidence on."""

    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
        squared_offsets = (torch.arange(kernel_size) - kernel_size // 2) ** 2
        gaussian = (-(squared_offsets + squared_offsets[:, None]) / 2).exp()
        self.weight.data += INITIAL_GAUSSIAN_HEIGHT * gaussian + INITIAL_WEIGHT_OFFSET
        nn.init.zeros_(self.bias)

    def forward(self, depth: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Convolve `depth` weighted by `confidence` (both [B, C, H, W]), and return both for the output."""
        kernel = F.softplus(self.weight, beta=SOFTPLUS_BETA)
        sums = F.conv2d(torch.cat([depth * confidence, confidence]), kernel, padding=self.padding)
        depth_sum, confidence_sum = sums.chunk(2)
        output_depth = depth_sum / confidence_sum.clamp(min=MIN_CONFIDENCE) + self.bias[:, None, None]
        output_confidence = confidence_sum / kernel.sum((1, 2, 3))[:, None, None]
        return output_depth, output_confidence


class NormalizedConvBackbone(DepthBackbone):
    """Four scales that share their layers. Each coarser scale keeps the most confident depth of four pixels."""

    stride = 2 ** (SCALE_COUNT - 1)
    feature_channels = 2 * CHANNELS  # depths and confidences
    needs_rgb = False

    def __init__(self) -> None:
        super().__init__()
        self.first = NormalizedConv(1, CHANNELS, kernel_size=5)
        self.last = NormalizedConv(CHANNELS, 1, kernel_size=1)
        self.shared = nn.ModuleList(NormalizedConv(CHANNELS, CHANNELS, 5) for _ in range(SHARED_LAYER_COUNT))
        self.merges = nn.ModuleList(NormalizedConv(2 * CHANNELS, CHANNELS, 3) for _ in range(SCALE_COUNT - 1))

    def forward(self, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete the depth of `inputs` from the confidence in `encoding`, and estimate its own confidence."""
        with disable_autocast(inputs.sparse_depth):
            hidden_depth, hidden_confidence = self.first(inputs.sparse_depth, encoding.confidence)
            hidden_depth, hidden_confidence = self._process_scale(hidden_depth, hidden_confidence, level=0)
            depth, confidence = self.last(hidden_depth, hidden_confidence)
        return DepthEstimate(depth, torch.cat([hidden_depth, hidden_confidence], dim=1), confidence=confidence)

    def _process_scale(self, depth: Tensor, confidence: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Process `depth` and `confidence` [B, C, h, w] at scale `level`, and merge in all coarser scales."""
        for layer in self.shared:
            depth, confidence = layer(depth, confidence)
        if level == SCALE_COUNT - 1:
            return depth, confidence

        max_confidence, indices = F.max_pool2d(confidence, 2, return_indices=True)
        pooled_depth = depth.flatten(2).gather(2, indices.flatten(2)).view_as(max_confidence)
        pooled_confidence = max_confidence / 4  # One of four pixels is kept.
        coarse_depth, coarse_confidence = self._process_scale(pooled_depth, pooled_confidence, level + 1)
        merged_depth = torch.cat([depth, F.interpolate(coarse_depth, scale_factor=2)], dim=1)
        merged_confidence = torch.cat([confidence, F.interpolate(coarse_confidence, scale_factor=2)], dim=1)
        return self.merges[level](merged_depth, merged_confidence)


def build_nconv(config: TrainingConfig) -> DepthCompletionModel:
    """Build `nconv` with the prefill, parts and head of `config`."""
    return DepthCompletionModel(NormalizedConvBackbone(), config)
