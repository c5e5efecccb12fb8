"""Moments: weighted sums of pixel values, with the channels in the first dimension.

Any linear mixture of moments still gives the mean, the standard deviation and the total weight of its pixels. Every
source of fill values is therefore stored, sampled and averaged as moments.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# The channels, which are weighted sums of: red, green, blue, their mean square, inverse depth, depth validity, and 1.
MOMENT_CHANNEL_COUNT = 7
INVERSE_DEPTH_CHANNEL = 4
DEPTH_CHANNELS = slice(4, 6)
WEIGHT_CHANNEL = 6

MIN_INVERSE_DEPTH = 1e-3  # 1/m, that of the sky
MAX_INVERSE_DEPTH = 10.0  # 1/m
MIN_WEIGHT = 1e-9  # Use it only as a lower bound: the ONNX exporter drops the addition of so small a constant.
WEIGHT_EPSILON = 1e-6  # A mean with much less weight than this counts as absent.
DEPTH_FRACTION_EPSILON = 1e-3  # for the division by the fraction of the weight that has depth
VARIANCE_EPSILON = 1e-4  # keeps the gradient of the square root finite

# The scales and offsets that bring the networks' inputs to about zero mean and unit variance.
RGB_SCALE = 4
RGB_OFFSET = 1.6
LOG_INVERSE_DEPTH_DIVISOR = 2
LOG_INVERSE_DEPTH_OFFSET = 1.5
DEPTH_DIFFERENCE_SCALE = 2
RGB_STD_SCALE = 6
LOG_WEIGHT_DIVISOR = 6

# The channels that `PixelStatistics.compute_relative_features` returns.
RELATIVE_FEATURE_COUNT = 7
RGB_DIFFERENCE_FEATURES = slice(0, 3)
DEPTH_DIFFERENCE_FEATURE = 3
LOG_WEIGHT_FEATURE = 5


def normalize_rgb(rgb: Tensor) -> Tensor:
    """Scale `rgb` from [0, 1] to a network input."""
    return RGB_SCALE * rgb - RGB_OFFSET


def normalize_log_inverse_depth(log_inverse_depth: Tensor) -> Tensor:
    """Scale `log_inverse_depth`, the logarithm of a value in 1/m, to a network input."""
    return log_inverse_depth / LOG_INVERSE_DEPTH_DIVISOR + LOG_INVERSE_DEPTH_OFFSET


def compute_depth_validity(inverse_depth: Tensor) -> Tensor:
    """Return 0 where `inverse_depth` is 0, rising continuously to 1 at the inverse depth of the sky."""
    return (inverse_depth / MIN_INVERSE_DEPTH).clamp(max=1)


class PixelStatistics(NamedTuple):
    """The statistics of weighted sets of pixels."""

    rgb: Tensor  # [3, ...] mean
    log_inverse_depth: Tensor  # [1, ...] logarithm of the mean
    rgb_std: Tensor  # [1, ...]
    weight: Tensor  # [1, ...] sum of the weights
    depth_fraction: Tensor  # [1, ...] fraction of `weight` that has a depth

    def compute_mean_features(self) -> tuple[Tensor, Tensor]:
        """Return the mean color [3, ...] and the mean depth [1, ...] as network inputs."""
        return normalize_rgb(self.rgb), normalize_log_inverse_depth(self.log_inverse_depth)

    def compute_relative_features(self, reference_rgb: Tensor, reference_log_inverse_depth: Tensor) -> Tensor:
        """Return network inputs [7, ...]: the differences from a reference, and the reliability of these statistics.

        `reference_rgb` [3, ...] and `reference_log_inverse_depth` [1, ...] broadcast against the statistics.
        """
        presence = self.weight / (self.weight + WEIGHT_EPSILON)
        rgb_difference = (self.rgb - reference_rgb) * (RGB_SCALE * presence)
        depth_difference = self.log_inverse_depth - reference_log_inverse_depth
        depth_difference = depth_difference * (DEPTH_DIFFERENCE_SCALE * presence * self.depth_fraction)
        rgb_std = RGB_STD_SCALE * self.rgb_std
        log_weight = (self.weight + WEIGHT_EPSILON).log() / LOG_WEIGHT_DIVISOR + 1
        return torch.cat([rgb_difference, depth_difference, rgb_std, log_weight, self.depth_fraction])


def compute_moments(rgb: Tensor, inverse_depth: Tensor, weight: Tensor) -> Tensor:
    """Return the moments [7, ...] of `rgb` [3, ...] and `inverse_depth` [1, ...] in 1/m, with `weight` [1, ...]."""
    red, green, blue = rgb.split(1)
    mean_square = (red * red + green * green + blue * blue) / 3
    channels = [rgb, mean_square, inverse_depth, compute_depth_validity(inverse_depth), torch.ones_like(inverse_depth)]
    return torch.cat(channels) * weight


def summarize_moments(moments: Tensor) -> PixelStatistics:
    """Return the statistics of `moments` [7, ...]."""
    weight = moments[WEIGHT_CHANNEL:].clamp(min=0)
    means = moments[:WEIGHT_CHANNEL] / weight.clamp(min=MIN_WEIGHT)
    rgb, mean_square, inverse_depth, depth_fraction = means.split([3, 1, 1, 1])
    variance = (mean_square - (rgb * rgb).mean(0, keepdim=True)).clamp(min=0)
    rgb_std = (variance + VARIANCE_EPSILON).sqrt()
    inverse_depth = inverse_depth / (depth_fraction + DEPTH_FRACTION_EPSILON)
    log_inverse_depth = inverse_depth.clamp(MIN_INVERSE_DEPTH, MAX_INVERSE_DEPTH).log()
    return PixelStatistics(rgb, log_inverse_depth, rgb_std, weight, depth_fraction)
