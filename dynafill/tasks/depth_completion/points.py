"""The 3D geometry of depth maps, in the camera's axes: x is right, y is down, and z is forward."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.nn.projection import compute_pixel_rays
from dynafill.nn.propagation.types import SparseDepthInput

POINT_CHANNELS = 3  # x, y and z
MAX_SURFACE_DEPTH_RATIO = 1.1  # Adjacent pixels whose depths differ by more are on different surfaces.


def _compute_rays(K: Tensor, depth: Tensor) -> Tensor:
    """Return the point [B, 3, H, W] at z = 1 for each pixel of `depth` [B, 1, H, W], with intrinsics `K` [B, 3, 3]."""
    height, width = depth.shape[-2:]
    return F.pad(compute_pixel_rays(K, height, width), (0, 0, 0, 0, 0, 1), value=1)


def compute_cell_points(inputs: SparseDepthInput, stride: int) -> Tensor:
    """Return a point [B, 3, h, w] for each cell of `stride` pixels, at its smallest depth in `inputs`, or else 0."""
    negated_depth = torch.where(inputs.sparse_depth > 0, -inputs.sparse_depth, -torch.inf)
    min_depth = -F.max_pool2d(negated_depth, stride, ceil_mode=True)
    rays = F.avg_pool2d(_compute_rays(inputs.K, inputs.sparse_depth), stride, ceil_mode=True)
    return rays * min_depth.nan_to_num(posinf=0)


def compute_surface_normals(depth: Tensor, K: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit normals [B, 3, H - 1, W - 1] of `depth` [B, 1, H, W] that face the camera `K` [B, 3, 3].

    The second result is their mask. A normal is valid if its pixel and those right of and below it are on one surface.
    """
    points = _compute_rays(K, depth) * depth
    corners = torch.stack([points[..., :-1, :-1], points[..., :-1, 1:], points[..., 1:, :-1]])
    center, right, below = corners
    cross_product = torch.linalg.cross(below - center, right - center, dim=1)
    min_depth, max_depth = corners[:, :, 2:].aminmax(dim=0)
    return F.normalize(cross_product, dim=1), max_depth < MAX_SURFACE_DEPTH_RATIO * min_depth
