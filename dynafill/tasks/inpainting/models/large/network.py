"""The network of `large`.

A step aligns the keyframes with the current view (`memory.py`), fuses them into candidate colors (`fusion.py`), and
blends and corrects those with a U-Net (`layers.py`). It has static shapes and no loop over the batch. The colors inside
the hole are never read, so the appearance of the removed objects does not matter.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dynafill.config.training import TrainingConfig
from dynafill.nn.frame import FrameBatch
from dynafill.nn.image_ops import MIN_WEIGHT
from dynafill.nn.projection import compute_pixel_rays
from dynafill.nn.tensors import concatenate_channels, disable_autocast
from dynafill.tasks.inpainting.models.base import InpaintingModel, composite_hole, compute_hole
from dynafill.tasks.inpainting.models.large.fusion import (
    CANDIDATE_COUNT,
    Candidates,
    ReferenceFusion,
    encode_logarithmically,
)
from dynafill.tasks.inpainting.models.large.layers import AttentionUNet, DetailDecoder
from dynafill.tasks.inpainting.models.large.memory import (
    MIN_INVERSE_DEPTH,
    AlignedMemory,
    InverseDepths,
    LargeState,
    add_keyframe,
    align_memory,
)
from dynafill.tasks.inpainting.models.large.resampling import smooth_with_pyramid

INPUT_CHANNEL_COUNT = 48
OUTPUT_CHANNEL_COUNTS = (5, 3, 3, 1, 1, 1)  # of the fields of `_UNetOutput`
DETAIL_CHANNEL_COUNTS = (3, 1)  # RGB, and a brightness that is added to all three

# These bring the inputs to about unit range.
MEAN_COLOR = 0.4
COLOR_GAIN = 4
DIFFERENCE_GAIN = 6
LOG_WEIGHT_RANGE = 6

# These scale the outputs, which are 0 before training.
KNOWN_PIXEL_LOGIT = 3  # favors the input's own color outside the hole
COLOR_OFFSET_SCALE = 0.05
COLOR_GAIN_SCALE = 0.15
LOG_DEPTH_OFFSET_SCALE = 0.15
DETAIL_SCALE = 0.04
CHANGE_LOGIT_OFFSET = 3

UNCHANGED_LOGIT = -2.5  # A pixel outside the hole with a lower change logit is returned unchanged.
CHANGE_RAMP_WIDTH = 1.5  # in logits, from an unchanged pixel to a replaced one
LOG_DEPTH_RANGE = (-3.0, 6.9078)  # 5 cm to 1 km

# The observation of a keyframe's pixel is 1 if it is the input's, and lower for these:
COPIED_OBSERVATION = 0.45  # a pixel of the hole that was copied from an observation
CHANGED_OBSERVATION = 0.5  # a shadow or a reflection that was removed


class LargeOutput(NamedTuple):
    """The output of `LargeModel`. The colors are not clamped."""

    rgb: Tensor  # [B, 3, H, W]: `mean_rgb` with texture in the hole. Its gradient is that of the texture.
    depth_m: Tensor  # [B, 1, H, W]
    mean_rgb: Tensor  # [B, 3, H, W]: the estimate with the lowest squared error, which the memory stores
    change_logit: Tensor  # [B, 1, H, W] of the probability that a pixel is in a shadow or a reflection


class _UNetOutput(NamedTuple):
    blend_logits: Tensor  # of the base color, the candidates and the running mean
    color_offset: Tensor
    color_gain: Tensor
    change: Tensor
    depth_blend_logit: Tensor  # of the warped depth against the smooth one
    log_depth_offset: Tensor


class _Colors(NamedTuple):
    smooth: Tensor  # [B, 3, H, W], interpolated from the pixels outside the hole
    base: Tensor  # [B, 3, H, W]: the input, with `smooth` in the hole
    differences: Tensor  # [B, 4, 3, H, W] of the candidates and the running mean from `base`


class LargeModel(InpaintingModel):
    """`large`, with `config.width` channels in its first layer."""

    stride = 16
    needs_depth = False
    max_texture_magnification = 2.5  # Beyond this, its texture becomes blotches.
    onnx_state_names = LargeState._fields

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__()
        self.fusion = ReferenceFusion()
        self.unet = AttentionUNet(INPUT_CHANNEL_COUNT, sum(OUTPUT_CHANNEL_COUNTS), config.width)
        self.detail_decoder = DetailDecoder(sum(DETAIL_CHANNEL_COUNTS), config.width)

    def create_empty_state(self, frame: FrameBatch) -> LargeState:
        """Return a memory without keyframes for `frame`."""
        return LargeState.create_empty(frame.rgb)

    def predict_preview(self, frame: FrameBatch) -> Tensor:
        """Return the colors [B, 3, H, W] of `frame` with a smooth fill in the hole."""
        hole = compute_hole(frame.mask)
        return composite_hole(_smooth_known_colors(frame.rgb, hole), frame.rgb, hole)

    def get_smooth_rgb(self, output: LargeOutput) -> Tensor:
        """Return the colors [B, 3, H, W] of `output` before the detail decoder."""
        return output.mean_rgb

    def forward(self, frame: FrameBatch, state: LargeState) -> tuple[LargeOutput, LargeState]:
        """Inpaint `frame` with the memory `state`, and return the output and the updated memory."""
        hole = compute_hole(frame.mask)
        is_known = (~hole).float()
        with disable_autocast(frame.rgb):
            memory = align_memory(state, frame)
        candidates = self.fusion(memory.references, frame.rgb, is_known)
        colors = _collect_colors(frame.rgb, hole, candidates, memory.state.running_sums)
        channels, features = self.unet(_build_inputs(frame, hole, memory, candidates, colors))
        output = _UNetOutput(*channels.split(OUTPUT_CHANNEL_COUNTS, dim=1))

        base_logit, other_logits = output.blend_logits.split([1, CANDIDATE_COUNT + 1], dim=1)
        blend_logits = torch.cat([base_logit + KNOWN_PIXEL_LOGIT * is_known, other_logits], dim=1)
        weights = blend_logits.softmax(1)[:, 1:, None]  # [B, 4, 1, H, W]
        fill = colors.base + (weights * colors.differences).sum(1)
        fill = fill * (1 + COLOR_GAIN_SCALE * output.color_gain) + COLOR_OFFSET_SCALE * output.color_offset
        change_logit = output.change - CHANGE_LOGIT_OFFSET
        change_fraction = ((change_logit - UNCHANGED_LOGIT) / CHANGE_RAMP_WIDTH).clamp(0, 1)
        mean_rgb = composite_hole(fill, torch.lerp(frame.rgb, fill, change_fraction), hole)
        depth_m = _decode_depth(output, memory.inverse_depths)
        color_detail, brightness_detail = self.detail_decoder(features).split(DETAIL_CHANNEL_COUNTS, dim=1)
        rgb = mean_rgb.detach() + DETAIL_SCALE * (color_detail + brightness_detail) * hole

        with torch.no_grad():
            observation = _compute_observation(candidates, weights[:, :CANDIDATE_COUNT], change_logit, hole)
            measured = memory.inverse_depths.measured
            has_depth = measured.amax((2, 3), keepdim=True) > 0
            inverse_depth = (frame.mask / depth_m + measured) * has_depth
            next_state = add_keyframe(memory.state, mean_rgb.clamp(0, 1), inverse_depth, observation)
        return LargeOutput(rgb, composite_hole(depth_m, frame.depth_m, frame.mask), mean_rgb, change_logit), next_state


def _smooth_known_colors(rgb: Tensor, hole: Tensor) -> Tensor:
    is_known = (~hole).float()
    return smooth_with_pyramid(rgb * is_known, is_known)


def _collect_colors(rgb: Tensor, hole: Tensor, candidates: Candidates, running_sums: Tensor) -> _Colors:
    smooth = _smooth_known_colors(rgb, hole)
    base = composite_hole(smooth, rgb, hole)
    running_weight = running_sums[:, 4:]
    running_rgb = running_sums[:, :3] / running_weight.clamp(min=MIN_WEIGHT)
    running_difference = (running_rgb - base) * (running_weight > MIN_WEIGHT)
    candidate_differences = candidates.rgb - candidates.validity * base[:, None]
    return _Colors(smooth, base, torch.cat([candidate_differences, running_difference[:, None]], dim=1))


def _build_inputs(
    frame: FrameBatch, hole: Tensor, memory: AlignedMemory, candidates: Candidates, colors: _Colors
) -> Tensor:
    """Return the U-Net's input [B, 48, H, W]."""
    height, width = hole.shape[-2:]
    running_weight = memory.state.running_sums[:, 4:]
    running_inverse_depth = memory.state.running_sums[:, 3:4] / running_weight.clamp(min=MIN_WEIGHT)
    inverse_depths = torch.cat([*memory.inverse_depths, running_inverse_depth], dim=1)  # [B, 4, H, W]
    return concatenate_channels(
        COLOR_GAIN * (colors.base - MEAN_COLOR),
        COLOR_GAIN * (colors.base - colors.smooth),
        2 * frame.mask.float(),
        hole.float(),
        (memory.inverse_depths.measured > 0).float(),
        (memory.inverse_depths.warped > 0).float(),
        encode_logarithmically(inverse_depths.clamp(min=MIN_INVERSE_DEPTH)) * (inverse_depths > 0),
        2 * compute_pixel_rays(frame.K, height, width),
        (running_weight + MIN_WEIGHT).log() / LOG_WEIGHT_RANGE + 1,
        DIFFERENCE_GAIN * colors.differences.flatten(1, 2),
        candidates.statistics.flatten(1, 2),
        torch.ones_like(running_weight),  # makes the channel count a multiple of 8, for tensor cores
    )


def _decode_depth(output: _UNetOutput, inverse_depths: InverseDepths) -> Tensor:
    """Return the background's depth [B, 1, H, W] in meters."""
    log_smooth = inverse_depths.smooth.clamp(min=MIN_INVERSE_DEPTH).log()
    log_warped = inverse_depths.warped.clamp(min=MIN_INVERSE_DEPTH).log()
    warped_weight = output.depth_blend_logit.sigmoid() * (inverse_depths.warped > 0)
    log_inverse = torch.lerp(log_smooth, log_warped, warped_weight) + LOG_DEPTH_OFFSET_SCALE * output.log_depth_offset
    return (-log_inverse).clamp(*LOG_DEPTH_RANGE).exp()


def _compute_observation(candidates: Candidates, weights: Tensor, change_logit: Tensor, hole: Tensor) -> Tensor:
    """Return the result's observation [B, 1, H, W], which does not decay as a pixel is copied again."""
    observed_fractions = (candidates.observation / COPIED_OBSERVATION).clamp(max=1)
    in_hole = COPIED_OBSERVATION * (weights * observed_fractions).sum(1)
    outside_hole = 1 - (1 - CHANGED_OBSERVATION) * change_logit.sigmoid()
    return composite_hole(in_hole, outside_hole, hole)
