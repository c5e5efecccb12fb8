"""The network of `fast`.

A U-Net at a quarter of the resolution computes scene features and detects shadows and reflections. Only those pixels
and the hole are processed further: `blender.py` weights sharp candidate values from `memory.py` and
`boundary_sampling.py`, so no network has to synthesize detail.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import TrainingConfig
from dynafill.nn.frame import FrameBatch
from dynafill.nn.layers import LEAKY_RELU_SLOPE, UNet, build_leaky_conv
from dynafill.nn.propagation.depth_refiner import build_depth_refiner
from dynafill.nn.tensors import concatenate_channels, disable_autocast
from dynafill.tasks.inpainting.models.base import InpaintingModel, composite_hole, compute_hole, fill_hole_smoothly
from dynafill.tasks.inpainting.models.fast.blender import CandidateBlender
from dynafill.tasks.inpainting.models.fast.memory import KeyframeMemory
from dynafill.tasks.inpainting.models.fast.preprocessing import (
    CELL_FEATURE_COUNT,
    CELL_SIZE_PX,
    PIXEL_FEATURE_COUNT,
    PreparedFrame,
    compute_cell_features,
    compute_pixel_features,
    prepare_frame,
    update_memory,
)

UNET_WIDTHS = (32, 64, 96, 128)
BLENDER_WIDTHS = (96, 64)
CHANGE_LOGIT_SCALE = 2
CHANGE_LOGIT_OFFSET = 3  # An untrained model therefore changes almost nothing outside the hole.


class FastOutput(NamedTuple):
    """The output of `FastModel`."""

    rgb: Tensor  # [B, 3, H, W], not clamped
    depth_m: Tensor  # [B, 1, H, W]
    change_logit: Tensor  # [B, 1, H, W] of the probability that a pixel is in a shadow or a reflection


class FastModel(InpaintingModel):
    """`fast`, with the depth propagation head that `config.head` selects."""

    stride = CELL_SIZE_PX
    needs_depth = False
    has_small_operations = True
    max_texture_magnification = 0  # It synthesizes no texture.
    onnx_state_names = ("keyframes", "key_from_camera", "numbers", "backdrop")

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__()
        width = UNET_WIDTHS[0]
        self.refiner = build_depth_refiner(config)
        self.pixel_embedding = nn.Conv2d(PIXEL_FEATURE_COUNT, width, CELL_SIZE_PX, stride=CELL_SIZE_PX)
        self.cell_embedding = nn.Conv2d(CELL_FEATURE_COUNT, width, 1)
        self.body = nn.Sequential(
            nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True), build_leaky_conv(width, width), UNet(*UNET_WIDTHS)
        )
        self.change_head = nn.Conv2d(width, CELL_SIZE_PX**2, 1)
        nn.init.zeros_(self.change_head.weight)
        self.blender = CandidateBlender(width, BLENDER_WIDTHS, has_wide_samples=config.revision > 1)

    def create_empty_state(self, frame: FrameBatch) -> KeyframeMemory:
        """Return a memory without keyframes for `frame`."""
        return KeyframeMemory.create_empty(frame.rgb)

    def predict_preview(self, frame: FrameBatch) -> Tensor:
        """Return the colors [B, 3, H, W] of `frame` with a smooth fill in the hole."""
        return fill_hole_smoothly(frame.rgb, compute_hole(frame.mask))

    def forward(self, frame: FrameBatch, state: KeyframeMemory) -> tuple[FastOutput, KeyframeMemory]:
        """Inpaint `frame` with the memory `state`, and return the output and the updated memory."""
        with disable_autocast(frame.rgb):
            prepared_frames = _prepare_batch(frame, state)
            pixel_features = concatenate_channels(_stack_batch(list(map(compute_pixel_features, prepared_frames))))
            cell_features = concatenate_channels(_stack_batch(list(map(compute_cell_features, prepared_frames))))
        features = self.body(self.pixel_embedding(pixel_features) + self.cell_embedding(cell_features))
        cell_logits = CHANGE_LOGIT_SCALE * self.change_head(features).float() - CHANGE_LOGIT_OFFSET
        change_logit = F.pixel_shuffle(cell_logits, CELL_SIZE_PX)  # [B, 1, H, W]

        rgb, filled_depth_m = self._blend_batch(prepared_frames, features.float().contiguous(), change_logit)
        memories = list(map(update_memory, prepared_frames, rgb, filled_depth_m, change_logit))
        next_state = KeyframeMemory._make(_stack_batch(tensors) for tensors in zip(*memories))

        depth_m = composite_hole(filled_depth_m, frame.depth_m, frame.mask)
        if self.refiner is not None:
            depth_m = self.refiner(rgb, depth_m, frame.mask)
        return FastOutput(rgb, depth_m, change_logit), next_state

    def _blend_batch(
        self, frames: list[PreparedFrame], features: Tensor, change_logit: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the blender on one image at a time, because the number of pixels to process differs among them."""
        rgb_images, depth_images = zip(*map(self.blender, frames, features, change_logit))
        return _stack_batch(rgb_images), _stack_batch(depth_images)


def _prepare_batch(frame: FrameBatch, state: KeyframeMemory) -> list[PreparedFrame]:
    frames = [FrameBatch._make(tensors) for tensors in zip(*frame)]
    memories = [KeyframeMemory._make(tensors) for tensors in zip(*state)]
    return list(map(prepare_frame, frames, memories))


def _stack_batch(tensors: Sequence[Tensor]) -> Tensor:
    """Stack `tensors` along a new first dimension. A single tensor is not copied."""
    return tensors[0][None] if len(tensors) == 1 else torch.stack(list(tensors))
