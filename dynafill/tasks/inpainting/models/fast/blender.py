"""The last stage of `fast`: a per-pixel MLP that blends candidate values, only at the pixels that change."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.nn.image_ops import find_pixel_indices, gather_pixels, sample_images
from dynafill.nn.layers import LEAKY_RELU_SLOPE, add_leaky_relu
from dynafill.nn.tensors import disable_autocast
from dynafill.tasks.inpainting.models.fast.boundary_sampling import (
    HORIZONTAL_DIRECTIONS,
    BoundarySamples,
    sample_boundary,
    widen_boundary_samples,
)
from dynafill.tasks.inpainting.models.fast.moments import (
    DEPTH_DIFFERENCE_FEATURE,
    DEPTH_DIFFERENCE_SCALE,
    LOG_WEIGHT_FEATURE,
    MIN_INVERSE_DEPTH,
    RELATIVE_FEATURE_COUNT,
    RGB_DIFFERENCE_FEATURES,
    RGB_SCALE,
    WEIGHT_CHANNEL,
    PixelStatistics,
    compute_depth_validity,
    summarize_moments,
)
from dynafill.tasks.inpainting.models.fast.preprocessing import CELL_SIZE_PX, PreparedFrame

# In order: the smooth fill, six boundary directions, the row interpolation, the background mean, the keyframes, and the
# latest result.
CANDIDATE_COUNT = 11
SMOOTH_FILL_CANDIDATE = 0
ROW_WEIGHT_EPSILON = 1e-3  # for normalizing the two ends of the row interpolation

# The pixels to process.
MIN_CHANGE_LOGIT = -2.5  # A pixel outside the hole with a lower logit is returned unchanged.
CHANGE_LOGIT_RAMP = 1.5  # The result's opacity rises from 0 to 1 over this range of logits.
PIXEL_BLOCK_SIZE = 512  # Their count is padded to a multiple of this, as oneDNN compiles a kernel for each new size.

# The MLP's input besides the candidates' features: smooth fill (4), differences from it in color (3) and depth,
# region, illumination weight, distances to the boundary (4), ray (2).
CONTEXT_FEATURE_COUNT = 16
LOG_DISTANCE_DIVISOR = 2
LOG_DISTANCE_OFFSET = 0.7
RAY_FEATURE_SCALE = 3

# How the MLP's output is applied.
LOW_WEIGHT_PENALTY = 3  # logits per unit of the log-weight feature, against candidates with almost no weight
LOW_WEIGHT_THRESHOLD = -0.2  # Candidates whose log-weight feature exceeds this get equal priors.
INPUT_LOGIT_BIAS = 2  # favors the pixel's input color
MASKED_INPUT_PENALTY = 30  # excludes that color in the mask
GAIN_SCALE = 0.3
OFFSET_SCALE = 0.1
DEPTH_CORRECTION_SCALE = 0.2
MIN_LOG_INVERSE_DEPTH = math.log(MIN_INVERSE_DEPTH)
MAX_LOG_INVERSE_DEPTH = 3.0  # a depth of 5 cm


class PixelSelection(NamedTuple):
    """The n pixels to process."""

    indices: Tensor  # [n] row-major
    rows: Tensor  # [n]
    columns: Tensor  # [n]

    def gather_values(self, image: Tensor) -> Tensor:
        """Return `image` [C, H, W] at these pixels, as [C, n]."""
        return gather_pixels(image, self.indices)

    def interpolate_cells(self, cells: Tensor) -> Tensor:
        """Return `cells` [C, H / 4, W / 4] interpolated bilinearly at these pixels, as [C, n]."""
        x = (self.columns + 0.5) / CELL_SIZE_PX - 0.5
        y = (self.rows + 0.5) / CELL_SIZE_PX - 0.5
        return sample_images(cells[None], x[None, None], y[None, None], padding="border")[0, :, 0]


class BlendInputs(NamedTuple):
    """The values at n pixels that do not depend on the MLP."""

    rgb: Tensor  # [3, n] of the input frame
    mask: Tensor  # [1, n] float
    smooth_fill: PixelStatistics  # [channels, n]
    candidate_features: Tensor  # [7, 11, n] relative to `smooth_fill`
    mlp_features: Tensor  # [93, n]


class BlendParameters(NamedTuple):
    """The MLP's output at n pixels."""

    rgb_logits: Tensor  # [11, n]
    input_logit: Tensor  # [1, n] for keeping the input color
    depth_logits: Tensor  # [11, n]
    rgb_gain: Tensor  # [3, n]
    rgb_offset: Tensor  # [3, n]
    log_inverse_depth_offset: Tensor  # [1, n]


BLEND_PARAMETER_CHANNELS = (CANDIDATE_COUNT, 1, CANDIDATE_COUNT, 3, 3, 1)  # of the fields above


class CandidateBlender(nn.Module):
    """Weights the candidates for each pixel's color and depth, and corrects their blend.

    `scene_channels` is the width of the U-Net's features, and `hidden_widths` are those of the MLP's hidden layers.
    With `has_wide_samples`, only the row interpolation continues a single row or column far into the hole.
    """

    def __init__(self, scene_channels: int, hidden_widths: tuple[int, ...], has_wide_samples: bool) -> None:
        super().__init__()
        self.has_wide_samples = has_wide_samples
        feature_count = RELATIVE_FEATURE_COUNT * CANDIDATE_COUNT + CONTEXT_FEATURE_COUNT
        self.scene_projection = nn.Linear(scene_channels, hidden_widths[0])
        self.pixel_projection = nn.Linear(feature_count, hidden_widths[0])
        output_layer = nn.Linear(hidden_widths[-1], sum(BLEND_PARAMETER_CHANNELS))
        nn.init.zeros_(output_layer.weight)  # Training starts from the uncorrected candidates.
        hidden_layers = [add_leaky_relu(nn.Linear(inputs, outputs)) for inputs, outputs in pairwise(hidden_widths)]
        self.mlp = nn.Sequential(nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True), *hidden_layers, output_layer)

    def forward(self, frame: PreparedFrame, scene_features: Tensor, change_logit: Tensor) -> tuple[Tensor, Tensor]:
        """Return the colors [3, H, W] of `frame`, and a depth [1, H, W] in meters that is valid only in its mask.

        `scene_features` [C, H / 4, W / 4] and `change_logit` [1, H, W] are the U-Net's outputs.
        """
        change_opacity = ((change_logit - MIN_CHANGE_LOGIT) / CHANGE_LOGIT_RAMP).clamp(0, 1)
        opacity = torch.maximum(change_opacity, frame.hole.float())  # [1, H, W]
        indices = find_pixel_indices(opacity > 0)
        pixels = _pad_pixel_selection(indices, image_width=opacity.shape[-1])

        with disable_autocast(opacity):
            inputs = _compute_blend_inputs(frame, pixels, change_logit.detach(), self.has_wide_samples)
            pixel_scene_features = pixels.interpolate_cells(scene_features)  # [C, n]
        hidden = self.pixel_projection(inputs.mlp_features.T) + self.scene_projection(pixel_scene_features.T)
        mlp_output = self.mlp(hidden).T.contiguous().float()  # [30, n]
        parameters = BlendParameters(*mlp_output.split(BLEND_PARAMETER_CHANNELS))

        prior_logits = LOW_WEIGHT_PENALTY * inputs.candidate_features[LOG_WEIGHT_FEATURE].clamp(
            max=LOW_WEIGHT_THRESHOLD
        )
        rgb = torch.lerp(inputs.rgb, _blend_rgb(inputs, parameters, prior_logits), pixels.gather_values(opacity))
        depth_m = _blend_depth(inputs, parameters, prior_logits)
        return _scatter_pixels(frame.rgb, indices, rgb), _scatter_pixels(torch.ones_like(opacity), indices, depth_m)


def _pad_pixel_selection(indices: Tensor, image_width: int) -> PixelSelection:
    """Pad the row-major `indices` with the first pixel to a multiple of `PIXEL_BLOCK_SIZE`."""
    padded_indices = F.pad(indices, (0, -indices.shape[0] % PIXEL_BLOCK_SIZE))
    return PixelSelection(padded_indices, padded_indices // image_width, padded_indices % image_width)


def _compute_blend_inputs(
    frame: PreparedFrame, pixels: PixelSelection, change_logit: Tensor, has_wide_samples: bool
) -> BlendInputs:
    rgb = pixels.gather_values(frame.rgb)
    inverse_depth = pixels.gather_values(frame.inverse_depth)
    mask = pixels.gather_values(frame.mask).float()

    illumination_weight = (-change_logit).sigmoid().square()  # [1, H, W], near 0 in shadows and reflections
    moments = frame.moments * illumination_weight
    boundary = sample_boundary(moments, frame.hole[0], frame.K, pixels.rows, pixels.columns)
    row_moments = _interpolate_row(boundary)
    if has_wide_samples:
        boundary = boundary._replace(moments=widen_boundary_samples(boundary, moments, pixels.rows, pixels.columns))
    spatial_moments = torch.cat([boundary.moments, row_moments], dim=1)  # [7, 7, n]
    candidates = _collect_candidates(frame, pixels, spatial_moments, inverse_depth[0])  # [channels, 11, n]
    smooth_fill = PixelStatistics._make(statistic[:, SMOOTH_FILL_CANDIDATE] for statistic in candidates)
    candidate_features = candidates.compute_relative_features(
        smooth_fill.rgb[:, None], smooth_fill.log_inverse_depth[:, None]
    )

    depth_difference = inverse_depth.clamp(min=MIN_INVERSE_DEPTH).log() - smooth_fill.log_inverse_depth
    region = mask + pixels.gather_values(frame.hole) - 1  # 1 in the mask, 0 in the rest of the hole, -1 outside
    principal_point = frame.K[:2, 2:]
    focal_length = frame.K[0, 0]
    mlp_features = [
        candidate_features.flatten(0, 1),
        *smooth_fill.compute_mean_features(),
        RGB_SCALE * (rgb - smooth_fill.rgb),
        depth_difference * compute_depth_validity(inverse_depth),
        region,
        pixels.gather_values(illumination_weight),
        boundary.distances_px.log() / LOG_DISTANCE_DIVISOR - LOG_DISTANCE_OFFSET,
        RAY_FEATURE_SCALE * (torch.stack([pixels.columns, pixels.rows]) - principal_point) / focal_length,
    ]
    return BlendInputs(rgb, mask, smooth_fill, candidate_features, torch.cat(mlp_features))


def _collect_candidates(
    frame: PreparedFrame, pixels: PixelSelection, spatial_moments: Tensor, inverse_depth: Tensor
) -> PixelStatistics:
    """Return the statistics [channels, 11, n] of the candidates for `pixels`, which lie at `inverse_depth` [n]."""
    candidate_moments = [
        pixels.interpolate_cells(frame.smooth_moments)[:, None],
        spatial_moments,
        pixels.gather_values(frame.memory.background_mean)[:, None],
        frame.memory.sample_keyframes(frame.K, pixels.rows, pixels.columns, inverse_depth, "bicubic"),
    ]
    return summarize_moments(torch.cat(candidate_moments, dim=1))


def _interpolate_row(boundary: BoundarySamples) -> Tensor:
    """Interpolate linearly between the left and the right samples of `boundary`: moments [7, 1, n]."""
    end_moments = boundary.moments[:, HORIZONTAL_DIRECTIONS]  # [7, 2, n]
    distances_px = boundary.distances_px[HORIZONTAL_DIRECTIONS]  # [2, n]
    normalized_moments = end_moments / (end_moments[WEIGHT_CHANNEL:] + ROW_WEIGHT_EPSILON)
    weighted_moments = normalized_moments * distances_px.flip(0) / distances_px.sum(0)
    return weighted_moments.sum(1, keepdim=True)


def _blend_rgb(inputs: BlendInputs, parameters: BlendParameters, prior_logits: Tensor) -> Tensor:
    """Return the corrected blend [3, n] of the candidates' colors and the input color."""
    candidate_logits = parameters.rgb_logits + prior_logits
    input_logit = parameters.input_logit + INPUT_LOGIT_BIAS - MASKED_INPUT_PENALTY * inputs.mask
    weights = torch.cat([candidate_logits, input_logit]).softmax(0)  # [12, n]
    candidate_differences = inputs.candidate_features[RGB_DIFFERENCE_FEATURES]  # [3, 11, n]
    candidate_term = (weights[:CANDIDATE_COUNT] * candidate_differences).sum(1) / RGB_SCALE
    input_term = weights[CANDIDATE_COUNT] * (inputs.rgb - inputs.smooth_fill.rgb)
    rgb = inputs.smooth_fill.rgb + candidate_term + input_term
    # The correction has a gain because a shadow multiplies the color of its surface.
    return rgb * (1 + GAIN_SCALE * parameters.rgb_gain) + OFFSET_SCALE * parameters.rgb_offset


def _blend_depth(inputs: BlendInputs, parameters: BlendParameters, prior_logits: Tensor) -> Tensor:
    """Return the corrected blend [1, n] of the candidates' depths, in meters."""
    weights = (parameters.depth_logits + prior_logits).softmax(0)  # [11, n]
    candidate_term = (weights * inputs.candidate_features[DEPTH_DIFFERENCE_FEATURE]).sum(0) / DEPTH_DIFFERENCE_SCALE
    correction = DEPTH_CORRECTION_SCALE * parameters.log_inverse_depth_offset
    log_inverse_depth = inputs.smooth_fill.log_inverse_depth + candidate_term + correction
    return (-log_inverse_depth.clamp(MIN_LOG_INVERSE_DEPTH, MAX_LOG_INVERSE_DEPTH)).exp()


def _scatter_pixels(image: Tensor, indices: Tensor, padded_values: Tensor) -> Tensor:
    """Return `image` [C, H, W] with the first columns of `padded_values` [C, n] at the row-major `indices`."""
    values = padded_values.narrow(1, 0, indices.shape[0])
    return image.flatten(1).scatter(1, indices.expand(len(image), -1), values).view_as(image)
