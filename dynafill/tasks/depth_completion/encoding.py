"""How a network sees its inputs, and what its output means: absolute depth, or a residual of a dense prefill.

A network that regresses absolute depth from zero-filled measurements needs a long run just to reproduce them. With a
prefill (Depth-Net, DenseLiDAR), it starts as an interpolation, and learns only the correction.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.config.training import Prefill
from dynafill.nn.image_ops import dilate_image
from dynafill.nn.propagation.types import SparseDepthInput
from dynafill.nn.tensors import concatenate_channels, disable_autocast
from dynafill.tasks.depth_completion.baselines import find_nearest_valid_indices

TYPICAL_DEPTH = 1.0  # in a backbone's depth unit
BLUR_KERNEL = (1 / 6, 4 / 6, 1 / 6)
COARSE_LEVEL_WEIGHT = 0.25  # of each pyramid level relative to the next finer one
MIN_RELATIVE_DEVIATION = 0.01  # The local standard deviation is at least this fraction of the depth.
DEVIATIONS_PER_RESIDUAL_UNIT = 2

# These bring the features to about zero mean and unit variance.
MEASUREMENT_INDICATOR = 2
DIFFERENCE_SCALE = 2
LOG_DEVIATION_OFFSET = 2.5
DEVIATION_SCALE = 4
MAX_DEVIATION_FEATURE = 3
RGB_DIFFERENCE_SCALE = 6


class EncodingChannels(NamedTuple):
    """The channel counts of a `DepthEncoding`."""

    rgb: int
    depth: int


ABSOLUTE_CHANNELS = EncodingChannels(rgb=3, depth=1)
PREFILL_CHANNELS = EncodingChannels(rgb=6, depth=8)


class DepthEncoding(NamedTuple):
    """The input features of a network, and the mapping between its output and depth."""

    rgb_features: Tensor  # [B, EncodingChannels.rgb, H, W]
    depth_features: Tensor  # [B, EncodingChannels.depth, H, W], which do not use the image
    confidence: Tensor  # [B, 1, H, W]: the weight of each measurement; 0 where there is none
    prefill: Tensor  # [B, 1, H, W]; all 0 for absolute depth
    scale: Tensor  # [B, 1, H, W]: the depth per unit of a network's output
    output_offset: float  # is added to a network's output

    def decode_depth(self, prediction: Tensor) -> Tensor:
        """Return the depth that a network's `prediction` [B, 1, H, W] stands for."""
        return torch.addcmul(self.prefill, self.scale, prediction + self.output_offset)

    def encode_depth(self, depth: Tensor) -> Tensor:
        """Return `depth` [B, 1, H, W] as an input channel of a later network."""
        return (depth - self.prefill) / self.scale


def get_encoding_channels(prefill: Prefill) -> EncodingChannels:
    """Return the channel counts that `encode_inputs` gives with `prefill`."""
    return ABSOLUTE_CHANNELS if prefill == Prefill.NONE else PREFILL_CHANNELS


def encode_inputs(inputs: SparseDepthInput, confidence: Tensor, prefill: Prefill) -> DepthEncoding:
    """Encode `inputs`, whose measurements have the weights `confidence` [B, 1, H, W], relative to `prefill`.

    With a prefill, each frame needs a measurement. The residual's unit is the local standard deviation of the
    measurements, so the output is as precise on a flat surface as it is far-reaching at an edge.
    """
    sparse_depth = inputs.sparse_depth
    rgb_features = 2 * inputs.rgb - 1
    if prefill == Prefill.NONE:
        zeros = torch.zeros_like(sparse_depth)
        return DepthEncoding(rgb_features, confidence * sparse_depth, confidence, zeros, zeros + 1, TYPICAL_DEPTH)

    with disable_autocast(sparse_depth):
        values = torch.cat([sparse_depth, sparse_depth.square(), inputs.rgb], dim=1)
        mean, mean_square, mean_rgb = interpolate_smoothly(values, confidence).split([1, 1, 3], dim=1)
    variance = (mean_square - mean.square()).clamp(min=0)
    deviation = (variance + (MIN_RELATIVE_DEVIATION * mean).square()).sqrt()
    nearest = interpolate_nearest(sparse_depth)
    nearest_difference = DIFFERENCE_SCALE * (nearest - mean) / deviation
    local_extremes = dilate_image(dilate_image(torch.cat([nearest, -nearest], dim=1)))  # in a 5 × 5 window
    depth_features = [
        MEASUREMENT_INDICATOR * confidence,
        confidence * nearest_difference,
        nearest_difference,
        ((local_extremes.abs() - mean) / deviation).asinh(),
        mean.log(),
        (deviation / mean).log() + LOG_DEVIATION_OFFSET,
        (DEVIATION_SCALE * deviation).clamp(max=MAX_DEVIATION_FEATURE),
    ]
    return DepthEncoding(
        rgb_features=torch.cat([rgb_features, RGB_DIFFERENCE_SCALE * (inputs.rgb - mean_rgb)], dim=1),
        depth_features=torch.cat(depth_features, dim=1),
        confidence=confidence,
        prefill=nearest if prefill == Prefill.NEAREST else mean,
        scale=DEVIATIONS_PER_RESIDUAL_UNIT * deviation,
        output_offset=0,
    )


def interpolate_smoothly(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `values` [B, C, H, W] around each pixel, by `weights` [B, 1, H, W] and by proximity.

    This is normalized convolution with a kernel that has a narrow peak and long tails, so it suits any density.
    """
    sums = _sum_over_pyramid(concatenate_channels(weights, weights * values)).contiguous()
    return sums[:, 1:] / sums[:, :1]


def _sum_over_pyramid(image: Tensor) -> Tensor:
    """Return the weighted sum of all levels of the Gaussian pyramid of `image` [B, C, H, W], at its size."""
    _, channels, height, width = image.shape
    if height == width == 1:
        return image
    kernel = image.new_tensor(BLUR_KERNEL)
    blurred = F.conv2d(image, kernel.outer(kernel).expand(channels, 1, -1, -1), padding=1, groups=channels)
    coarse_sum = _sum_over_pyramid(F.avg_pool2d(blurred, 2, ceil_mode=True))
    return blurred.add(F.interpolate(coarse_sum, (height, width), mode="bilinear"), alpha=COARSE_LEVEL_WEIGHT)


def interpolate_nearest(sparse_depth: Tensor) -> Tensor:
    """Give each pixel of `sparse_depth` [B, 1, H, W] the depth of its nearest measurement."""
    valid_masks = (sparse_depth[:, 0] > 0).cpu().numpy()
    indices = torch.from_numpy(np.stack([find_nearest_valid_indices(valid_mask) for valid_mask in valid_masks]))
    return sparse_depth.flatten(1).gather(1, indices.to(sparse_depth.device).flatten(1)).view_as(sparse_depth)
