"""The interface of an inpainting model, which training, evaluation, streaming and export share."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from dynafill.nn.frame import FrameBatch
from dynafill.nn.image_ops import dilate_image, fill_push_pull

type InpaintingState = tuple[Tensor, ...]  # a model's own NamedTuple, each tensor with a batch dimension


class InpaintingOutput(Protocol):
    """The fields that every model's output has. A model may add those that its objective needs."""

    @property
    def rgb(self) -> Tensor:
        """The inpainted colors [B, 3, H, W]."""

    @property
    def depth_m(self) -> Tensor:
        """The inpainted depth [B, 1, H, W] in meters."""


class GatingMaps(NamedTuple):
    """The intermediate results of a model that fuses the current and the previous frame with a gate."""

    coarse_rgb: Tensor  # [B, 3, H, W]
    gate: Tensor  # [B, 1, h, w]: 1 selects the current frame, 0 the warped previous result


class InpaintingModel(nn.Module):
    """The base class of the inpainting models.

    `forward(frame, state)` takes a `FrameBatch` and an `InpaintingState`, and returns an `InpaintingOutput` and the
    next state. A state of zeros holds no history. The next state must be detached, because gradients do not flow
    between frames.
    """

    stride: int  # The height and width of a frame must be multiples of this.
    needs_depth: bool  # whether the state is usable only with depth
    is_recurrent = True  # If false, skipping frames does not change the results.
    has_small_operations = False  # If true, more than a few CPU threads slow a step down.
    # A result that is magnified more than this gets a smooth fill, and in a still image also copied texture.
    max_texture_magnification = math.inf
    onnx_state_names: tuple[str, ...] = ()  # the suffix of `previous_` and `next_` for each tensor of the state
    onnx_rejection_reason: str | None = None  # why the model cannot be exported, if it cannot

    def create_empty_state(self, frame: FrameBatch) -> InpaintingState:
        """Return the state without history, for the batch size, image size and device of `frame`."""
        raise NotImplementedError

    def predict_preview(self, frame: FrameBatch) -> Tensor:
        """Return the colors [B, 3, H, W] of `frame` inpainted without the camera motion, for odometry to track."""
        raise NotImplementedError

    def get_smooth_rgb(self, output: Any) -> Tensor:
        """Return the colors [B, 3, H, W] of this model's `output` without the texture that it can omit."""
        return output.rgb

    def get_gating_maps(self, output: Any) -> GatingMaps | None:
        """Return the gating maps in this model's `output`, or None if the model has no gate."""
        return None


def rebuild_state(template: InpaintingState, tensors: Iterable[Tensor]) -> InpaintingState:
    """Return a state of the same NamedTuple class as `template` that holds `tensors`."""
    return type(template)(*tensors)


def compute_hole(mask: Tensor) -> Tensor:
    """Dilate `mask` [..., H, W] by one pixel, because an object's color bleeds into the adjacent pixels."""
    return dilate_image(mask)


def composite_hole(fill: Tensor, image: Tensor, hole: Tensor) -> Tensor:
    """Return `fill` where the boolean `hole` is true and `image` elsewhere (Eq. 1). The shapes broadcast."""
    return torch.where(hole, fill, image)


def fill_hole_smoothly(rgb: Tensor, hole: Tensor) -> Tensor:
    """Return `rgb` [B, 3, H, W] with `hole` [B, 1, H, W] filled by push-pull interpolation."""
    weight = (~hole).float()
    return composite_hole(fill_push_pull(rgb * weight, weight), rgb, hole)
