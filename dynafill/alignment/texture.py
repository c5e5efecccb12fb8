"""Gives a smooth fill the texture of similar places in the same image, at the input's resolution.

Overlapping tiles cover the hole. Each is matched with the observed part of the image, and takes the match's detail,
which is what a blur removes. The fill keeps its own coarse colors, so the tiles have no seams.
"""

import cv2
import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional as F

from dynafill.alignment.texture_refiner import refine_texture
from dynafill.alignment.views import View
from dynafill.image.masks import dilate_mask, find_bounding_window
from dynafill.image.resize import resize_image
from dynafill.nn.tensors import convert_to_tensor

# Lengths are in pixels at the alignment size.
TILE_RADIUS_PX = 15
TILE_SPACING_PX = 13
SAMPLE_SPACING_PX = 3  # of the pixels of a tile that are compared
SEARCH_MARGIN_PX = 56
BLUR_SIGMA_PX = 3.3  # separates the coarse colors from the detail
FEATHER_PX = 2.0  # over which the copied detail replaces the fill's own, at the hole's border

# The cost of a match is a mean squared difference of colors.
BASE_COST = 10.0  # lets the factors below rank exact matches too
COST_PER_OFFSET_PX = (0.4, 0.15)  # relative, for (y, x). Perspective changes a texture's scale with its row.
COST_PER_REUSE = 3.0  # relative. A feature that several tiles copy becomes a visible pattern.
REUSE_RADIUS_PX = 10
COST_PER_UNOBSERVED_SHARE = 10.0  # relative
MAX_UNOBSERVED_SHARE = 0.2  # of a source tile

DETAIL_GAIN = 0.9
HALF_GAIN_ROW_OFFSET = 1.5  # in tile radii. A source far above or below a tile usually shows another kind of surface.
MAX_DETAIL_LEVEL = 40.0  # in gray levels. Copied detail is a guess, and a strong edge would draw attention to it.
FILL_DETAIL_GAIN = 0.4  # of the fill's own detail, which continues the edges that cross the hole
WINDOW_EXPONENT = 2
MIN_WEIGHT = 1e-12


def add_texture(view: View) -> Tensor:
    """Return the image [H, W, 3] uint8 of `view` with texture in its hole."""
    if not view.hole.any():
        return view.image
    return torch.from_numpy(refine_texture(view, copy_texture(view))).to(view.image.device)


@torch.inference_mode()
def copy_texture(view: View) -> np.ndarray:
    """Return the image [H, W, 3] uint8 of `view`, which has a hole, with the detail of the best matches in it."""
    image = view.image.cpu().numpy().copy()
    hole = dilate_mask(view.hole)  # The model also replaces the pixels into which an object's color bleeds.
    window = find_bounding_window(hole, SEARCH_MARGIN_PX)
    centers, offsets = _match_tiles(view.rgb[window], hole[window], view.visibility[window] < 1)
    if len(centers) == 0:
        return image

    scale = image.shape[1] / view.size[1]
    full_window = tuple(slice(round(side.start * scale), round(side.stop * scale)) for side in window)
    crop = image[full_window]
    coarse_rgb = resize_image(_blur_image(view.rgb, BLUR_SIGMA_PX), image.shape, cv2.INTER_CUBIC)
    detail = crop - coarse_rgb[full_window]
    opacity = np.minimum(cv2.distanceTransform(hole.view(np.uint8), cv2.DIST_L2, 3) / FEATHER_PX, 1)
    opacity = resize_image(opacity, image.shape, cv2.INTER_LINEAR)[full_window][..., None]

    copied_detail = _blend_tiles(detail * (1 - opacity), centers * scale, offsets * scale, TILE_RADIUS_PX * scale)
    copied_detail = MAX_DETAIL_LEVEL * np.tanh(copied_detail / MAX_DETAIL_LEVEL)
    change = DETAIL_GAIN * copied_detail - (1 - FILL_DETAIL_GAIN) * detail
    crop[:] = (crop + opacity * change).round().clip(0, 255)
    return image


def _blur_image(rgb: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), sigma_px)


def _match_tiles(rgb: np.ndarray, hole: np.ndarray, is_modified: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers of the tiles that cover `hole` [h, w], and the offsets to their sources, as (y, x) [n, 2].

    Sources avoid `is_modified` [h, w]. Both results are empty if `rgb` [h, w, 3] has no source.
    """
    top, left = np.subtract(hole.shape, 1) % TILE_SPACING_PX // 2  # The grid is centered, so it reaches each edge.
    is_center = dilate_mask(hole, TILE_SPACING_PX // 2)[top::TILE_SPACING_PX, left::TILE_SPACING_PX]
    centers = TILE_SPACING_PX * np.argwhere(is_center) + (top, left)
    tile_size = (2 * TILE_RADIUS_PX + 1,) * 2
    interior = np.s_[TILE_RADIUS_PX:-TILE_RADIUS_PX, TILE_RADIUS_PX:-TILE_RADIUS_PX]
    unobserved_share = cv2.blur((is_modified | hole).astype(np.float32), tile_size)[interior]
    is_source = unobserved_share <= MAX_UNOBSERVED_SHARE
    if not is_source.any():
        return centers[:0], centers[:0]

    sources = np.argwhere(is_source) + TILE_RADIUS_PX  # [m, 2]
    costs = _compute_tile_costs(rgb, hole, centers)[:, torch.from_numpy(is_source)]  # [n, m]
    offset_costs = cdist(centers * COST_PER_OFFSET_PX, sources * COST_PER_OFFSET_PX)
    source_costs = COST_PER_UNOBSERVED_SHARE * unobserved_share[is_source]
    costs = (costs.numpy() + BASE_COST) * (1 + offset_costs) * (1 + source_costs)
    return centers, _assign_sources(costs, sources) - centers


def _assign_sources(costs: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return one of `sources` [m, 2] for each row of `costs` [n, m]. The tiles with the best matches choose first."""
    assigned_sources = np.zeros((len(costs), 2), int)
    reuse_factors = np.ones(len(sources))
    for tile_index in costs.min(1).argsort():
        assigned_sources[tile_index] = sources[np.argmin(costs[tile_index] * reuse_factors)]
        distances_px = cdist(assigned_sources[tile_index, None], sources)[0]
        reuse_factors += COST_PER_REUSE * np.maximum(0, 1 - distances_px / REUSE_RADIUS_PX)
    return assigned_sources


def _compute_tile_costs(rgb: np.ndarray, hole: np.ndarray, centers: np.ndarray) -> Tensor:
    """Return the cost [n, h', w'] of matching the tile at each of `centers` [n, 2] with each whole tile of `rgb`.

    Inside `hole`, only blurred colors are compared. Otherwise, a smooth fill would match only smooth places.
    """
    layers = [_blur_image(rgb, sigma_px) for sigma_px in (SAMPLE_SPACING_PX / 3, BLUR_SIGMA_PX)]
    colors = torch.stack([convert_to_tensor(layer - rgb.mean()) for layer in layers])  # [2 layers, 3, h, w]
    weights = torch.stack([convert_to_tensor(~hole), convert_to_tensor(np.ones_like(hole))])  # [2, 1, h, w]
    squares = colors.square().sum(1, keepdim=True)

    # The weighted sum of (a - b)² is that of a² - 2ab + b², which is one convolution over all tiles b.
    factors = weights * torch.cat([squares, -2 * colors, torch.ones_like(squares)], dim=1)  # [2, 5, h, w]
    padded_factors = F.pad(factors, [TILE_RADIUS_PX] * 4)
    steps = np.arange(0, 2 * TILE_RADIUS_PX + 1, SAMPLE_SPACING_PX)
    rows, columns = centers.T[..., None] + steps  # [n, samples] each
    tiles = padded_factors[:, :, rows[:, :, None], columns[:, None]].movedim(2, 0)  # [n, 2, 5, samples, samples]
    tiles = tiles / tiles[:, :, -1:].sum((1, 2, 3, 4), keepdim=True)
    source_terms = torch.cat([colors, squares], dim=1).flatten(0, 1)[None]  # [1, 8, h, w]
    constants = tiles[:, :, 0].sum((1, 2, 3))
    return F.conv2d(source_terms, tiles[:, :, 1:].flatten(1, 2), constants, dilation=SAMPLE_SPACING_PX)[0]


def _blend_tiles(detail: np.ndarray, centers: np.ndarray, offsets: np.ndarray, radius_px: float) -> np.ndarray:
    """Return the blend [H, W, 3] of the tiles at `centers` [n, 2], each copied from its offset in `detail`.

    The squares of the weights sum to 1, so overlapping tiles of unrelated detail keep their contrast.
    """
    radius = round(radius_px)
    side = 2 * radius + 1
    profile = np.hanning(side + 2)[1:-1].astype(np.float32) ** WINDOW_EXPONENT
    weights = np.outer(profile, profile)[..., None]
    padded_detail = np.pad(detail, ((radius, side), (radius, side), (0, 0)))
    sums = np.zeros_like(padded_detail)
    squared_weight_sums = np.full_like(padded_detail[..., :1], MIN_WEIGHT)
    for (top, left), (row_offset, column_offset) in zip(centers.round().astype(int), offsets.round().astype(int)):
        tile = np.s_[top : top + side, left : left + side]
        gain = 1 / (1 + (row_offset / radius_px / HALF_GAIN_ROW_OFFSET) ** 2)
        sums[tile] += gain * weights * padded_detail[top + row_offset :, left + column_offset :][:side, :side]
        squared_weight_sums[tile] += weights * weights
    return (sums / np.sqrt(squared_weight_sums))[radius:-side, radius:-side]
