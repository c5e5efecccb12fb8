"""`anchors`: depth completion for any sensor, small enough to train and run on a CPU.

Each pixel selects 13 measurements around it, its anchors. A U-Net weights those that lie on the pixel's surface, and
a plane through them gives the depth. Distances are relative to the spacing of the measurements, and depths are ratios,
so neither the density nor the unit matters.

Images are flattened to [B, C, N] for N pixels. A is the number of anchors, and E the size of the embedding.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import TrainingConfig
from dynafill.nn.layers import LEAKY_RELU_SLOPE, UNet, build_leaky_conv
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels, disable_autocast
from dynafill.tasks.depth_completion.baselines import find_nearest_valid_indices
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel

WIDTHS = (32, 48, 64, 96, 128)
INPUT_CHANNELS = 14
CHUNK_PIXEL_COUNT = 16_384  # The anchors of this many pixels fit in a CPU's cache.
MIN_DEPTH = 1e-6  # Keeps the logarithm of a missing depth finite.

# The network's output channels. An anchor contributes the embedding and the confidence at its own pixel.
EMBEDDING_CHANNELS = 4
CONFIDENCE_CHANNELS = 1
COEFFICIENT_CHANNELS = 7  # the fields of `BlendCoefficients`

# The anchors are the measurements nearest to the pixel and to two hexagons of query points around it.
RING_SIZE = 6
INNER_RING = slice(1, 1 + RING_SIZE)
INNER_RING_RADIUS = 1.3  # in search radii
OUTER_RING_RADIUS = 3.0

# A pixel's search radius is hypot(distance to its nearest measurement, SPACING_FACTOR * spacing + MIN_RADIUS_PX).
SPACING_FACTOR = 1.5
MIN_RADIUS_PX = 0.8
SPACING_SAMPLE_COUNT = 4096  # The spacing is estimated from at most this many pixels.

# These bring the network's inputs to about zero mean and unit variance.
RGB_SCALE = 4
RGB_DIFFERENCE_SCALE = 6
LOG_RATIO_SCALE = 10
LOG_RADIUS_OFFSET = 1.5
MEASUREMENT_INDICATOR = 2

# The gains of the network's outputs. The included weights depend on them.
OUTPUT_GAIN = 2
COLOR_PENALTY_GAIN = 5
CORRECTION_GAIN = 0.2
STIFFNESS_RANGE = (-2, 4)
LOG_RIDGE_OFFSET = 3

# These are added to the range of the anchors' log depths, which is 0 on a fronto-parallel surface.
RANK_RANGE_MARGIN = 0.05
CORRECTION_RANGE_MARGIN = 0.02

MIN_DETERMINANT = 1e-7
MAX_EXTRAPOLATION = 2  # The plane's inverse depth stays within this factor of the anchors' mean.


def _build_ring_offsets(radius: float, phase: float) -> list[tuple[float, float]]:
    """Return the corners (x, y) of a hexagon with `radius`, rotated by `phase` sixths of a turn."""
    angles_rad = [(index + phase) * 2 * math.pi / RING_SIZE for index in range(RING_SIZE)]
    return [(radius * math.sin(angle), radius * math.cos(angle)) for angle in angles_rad]


QUERY_OFFSETS = [(0.0, 0.0), *_build_ring_offsets(INNER_RING_RADIUS, 0), *_build_ring_offsets(OUTER_RING_RADIUS, 0.5)]


class PixelContext(NamedTuple):
    """What is known about each of N pixels before the network runs."""

    position: Tensor  # [B, 2, N]: column and row
    rgb: Tensor  # [B, 3, N]
    log_depth: Tensor  # [B, 1, N] of the nearest measurement
    search_radius: Tensor  # [B, 1, N] in pixels
    query_indices: Tensor  # [B, A, N]: flat indices of the query points
    min_log_ratio: Tensor  # [B, 1, N]: the smallest log depth of an anchor, minus `log_depth`
    max_log_ratio: Tensor  # [B, 1, N]: the largest

    def split_into_chunks(self) -> list["PixelContext"]:
        """Split the N pixels into chunks of `CHUNK_PIXEL_COUNT`."""
        chunks_by_field = [tensor.split(CHUNK_PIXEL_COUNT, dim=2) for tensor in self]
        return [PixelContext(*fields) for fields in zip(*chunks_by_field)]


class BlendCoefficients(NamedTuple):
    """The network's choice of how each pixel blends its anchors, [B, 1, N] each."""

    distance_penalty: Tensor
    color_penalty: Tensor
    linear_rank: Tensor  # favors the near or the far anchors
    quadratic_rank: Tensor  # favors the extreme or the middle anchors
    stiffness: Tensor  # regularizes the plane's slope
    planarity: Tensor  # favors the plane over the weighted mean
    correction: Tensor  # of the log depth


class AnchorsBackbone(DepthBackbone):
    """Predicts how each pixel blends its anchors, with a U-Net at half the resolution."""

    stride = 2
    feature_channels = EMBEDDING_CHANNELS + CONFIDENCE_CHANNELS + COEFFICIENT_CHANNELS
    needs_rgb = False
    is_sensor_independent = True

    def __init__(self) -> None:
        super().__init__()
        width = WIDTHS[0]
        output_layer = nn.Conv2d(width, self.stride**2 * self.feature_channels, 1)
        self.first = nn.Conv2d(INPUT_CHANNELS, width, self.stride, stride=self.stride)
        self.body = nn.Sequential(
            nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True), build_leaky_conv(width, width), UNet(*WIDTHS), output_layer
        )
        nn.init.normal_(output_layer.weight, std=0.01)  # Equal embeddings would have no gradient.
        nn.init.zeros_(output_layer.get_parameter("bias"))

    def forward(self, inputs: SparseDepthInput, _encoding: DepthEncoding) -> DepthEstimate:
        """Complete `inputs`, which needs at least one measurement in each frame."""
        sparse_depth = inputs.sparse_depth
        with disable_autocast(sparse_depth):
            nearest_indices = _find_nearest_measurements(sparse_depth)  # [B, N]
            measurements, context, input_features = _prepare_pixels(inputs, nearest_indices)

        input_image = concatenate_channels(input_features.unflatten(2, sparse_depth.shape[-2:]))
        features = F.pixel_shuffle(self.body(self.first(input_image)), self.stride)

        with disable_autocast(sparse_depth):
            outputs = features.float().contiguous().flatten(2)  # [B, 12, N]
            if inputs.descriptors.numel():  # They extend the embedding.
                outputs = torch.cat([inputs.descriptors.flatten(2), outputs], dim=1)
            descriptors = _gather_batched(outputs[:, :-COEFFICIENT_CHANNELS], nearest_indices)
            chunks = zip(context.split_into_chunks(), outputs.split(CHUNK_PIXEL_COUNT, dim=2))
            depths = [_blend_anchors(measurements, descriptors, *chunk) for chunk in chunks]
        return DepthEstimate(torch.cat(depths, dim=2).view_as(sparse_depth), features)


def build_anchors(config: TrainingConfig) -> DepthCompletionModel:
    """Build `anchors` with the head of `config`."""
    return DepthCompletionModel(AnchorsBackbone(), config)


def _gather_batched(image: Tensor, indices: Tensor) -> Tensor:
    """Return the values [B, C, ...] of `image` [B, C, N] at the flat `indices` [B, ...]."""
    flat_indices = indices.flatten(1)[:, None].expand(-1, image.shape[1], -1)
    return image.gather(2, flat_indices).unflatten(2, indices.shape[1:])


def _split_measurements(measurements: Tensor) -> tuple[Tensor, ...]:
    """Split `measurements` [B, 6, ...] into position, log depth and RGB."""
    return measurements.split([2, 1, 3], dim=1)


def _find_nearest_measurements(sparse_depth: Tensor) -> Tensor:
    """Return the flat index [B, N] of the measurement in `sparse_depth` [B, 1, H, W] nearest to each pixel."""
    valid_masks = (sparse_depth[:, 0] > 0).cpu().numpy()
    indices = np.stack([find_nearest_valid_indices(valid_mask) for valid_mask in valid_masks])
    return torch.from_numpy(indices).to(sparse_depth.device).flatten(1)


def _prepare_pixels(inputs: SparseDepthInput, nearest_indices: Tensor) -> tuple[Tensor, PixelContext, Tensor]:
    """Return each pixel's nearest measurement [B, 6, N], its context, and the network's input [B, 14, N]."""
    batch_size, _, height, width = inputs.sparse_depth.shape
    rows = torch.arange(height, device=nearest_indices.device).float()
    columns = torch.arange(width, device=nearest_indices.device).float()
    position = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1).expand(batch_size, -1, -1)
    rgb = inputs.rgb.flatten(2)
    sparse_log_depth = inputs.sparse_depth.flatten(2).clamp(min=MIN_DEPTH).log()
    measurements = _gather_batched(torch.cat([position, sparse_log_depth, rgb], dim=1), nearest_indices)
    nearest_position, log_depth, nearest_rgb = _split_measurements(measurements)

    offset = nearest_position - position  # [B, 2, N]
    distance = offset.square().sum(1, keepdim=True).sqrt()
    search_radius = torch.hypot(distance, SPACING_FACTOR * _estimate_spacing(distance) + MIN_RADIUS_PX)
    query_indices = _compute_query_indices(position, search_radius, height, width)
    log_ratios = _gather_batched(log_depth, query_indices).squeeze(1) - log_depth  # [B, A, N]
    min_log_ratio = log_ratios.amin(1, keepdim=True)
    max_log_ratio = log_ratios.amax(1, keepdim=True)
    inner_log_ratio = log_ratios[:, INNER_RING].mean(1, keepdim=True)

    input_features = [
        RGB_SCALE * (rgb - rgb.mean(2, keepdim=True)),
        RGB_DIFFERENCE_SCALE * (rgb - nearest_rgb),
        log_depth - log_depth.mean(2, keepdim=True),
        _compress_log_ratio(min_log_ratio),
        _compress_log_ratio(max_log_ratio),
        _compress_log_ratio(inner_log_ratio),
        offset / search_radius,
        search_radius.log() - LOG_RADIUS_OFFSET,
        MEASUREMENT_INDICATOR * (distance == 0),
    ]
    context = PixelContext(position, rgb, log_depth, search_radius, query_indices, min_log_ratio, max_log_ratio)
    return measurements, context, torch.cat(input_features, dim=1)


def _compress_log_ratio(log_ratio: Tensor) -> Tensor:
    return torch.asinh(LOG_RATIO_SCALE * log_ratio) / 2


def _estimate_spacing(distance: Tensor) -> Tensor:
    """Return the lower quartile [B, 1, 1] of `distance` [B, 1, N], which a sky without measurements does not raise."""
    step = 1 + distance.shape[-1] // SPACING_SAMPLE_COUNT * 2
    samples = distance[..., ::step]
    return samples.kthvalue(1 + samples.shape[-1] // 4, keepdim=True).values


def _compute_query_indices(position: Tensor, search_radius: Tensor, height: int, width: int) -> Tensor:
    """Return the flat indices [B, A, N] of `position` [B, 2, N] plus `QUERY_OFFSETS` times `search_radius`."""
    offset_x, offset_y = position.new_tensor(QUERY_OFFSETS).split(1, dim=1)  # [A, 1] each
    column, row = position.split(1, dim=1)
    x = column.addcmul(search_radius, offset_x).round_().clamp_(0, width - 1)
    y = row.addcmul(search_radius, offset_y).round_().clamp_(0, height - 1)
    return x.add_(y, alpha=width).long()


def _blend_anchors(measurements: Tensor, descriptors: Tensor, context: PixelContext, outputs: Tensor) -> Tensor:
    """Return the depth [B, 1, n] of the n pixels in `context`, from the network's `outputs` [B, E + 8, n].

    `measurements` [B, 6, N] and `descriptors` [B, E + 1, N] describe the measurement nearest to each pixel.
    """
    anchor_position, anchor_log_depth, anchor_rgb = _split_measurements(
        _gather_batched(measurements, context.query_indices)
    )
    x, y = ((anchor_position - context.position[:, :, None]) / context.search_radius[:, :, None]).unbind(1)  # [B, A, n]
    log_ratio = anchor_log_depth.squeeze(1) - context.log_depth
    color_distance = (anchor_rgb - context.rgb[:, :, None]).abs().sum(1)
    log_range = context.max_log_ratio - context.min_log_ratio  # [B, 1, n]
    # The rank runs from -1 for the nearest anchor to 1 for the farthest.
    rank = (2 * log_ratio - context.min_log_ratio - context.max_log_ratio) / (log_range + RANK_RANGE_MARGIN)

    descriptor_channels = [descriptors.shape[1] - CONFIDENCE_CHANNELS, CONFIDENCE_CHANNELS]
    embedding, _, coefficient_maps = outputs.split([*descriptor_channels, COEFFICIENT_CHANNELS], dim=1)
    anchor_descriptors = _gather_batched(descriptors, context.query_indices)  # [B, E + 1, A, n]
    anchor_embedding, anchor_confidence = anchor_descriptors.split(descriptor_channels, dim=1)
    coefficients = BlendCoefficients(*coefficient_maps.split(1, dim=1))

    logits = OUTPUT_GAIN * anchor_confidence.squeeze(1)  # [B, A, n]
    logits = logits - OUTPUT_GAIN * (anchor_embedding - embedding[:, :, None]).square().sum(1)
    logits = logits - OUTPUT_GAIN * F.softplus(coefficients.distance_penalty) * torch.hypot(x, y)
    logits = logits - COLOR_PENALTY_GAIN * F.softplus(coefficients.color_penalty) * color_distance
    logits = logits + OUTPUT_GAIN * (coefficients.linear_rank + coefficients.quadratic_rank * rank) * rank
    weights = logits.softmax(1)

    # Inverse depth is linear on a plane, so a fit is exact there. At an edge, the mean has the lower squared error.
    inverse_ratio = (-log_ratio).exp()
    ridge = (OUTPUT_GAIN * coefficients.stiffness.clamp(*STIFFNESS_RANGE) - LOG_RIDGE_OFFSET).exp()
    plane_value, mean_value = _fit_plane(x, y, inverse_ratio, weights, ridge)
    mean_ratio = _compute_weighted_mean(1 / inverse_ratio, weights)
    plane_ratio = 1 / plane_value.clamp(mean_value / MAX_EXTRAPOLATION, MAX_EXTRAPOLATION * mean_value)
    ratio = torch.lerp(mean_ratio, plane_ratio, (OUTPUT_GAIN * coefficients.planarity).sigmoid())

    log_correction = CORRECTION_GAIN * (log_range + CORRECTION_RANGE_MARGIN) * coefficients.correction.tanh()
    return ratio * (context.log_depth + log_correction).exp()


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (weights * values).sum(1, keepdim=True)


def _fit_plane(x: Tensor, y: Tensor, values: Tensor, weights: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a plane to `values` at (`x`, `y`) by least squares with `weights` ([B, A, n] each).

    `ridge` [B, 1, n] penalizes the slope. Returns the plane's value at (0, 0) and the mean of `values`, [B, 1, n] each.
    """
    mean_x = _compute_weighted_mean(x, weights)
    mean_y = _compute_weighted_mean(y, weights)
    mean_value = _compute_weighted_mean(values, weights)
    variance_x = _compute_weighted_mean(x * x, weights) - mean_x * mean_x + ridge
    covariance_xy = _compute_weighted_mean(x * y, weights) - mean_x * mean_y
    variance_y = _compute_weighted_mean(y * y, weights) - mean_y * mean_y + ridge
    covariance_xv = _compute_weighted_mean(x * values, weights) - mean_x * mean_value
    covariance_yv = _compute_weighted_mean(y * values, weights) - mean_y * mean_value

    # Cramer's rule gives each slope times the determinant.
    x_term = mean_x * (variance_y * covariance_xv - covariance_xy * covariance_yv)
    y_term = mean_y * (variance_x * covariance_yv - covariance_xy * covariance_xv)
    determinant = (variance_x * variance_y - covariance_xy * covariance_xy).clamp(min=MIN_DETERMINANT)
    return mean_value - (x_term + y_term) / determinant, mean_value
