"""Samples the valid pixels around the hole: along a pixel's row, its column, and its line to the principal point.

Curbs, road markings and the floors of buildings are parallel to the axis of a camera that looks down the street, so
they lie on lines through the principal point. The tensors here have no batch dimension.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.nn.image_ops import gather_pixels, sample_images
from dynafill.tasks.inpainting.models.fast.moments import (
    DEPTH_CHANNELS,
    INVERSE_DEPTH_CHANNEL,
    MIN_WEIGHT,
    WEIGHT_CHANNEL,
)

# The directions, in order: left, right, up, down, toward the principal point, and away from it.
AXIAL_DIRECTION_COUNT = 4
RADIAL_DIRECTION_COUNT = 2
DIRECTION_COUNT = AXIAL_DIRECTION_COUNT + RADIAL_DIRECTION_COUNT
HORIZONTAL_DIRECTIONS = slice(0, 2)

# Counted in valid pixels beyond the nearest one. The distant samples dominate when the near ones are in shadow.
AXIAL_OFFSETS = (0, 1, 2, 4, 8, 16)
AXIAL_WEIGHTS = (0.5, 0.25, 0.15, 0.08, 0.015, 0.005)
# Factors of the pixel's distance from the principal point.
RADIAL_SCALES = (1.05, 1.12, 1.25, 1.5, 1.9, 2.8)
RADIAL_WEIGHTS = (0.3, 0.25, 0.2, 0.15, 0.07, 0.03)

PADDING_PX = AXIAL_OFFSETS[-1] + 1  # Valid pixels of zero weight, which keep each sample in its row or column.

# One row's texture, continued across a hole, is a streak. Farther from the boundary, wider windows replace the row.
WINDOW_CELL_COUNT = 3  # along each side of a window
WIDENING_LEVELS = ((4, 12), (12, 70))  # (cell size, distance at which the window's share is 63%), in pixels
WINDOW_WEIGHT_SCALE = 2  # Half of a window on the boundary is in the hole.


class BoundarySamples(NamedTuple):
    """What `sample_boundary` finds for n pixels."""

    moments: Tensor  # [7, 6 directions, n]
    distances_px: Tensor  # [4 axial directions, n] to the nearest valid pixel


def sample_boundary(moments: Tensor, hole: Tensor, K: Tensor, rows: Tensor, columns: Tensor) -> BoundarySamples:
    """Average `moments` [7, H, W] outside `hole` [H, W] in six directions from the pixels at `rows`, `columns` [n].

    `K` [3, 3] gives the principal point.
    """
    padding = [PADDING_PX] * 4
    is_valid = F.pad(~hole, padding, value=True)
    height, width = is_valid.shape
    rows = rows + PADDING_PX
    columns = columns + PADDING_PX
    pixel_indices = rows * width + columns  # [n]

    index_image = torch.arange(height * width, device=hole.device).view(height, width)
    horizontal_indices = _find_valid_neighbors(is_valid, index_image, pixel_indices)
    vertical_indices = _find_valid_neighbors(is_valid.T, index_image.T, columns * height + rows)
    radial_scales = K.new_tensor([[1 / scale for scale in RADIAL_SCALES], RADIAL_SCALES])  # [2, 6 samples]
    radial_columns = _scale_coordinates(columns, K[0, 2] + PADDING_PX, radial_scales, width)
    radial_rows = _scale_coordinates(rows, K[1, 2] + PADDING_PX, radial_scales, height)
    radial_indices = radial_rows * width + radial_columns
    indices = torch.cat([horizontal_indices, vertical_indices, radial_indices])  # [6 directions, 6 samples, n]
    samples = gather_pixels(F.pad(moments, padding), indices.flatten()).unflatten(1, indices.shape)  # [7, 6, 6, n]

    weights = K.new_tensor([AXIAL_WEIGHTS] * AXIAL_DIRECTION_COUNT + [RADIAL_WEIGHTS] * RADIAL_DIRECTION_COUNT)
    weights = weights.repeat(len(moments), 1, 1)  # [7, 6 directions, 6 samples]
    # Along a line that is parallel to the optical axis, inverse depth is proportional to the radius.
    weights[INVERSE_DEPTH_CHANNEL, AXIAL_DIRECTION_COUNT:] /= radial_scales
    direction_moments = (weights[:, :, None] @ samples)[:, :, 0]

    nearest_indices = indices[:AXIAL_DIRECTION_COUNT, 0]  # [4, n]
    index_strides = K.new_tensor([1, 1, width, width])[:, None]
    return BoundarySamples(direction_moments, (nearest_indices - pixel_indices).abs() / index_strides)


def widen_boundary_samples(boundary: BoundarySamples, moments: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the moments [7, 6, n] of `boundary`, with axial windows that grow with the distance from the boundary.

    Depth has no texture, so it keeps the mean of the single row or column.
    The other arguments are those that `sample_boundary` returned `boundary` for.
    """
    left_px, right_px, up_px, down_px = boundary.distances_px
    x = torch.stack([columns - left_px, columns + right_px, columns.float(), columns.float()])  # [4, n]
    y = torch.stack([rows.float(), rows.float(), rows - up_px, rows + down_px])
    narrow_moments, radial_moments = boundary.moments.split([AXIAL_DIRECTION_COUNT, RADIAL_DIRECTION_COUNT], dim=1)
    axial_moments = narrow_moments
    for cell_size_px, distance_scale_px in WIDENING_LEVELS:
        cells = F.avg_pool2d(moments[None], cell_size_px, ceil_mode=True)
        windows = WINDOW_WEIGHT_SCALE * F.avg_pool2d(cells, WINDOW_CELL_COUNT, stride=1, padding=WINDOW_CELL_COUNT // 2)
        cell_x = (x + 0.5) / cell_size_px - 0.5
        cell_y = (y + 0.5) / cell_size_px - 0.5
        window_moments = sample_images(windows, cell_x[None], cell_y[None])[0]  # [7, 4, n]
        narrow_share = (-(boundary.distances_px / distance_scale_px).square()).exp()
        axial_moments = torch.lerp(window_moments, axial_moments, narrow_share)
    weight_ratio = axial_moments[WEIGHT_CHANNEL] / narrow_moments[WEIGHT_CHANNEL].clamp(min=MIN_WEIGHT)
    axial_moments[DEPTH_CHANNELS] = narrow_moments[DEPTH_CHANNELS] * weight_ratio
    return torch.cat([axial_moments, radial_moments], dim=1)


def _scale_coordinates(coordinates: Tensor, center: Tensor, scales: Tensor, size: int) -> Tensor:
    """Scale `coordinates` [n] about `center` by each of `scales` [2, 6], and round to [0, `size`): [2, 6, n]."""
    scaled = (coordinates - center) * scales[..., None] + center
    return scaled.round().clamp(0, size - 1).long()


def _find_valid_neighbors(is_valid: Tensor, index_image: Tensor, positions: Tensor) -> Tensor:
    """Return `index_image` at the valid pixels before and after each of the row-major `positions` [n]: [2, 6, n]."""
    valid_flags = is_valid.flatten().long()
    ranks = valid_flags.cumsum(0)  # of the last valid pixel at or before each position, from 1
    # Invalid pixels are scattered to rank 0, which is never read.
    index_by_rank = F.pad(torch.zeros_like(ranks), (0, 1)).scatter(0, ranks * valid_flags, index_image.flatten())
    offsets = positions.new_tensor(AXIAL_OFFSETS)[:, None]
    position_ranks = ranks[positions]
    preceding_ranks = position_ranks - valid_flags[positions] - offsets
    following_ranks = position_ranks + 1 + offsets
    neighbor_ranks = torch.stack([preceding_ranks, following_ranks])
    return index_by_rank.gather(0, neighbor_ranks.flatten()).view_as(neighbor_ranks)
