"""The input of one step of a recurrent model."""

from typing import NamedTuple

from torch import Tensor


class FrameBatch(NamedTuple):
    """One RGB-D frame of each of B sequences."""

    rgb: Tensor  # [B, 3, H, W] in [0, 1]
    depth_m: Tensor  # [B, 1, H, W]; 0 where there is no measurement
    mask: Tensor  # [B, 1, H, W] bool; true on the objects to remove
    K: Tensor  # [B, 3, 3] intrinsic matrix
    current_from_previous: Tensor  # [B, 4, 4] camera motion since the previous frame
