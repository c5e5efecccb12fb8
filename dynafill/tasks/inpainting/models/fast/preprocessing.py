"""The steps of `fast` before and after its networks, for one image of a batch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.nn.frame import FrameBatch
from dynafill.nn.image_ops import fill_push_pull
from dynafill.nn.projection import build_pixel_grid, compute_pixel_rays
from dynafill.tasks.inpainting.models.base import composite_hole, compute_hole
from dynafill.tasks.inpainting.models.fast.memory import KeyframeMemory
from dynafill.tasks.inpainting.models.fast.moments import (
    MAX_INVERSE_DEPTH,
    MIN_INVERSE_DEPTH,
    RELATIVE_FEATURE_COUNT,
    WEIGHT_CHANNEL,
    compute_moments,
    normalize_log_inverse_depth,
    normalize_rgb,
    summarize_moments,
)

CELL_SIZE_PX = 4  # The U-Net works on square cells of this side.
CELL_SAMPLE_OFFSET_PX = 1  # the pixel near the center that represents a cell

PIXEL_FEATURE_COUNT = 5  # color (3), depth, mask
HISTORY_SOURCE_COUNT = 3  # the background mean, the keyframes, the latest result
CELL_FEATURE_COUNT = HISTORY_SOURCE_COUNT * RELATIVE_FEATURE_COUNT + 7  # smooth fill (4), its depth fraction, ray (2)
MASK_FEATURE_SCALE = 2
RAY_FEATURE_SCALE = 2

RELIT_VISIBILITY_LOSS = 0.5  # A pixel whose shadow or reflection was removed counts as only half observed.


class PreparedFrame(NamedTuple):
    """One frame, with what is derived from it and from the memory without a network."""

    rgb: Tensor  # [3, H, W]
    measured_inverse_depth: Tensor  # [1, H, W] in 1/m; 0 in the mask and where there is no measurement
    inverse_depth: Tensor  # [1, H, W] the same, with the warped previous result in the mask
    mask: Tensor  # [1, H, W] bool
    hole: Tensor  # [1, H, W] bool
    K: Tensor  # [3, 3]
    moments: Tensor  # [7, H, W] of the pixels outside the hole
    smooth_moments: Tensor  # [7, H / 4, W / 4] the same for each cell, interpolated across the hole
    memory: KeyframeMemory  # in this frame's camera


def prepare_frame(frame: FrameBatch, memory: KeyframeMemory) -> PreparedFrame:
    """Prepare one `frame` and the `memory` of its previous frame, both without a batch dimension."""
    hole = compute_hole(frame.mask)
    has_depth = ~frame.mask & (frame.depth_m > 0)
    measured_inverse_depth = has_depth / frame.depth_m.clamp(1 / MAX_INVERSE_DEPTH, 1 / MIN_INVERSE_DEPTH)
    memory = memory.apply_motion(frame.K, frame.current_from_previous)
    warped_inverse_depth = memory.warp_latest_inverse_depth(frame.K, hole[0])

    moments = compute_moments(frame.rgb, measured_inverse_depth, (~hole).float())
    cell_moments = F.avg_pool2d(moments[None], CELL_SIZE_PX)  # [1, 7, H / 4, W / 4]
    return PreparedFrame(
        rgb=frame.rgb,
        measured_inverse_depth=measured_inverse_depth,
        inverse_depth=composite_hole(warped_inverse_depth, measured_inverse_depth, frame.mask),
        mask=frame.mask,
        hole=hole,
        K=frame.K,
        moments=moments,
        smooth_moments=fill_push_pull(cell_moments, cell_moments[:, WEIGHT_CHANNEL:])[0],
        memory=memory,
    )


def compute_pixel_features(frame: PreparedFrame) -> Tensor:
    """Return the U-Net's full-resolution input [5, H, W] for `frame`. The depth feature is 0 without a measurement."""
    log_inverse_depth = frame.measured_inverse_depth.clamp(min=MIN_INVERSE_DEPTH).log()
    depth_feature = normalize_log_inverse_depth(log_inverse_depth) * (frame.measured_inverse_depth > 0)
    return torch.cat([normalize_rgb(frame.rgb), depth_feature, MASK_FEATURE_SCALE * frame.mask.float()])


def compute_cell_features(frame: PreparedFrame) -> Tensor:
    """Return the U-Net's input [28, H / 4, W / 4] for `frame`: the smooth fill, and how the memory differs from it."""
    height, width = frame.hole.shape[1:]
    rows, columns = torch.broadcast_tensors(*build_pixel_grid(frame.hole))  # [H, W]
    rays = _sample_cells(compute_pixel_rays(frame.K[None], height, width)[0])  # [2, cells]
    smooth_fill = summarize_moments(frame.smooth_moments.flatten(1))  # [channels, cells]

    keyframe_moments = frame.memory.sample_keyframes(
        frame.K, _sample_cells(rows), _sample_cells(columns), _sample_cells(frame.inverse_depth[0]), "bilinear"
    )
    background_moments = _sample_cells(frame.memory.background_mean)
    history = summarize_moments(
        torch.cat([background_moments[:, None], keyframe_moments], dim=1)
    )  # [channels, 3, cells]
    current_rgb = composite_hole(smooth_fill.rgb, _sample_cells(frame.rgb), _sample_cells(frame.hole))
    history_features = history.compute_relative_features(current_rgb[:, None], smooth_fill.log_inverse_depth[:, None])

    features = [
        history_features.flatten(0, 1),
        *smooth_fill.compute_mean_features(),
        smooth_fill.depth_fraction,
        RAY_FEATURE_SCALE * rays,
    ]
    return torch.cat(features).unflatten(1, frame.smooth_moments.shape[1:])


def update_memory(frame: PreparedFrame, rgb: Tensor, depth_m: Tensor, change_logit: Tensor) -> KeyframeMemory:
    """Return the memory of `frame` with its result: `rgb` [3, H, W], and `depth_m` and `change_logit` [1, H, W]."""
    # In a frame without any measurement, the inpainted depth is meaningless, and 0 is stored.
    has_measurement = frame.measured_inverse_depth.max().sign()
    inverse_depth = composite_hole(has_measurement / depth_m, frame.measured_inverse_depth, frame.mask)
    visibility = ~frame.hole * (1 - RELIT_VISIBILITY_LOSS * change_logit.sigmoid())
    return frame.memory.insert_frame(rgb.clamp(0, 1).detach(), inverse_depth.detach(), visibility.detach())


def _sample_cells(image: Tensor) -> Tensor:
    """Return one pixel of each cell of `image` [..., H, W], as [..., cells]."""
    return image[..., CELL_SAMPLE_OFFSET_PX::CELL_SIZE_PX, CELL_SAMPLE_OFFSET_PX::CELL_SIZE_PX].flatten(-2)
