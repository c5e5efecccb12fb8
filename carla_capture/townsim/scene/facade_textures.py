"""Textures of one bay of a facade, about 3 m square. Coordinates are fractions of the texture's size.

A `style` is an integer whose remainders select the wall and the windows, so that consecutive styles differ in both.
"""

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.sampling import sample_item
from carla_capture.townsim.scene.texture_drawing import (
    ACCENT,
    BASE,
    GLASS,
    WHITE,
    draw_grain,
    draw_masonry,
    draw_text,
    fill_rectangle,
)

FACADE_STYLE_COUNT = 12
WALL_STYLE_COUNT = 6  # Styles that differ by this number have the same wall.
SHOP_NAMES = ("CAFE", "BOOKS", "DELI", "HOTEL", "BANK", "SHOES")  # One for each wall style.
SHOP_ITEM_COUNT = 5

FRAME_WIDTH = 0.02
MULLION_HALF_WIDTH = 0.008
LINTEL_SHADOW_HEIGHT = 0.03


def is_brick_style(style: int) -> bool:
    """Return whether the facade `style` has a brick wall, as opposed to stone or stucco."""
    return style % 3 == 0


def draw_upper_floor(rng: Generator, style: int) -> np.ndarray:
    """Return a wall with a window in the facade `style`."""
    texture = _draw_wall(rng, style)
    half_width = rng.uniform(0.15, 0.3)
    bottom = rng.uniform(0.24, 0.36)
    top = rng.uniform(0.75, 0.85)
    has_ribbon_window = style % 4 == 3
    has_shutters = style % 4 == 1
    has_floor_band = style % 2 == 0
    if has_ribbon_window:
        _draw_window(texture, 0.03, bottom - 0.08, 0.97, top + 0.05, 0.5 * ACCENT, mullion_count=1 + style % 3)
        return texture

    if has_shutters:
        fill_rectangle(texture, 0.36 - half_width, bottom, 0.64 + half_width, top, ACCENT)
    left = 0.5 - half_width
    right = 0.5 + half_width
    _draw_window(texture, left, bottom, right, top, WHITE, mullion_count=2 if half_width > 0.25 else 1)
    fill_rectangle(texture, left, top - 0.17, right, top - 0.155, WHITE)  # transom
    sill_left = 0.45 - half_width
    sill_right = 0.55 + half_width
    fill_rectangle(texture, sill_left, bottom - 0.07, sill_right, bottom - 0.04, 0.35 * BASE)  # shadow of the sill
    fill_rectangle(texture, sill_left, bottom - 0.04, sill_right, bottom - 0.01, 0.8 * WHITE)
    if has_floor_band:
        fill_rectangle(texture, 0, 0, 1, 0.04, 0.6 * BASE + 0.3 * WHITE)
    return texture


def draw_entrance(rng: Generator, style: int) -> np.ndarray:
    """Return a wall with a door in the wall `style`."""
    texture = _draw_wall(rng, style)
    fill_rectangle(texture, 0, 0, 1, 0.1, 0.5 * BASE)  # plinth
    fill_rectangle(texture, 0.27, 0, 0.73, 0.84, 0.8 * WHITE)  # door frame
    fill_rectangle(texture, 0.31, 0.03, 0.69, 0.8, ACCENT)  # door
    _draw_window(texture, 0.38, 0.45, 0.62, 0.73, 0.5 * ACCENT, mullion_count=1)
    return texture


def draw_shop(rng: Generator, style: int) -> np.ndarray:
    """Return a wall with a display window and a name board in the wall `style`."""
    texture = _draw_wall(rng, style)
    window_bottom = 0.12
    _draw_window(texture, 0.08, window_bottom, 0.92, 0.7, 0.4 * ACCENT, mullion_count=style % 3)
    for item_left in rng.uniform(0.1, 0.78, SHOP_ITEM_COUNT):
        item_brightness = rng.uniform(0.1, 0.4)
        item_texel = 0.6 * GLASS + item_brightness * sample_item(rng, (WHITE, ACCENT))
        item_right = item_left + rng.uniform(0.05, 0.12)
        item_top = rng.uniform(0.2, 0.45)
        fill_rectangle(texture, item_left, window_bottom, item_right, item_top, item_texel)
    fill_rectangle(texture, 0.03, 0.77, 0.97, 0.95, ACCENT)  # name board
    draw_text(texture, SHOP_NAMES[style], center_y=0.86, font_scale=0.65, texel=WHITE)
    return texture


def _draw_wall(rng: Generator, style: int) -> np.ndarray:
    if is_brick_style(style):
        return draw_masonry(rng, column_count=10, row_count=26, joint_texel=0.5 * BASE + 0.15 * WHITE)
    is_stone_style = style % WALL_STYLE_COUNT == 1
    if is_stone_style:
        return draw_masonry(rng, column_count=3, row_count=6, joint_texel=0.65 * BASE)
    return draw_grain(rng, strength=0.04, smoothness=1.0)


def _draw_window(
    texture: np.ndarray,
    left: float,
    bottom: float,
    right: float,
    top: float,
    frame_texel: np.ndarray,
    mullion_count: int,
) -> None:
    fill_rectangle(
        texture, left - FRAME_WIDTH, bottom - FRAME_WIDTH, right + FRAME_WIDTH, top + FRAME_WIDTH, frame_texel
    )
    fill_rectangle(texture, left, bottom, right, top, GLASS)
    fill_rectangle(texture, left, top - LINTEL_SHADOW_HEIGHT, right, top, 0.3 * GLASS)
    for x in np.linspace(left, right, mullion_count + 2)[1:-1]:
        fill_rectangle(texture, x - MULLION_HALF_WIDTH, bottom, x + MULLION_HALF_WIDTH, top, frame_texel)
