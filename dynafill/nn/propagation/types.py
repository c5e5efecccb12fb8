"""The input and the output of a depth completion network."""

from typing import NamedTuple

import torch
from torch import Tensor


class SparseDepthInput(NamedTuple):
    """Sparse depth with its image."""

    rgb: Tensor  # [B, 3, H, W] in [0, 1]; all 0 if there is no image
    sparse_depth: Tensor  # [B, 1, H, W] in any unit, which the output then has too; 0 where there is no measurement
    K: Tensor  # [B, 3, 3] intrinsic matrix
    descriptors: Tensor = torch.empty(0)  # [B, C, H, W]: pretrained image features for `anchors`; empty if unused


class DepthEstimate(NamedTuple):
    """Dense depth, with the intermediate results that heads, losses and reports use."""

    depth: Tensor  # [B, 1, H, W]
    features: Tensor  # [B, C, H, W]: the input of a propagation head
    branch_depths: tuple[Tensor, ...] = ()  # [B, 1, H, W] each: the depths that were fused
    confidence: Tensor | None = None  # [B, 1, H, W]
    neighbor_positions: Tensor | None = None  # [B, N, 2, H, W]: column and row of each learned neighbor
    uncertainty: Tensor | None = None  # [B, 1, H, W]: the expected absolute error of `depth`, in its unit
    surfaces: Tensor | None = None  # [B, 2, H, W]: the foreground and background depths that were blended
    normals: Tensor | None = None  # [B, 3, H, W]: unit vectors in the camera's axes
    class_logits: Tensor | None = None  # [B, 13, H, W]
