"""Shadow maps for directional lights.

A texel belongs to the light ray that meets the plane z = 0 there, and stores the height of the highest surface on that
ray. Only faces that point away from the light are drawn, so no lit face shadows itself.
"""

from functools import lru_cache, partial

import numpy as np
import warp as wp

from carla_capture.townsim.render.kernel_math import select_min
from carla_capture.townsim.render.rasterizer import (
    EMPTY_KEY,
    KeyBuffer,
    RasterView,
    create_raster_view,
    encode_proximity,
    get_key_row,
    rasterize_clusters,
)
from carla_capture.townsim.render.triangle_buffer import TriangleBuffer

wp.set_module_options({"enable_backward": False})

STATIC_MARGIN_TEXELS = 192  # A map can move this far before the static scene is rasterized again.
STATIC_CACHE_SIZE = 2
HEIGHT_DATUM_STEP_M = 64  # Heights are relative to a nearby multiple of this, which preserves their precision.
HEIGHT_BIAS_M = 0.02
BORDER_FADE_FRACTION = 0.08  # Of the map's size.


class ShadowMap:
    """A map of `size` × `size` texels of `texel_size_m`, which follows the camera.

    The `static_clusters` of `buffer` are rasterized for a larger area and cached. The content of the map depends only
    on the arguments of `render_view`, never on earlier calls.
    """

    def __init__(self, buffer: TriangleBuffer, static_clusters: range, texel_size_m: float, size: int) -> None:
        self._buffer = buffer
        self._texel_size_m = texel_size_m
        self._size = size
        self._keys = wp.empty((size, size), wp.int64)
        # A cached bound method would form a reference cycle, and delay the release of the buffers after a map load.
        render_static_keys = partial(_render_keys, buffer, static_clusters, texel_size_m, size + STATIC_MARGIN_TEXELS)
        self._get_static_keys = lru_cache(STATIC_CACHE_SIZE)(render_static_keys)

    def render_view(self, moving_clusters: range, to_light: tuple[float, ...], center: np.ndarray) -> RasterView:
        """Draw the static scene and `moving_clusters` around `center` [3], for a light in the direction `to_light`.

        The returned view is valid until the next call.
        """
        # The map moves in whole texels, or the edges of the shadows would shimmer.
        center_texel = np.round(_compute_texel_from_world(to_light, self._texel_size_m) @ center).astype(int)
        origin_texel = center_texel - self._size // 2
        crop_offset = origin_texel % STATIC_MARGIN_TEXELS
        datum_m = HEIGHT_DATUM_STEP_M * round(center[2] / HEIGHT_DATUM_STEP_M)
        static_keys = self._get_static_keys(to_light, tuple(origin_texel - crop_offset), datum_m)
        left, top = crop_offset.tolist()
        wp.launch(_crop_keys, self._size, [static_keys, top, left, self._keys])
        view = _create_light_view(to_light, self._texel_size_m, origin_texel, datum_m, self._keys)
        rasterize_clusters(self._buffer, moving_clusters, view)
        return view


def _compute_texel_from_world(to_light: tuple[float, ...], texel_size_m: float) -> np.ndarray:
    """Return the matrix [2, 3] that projects a point along `to_light` onto the plane z = 0, in texels."""
    x, y, z = to_light
    return np.array([[1, 0, -x / z], [0, 1, -y / z]]) / texel_size_m


def _create_light_view(
    to_light: tuple[float, ...], texel_size_m: float, origin_texel: np.ndarray, datum_m: float, keys: wp.array
) -> RasterView:
    texel_rows = np.column_stack([_compute_texel_from_world(to_light, texel_size_m), -origin_texel])  # [2, 4]
    clip_from_world = np.vstack([texel_rows, [0, 0, 0, 1], [0, 0, 1, -datum_m]])
    eye = -np.array([*to_light, 0])  # Opposite the light, so that culling keeps the faces that point away from it.
    return create_raster_view(clip_from_world, eye, keys)


def _render_keys(
    buffer: TriangleBuffer,
    clusters: range,
    texel_size_m: float,
    size: int,
    to_light: tuple[float, ...],
    origin_texel: tuple[int, ...],
    datum_m: float,
) -> wp.array:
    keys = wp.full((size, size), EMPTY_KEY, wp.int64)
    view = _create_light_view(to_light, texel_size_m, np.array(origin_texel), datum_m, keys)
    rasterize_clusters(buffer, clusters, view)
    return keys


@wp.kernel
def _crop_keys(source: KeyBuffer, top: int, left: int, target: KeyBuffer) -> None:
    row = wp.tid()
    source_row = get_key_row(source, top + row, left)
    target_row = get_key_row(target, row, 0)
    column = int(0)
    while column < target.shape[1]:
        target_row[column] = source_row[column]
        column += 1


@wp.func
def _get_tap_weight(tap: int, fraction: float, tap_count: int) -> float:
    return wp.where(tap == 0, 1.0 - fraction, wp.where(tap == tap_count - 1, fraction, 1.0))


def create_shadow_sampler(tap_count: int) -> wp.Function:
    """Return a percentage-closer filter of `tap_count` × `tap_count` texels, whose loops are unrolled."""

    @wp.func
    def sample_shadow(view: RasterView, point: wp.vec3) -> tuple[float, float]:
        """Return the shadowed fraction around `point`, and a weight that falls to 0 at the border of `view`."""
        clip_point = view.clip_from_world * wp.vec4(point[0], point[1], point[2] + HEIGHT_BIAS_M, 1.0)
        x = clip_point[0] - 0.5 * float(tap_count - 2)
        y = clip_point[1] - 0.5 * float(tap_count - 2)
        usable_size = float(view.keys.shape[0] - tap_count)
        border_distance = select_min(select_min(x, usable_size - x), select_min(y, usable_size - y))
        if not border_distance > 0.0:  # Also true for NaN.
            return 0.0, 0.0
        point_key = encode_proximity(clip_point[3])
        top = int(y)
        left = int(x)
        shadowed_area = 0.0
        for tap_row in range(tap_count):
            keys = get_key_row(view.keys, top + tap_row, left)
            shadowed_length = 0.0
            for tap_column in range(tap_count):
                column_weight = _get_tap_weight(tap_column, x - float(left), tap_count)
                shadowed_length += wp.where(keys[tap_column] > point_key, column_weight, 0.0)
            shadowed_area += shadowed_length * _get_tap_weight(tap_row, y - float(top), tap_count)
        shadowed_fraction = shadowed_area * wp.static(1.0 / (tap_count - 1) ** 2)
        border_weight = select_min(border_distance / (BORDER_FADE_FRACTION * usable_size), 1.0)
        return shadowed_fraction, border_weight

    return sample_shadow
