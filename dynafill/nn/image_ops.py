"""Image operations without parameters: pixel selection, sampling, dilation and hole filling."""

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_WEIGHT = 1e-6  # Avoids a division by zero where a pixel has no weight.


def find_pixel_indices(mask: Tensor) -> Tensor:
    """Return flat indices [N] that include every true pixel of `mask`, and may include others.

    Index 0 is always included, because some runtimes reject empty tensors. A CUDA graph needs fixed shapes, so
    compiled CUDA code gets every index.
    """
    if mask.is_cuda and torch.compiler.is_compiling():
        return torch.arange(mask.numel(), device=mask.device)
    return F.pad(mask.flatten()[1:], (1, 0), value=True).nonzero()[:, 0]


def gather_pixels(image: Tensor, indices: Tensor) -> Tensor:
    """Return the values [C, N] of `image` [C, ...] at the flat `indices` [N].

    On a CPU, `index_select` takes 20 times as long.
    """
    return image.flatten(1).gather(1, indices.expand(len(image), -1))


def sample_images(images: Tensor, x: Tensor, y: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
    """Interpolate `images` [B, C, H, W] at the columns `x` and rows `y` [B, h, w], and return [B, C, h, w].

    `mode` and `padding` are the `mode` and `padding_mode` of `F.grid_sample`.
    """
    height, width = images.shape[-2:]
    grid_x = x * (2 / width) + (1 / width - 1)
    grid_y = y * (2 / height) + (1 / height - 1)
    return F.grid_sample(images, torch.stack([grid_x, grid_y], dim=-1), mode, padding, align_corners=False)


def dilate_image(image: Tensor) -> Tensor:
    """Return the 3 × 3 maximum of `image` [..., H, W], which may be boolean.

    On a CPU, this is several times faster than `max_pool2d`.
    """
    for dim in (-1, -2):
        size = image.shape[dim]
        padded = torch.cat([image.narrow(dim, 0, 1), image, image.narrow(dim, -1, 1)], dim)
        neighbor_maximum = torch.maximum(padded.narrow(dim, 0, size), padded.narrow(dim, 2, size))
        image = torch.maximum(image, neighbor_maximum)
    return image


def fill_rows(image: Tensor, hole: Tensor) -> Tensor:
    """Fill `hole` ([B, 1, H, W] bool) in `image` [B, C, H, W] by linear interpolation along each row.

    This is exact for the inverse depth of a plane. A row without a valid pixel becomes 0.
    """
    is_valid = ~hole
    columns = torch.arange(image.shape[-1], device=image.device).expand_as(hole)
    rank = is_valid.long().cumsum(-1)  # 1-based rank of the last valid pixel in the row, up to each column
    valid_count = rank[..., -1:]
    valid_columns = torch.where(is_valid, columns, 0)
    column_by_rank = F.pad(torch.zeros_like(columns), (0, 1)).scatter_reduce(-1, rank, valid_columns, "amax")
    left = column_by_rank.gather(-1, rank.clamp(min=1))
    right = column_by_rank.gather(-1, (rank + hole).clamp(max=valid_count).clamp(min=1))

    masked_image = image * is_valid
    left_values = masked_image.gather(-1, left.expand_as(image))
    right_values = masked_image.gather(-1, right.expand_as(image))
    return torch.lerp(left_values, right_values, (columns - left) / (right - left).clamp(min=1))


def fill_push_pull(weighted_image: Tensor, weight: Tensor) -> Tensor:
    """Fill pixels of low `weight` [B, 1, H, W] with the weighted mean of successively larger neighborhoods.

    `weighted_image` [B, C, H, W] is the image multiplied by `weight`.
    """
    mean = weighted_image / weight.clamp(min=MIN_WEIGHT)
    size = weighted_image.shape[-2:]
    if max(size) == 1:
        return mean
    coarse_image = F.avg_pool2d(weighted_image, 2, ceil_mode=True)
    coarse_weight = F.avg_pool2d(weight, 2, ceil_mode=True)
    upsampled = F.interpolate(fill_push_pull(coarse_image, coarse_weight), size, mode="bilinear")
    return torch.lerp(upsampled, mean, (2 * weight).clamp(max=1))
