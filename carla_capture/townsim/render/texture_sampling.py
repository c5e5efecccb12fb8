"""Filtered lookups in textures and images."""

import cv2
import numpy as np
import warp as wp

from carla_capture.townsim.render.kernel_math import clamp_value, select_min
from carla_capture.townsim.scene.texture_drawing import TEXTURE_SIZE

wp.set_module_options({"enable_backward": False})

BILINEAR_BORDER = 1.001  # Keeps the second row and column of an interpolation inside the image.


@wp.struct
class SummedAreaTables:
    """Textures in a form that gives the exact mean over any axis-aligned footprint, however anisotropic."""

    means: wp.array[wp.vec4]  # [texture]
    sums: wp.array3d[wp.vec4]  # [texture, 2 × size + 2, 2 × size + 2]


def create_summed_area_tables(textures: np.ndarray) -> SummedAreaTables:
    """Return the tables of `textures` [texture, TEXTURE_SIZE, TEXTURE_SIZE, 4]."""
    means = textures.mean(axis=(1, 2), dtype=float)  # [texture, 4]
    table_size = 2 * TEXTURE_SIZE + 2
    sums = np.zeros((len(textures), table_size, table_size, 4), np.float32)
    for table, texture, mean in zip(sums, textures, means):  # The arrays of one texture fit into the CPU's cache.
        centered_texture = texture - mean  # Small sums keep their precision in float32.
        tiled_texture = np.tile(centered_texture, (2, 2, 1))  # A footprint may cross the border of a tile.
        table[:-1, :-1] = cv2.integral(tiled_texture)
    tables = SummedAreaTables()
    tables.means = wp.array(means, dtype=wp.vec4)
    tables.sums = wp.array(sums, dtype=wp.vec4)
    return tables


@wp.func
def _interpolate_sum(tables: SummedAreaTables, index: int, x: float, y: float) -> wp.vec4:
    row = int(y)
    column = int(x)
    x_fraction = x - float(column)
    upper = wp.lerp(tables.sums[index, row, column], tables.sums[index, row, column + 1], x_fraction)
    lower = wp.lerp(tables.sums[index, row + 1, column], tables.sums[index, row + 1, column + 1], x_fraction)
    return wp.lerp(upper, lower, y - float(row))


@wp.func
def sample_texture(tables: SummedAreaTables, index: int, center_uv: wp.vec2, footprint_uv: wp.vec2) -> wp.vec4:
    """Return the mean of texture `index` of `tables` over the box of size `footprint_uv` around `center_uv` (tiles)."""
    if not select_min(footprint_uv[0], footprint_uv[1]) < 1.0:  # Also true for NaN.
        return tables.means[index]
    size = float(TEXTURE_SIZE)
    width = clamp_value(footprint_uv[0] * size, 1.0, size)
    height = clamp_value(footprint_uv[1] * size, 1.0, size)
    min_u = center_uv[0] - 0.5 * width / size
    min_v = center_uv[1] - 0.5 * height / size
    x = clamp_value((min_u - wp.floor(min_u)) * size, 0.0, size)
    y = clamp_value((min_v - wp.floor(min_v)) * size, 0.0, size)
    total = _interpolate_sum(tables, index, x + width, y + height) - _interpolate_sum(tables, index, x, y + height)
    total += _interpolate_sum(tables, index, x, y) - _interpolate_sum(tables, index, x + width, y)
    return tables.means[index] + total * (1.0 / (width * height))


@wp.func
def sample_bilinear(image: wp.array2d[wp.vec3], x: float, y: float) -> wp.vec3:
    """Return `image` [H, W] at column `x` and row `y`, which are clamped to its borders."""
    clamped_x = clamp_value(x, 0.0, float(image.shape[1]) - BILINEAR_BORDER)
    clamped_y = clamp_value(y, 0.0, float(image.shape[0]) - BILINEAR_BORDER)
    row = int(clamped_y)
    column = int(clamped_x)
    x_fraction = clamped_x - float(column)
    upper = wp.lerp(image[row, column], image[row, column + 1], x_fraction)
    lower = wp.lerp(image[row + 1, column], image[row + 1, column + 1], x_fraction)
    return wp.lerp(upper, lower, clamped_y - float(row))
