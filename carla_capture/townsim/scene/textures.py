"""The table of textures, which are generated for each scene."""

from collections.abc import Callable
from enum import StrEnum, auto
from functools import partial

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.facade_textures import (
    FACADE_STYLE_COUNT,
    WALL_STYLE_COUNT,
    draw_entrance,
    draw_shop,
    draw_upper_floor,
)
from carla_capture.townsim.scene.texture_drawing import (
    BASE,
    BLACK,
    TEXTURE_SIZE,
    WHITE,
    draw_grain,
    draw_masonry,
    draw_mottle,
    draw_text,
    generate_tiling_noise,
)

SIGN_DISK_RADIUS = 0.36  # Fraction of the texture's size.
CRACK_BRIGHTNESS = 0.6


class Texture(StrEnum):
    """The names of the textures that have no facade style."""

    PLAIN = auto()
    STUCCO = auto()
    WORN = auto()
    ASPHALT = auto()
    GRASS = auto()
    LEAVES = auto()
    SLABS = auto()
    COBBLESTONES = auto()
    BRICKS = auto()
    PLANKS = auto()
    SPEED_LIMIT_SIGN = auto()
    PARKING_SIGN = auto()
    BUS_STOP_SIGN = auto()


# The names of the facade textures, indexed by style.
UPPER_FLOOR_TEXTURES = tuple(f"upper_floor_{style}" for style in range(FACADE_STYLE_COUNT))
ENTRANCE_TEXTURES = tuple(f"entrance_{style}" for style in range(WALL_STYLE_COUNT))
SHOP_TEXTURES = tuple(f"shop_{style}" for style in range(WALL_STYLE_COUNT))


def _draw_asphalt(rng: Generator) -> np.ndarray:
    texture = draw_grain(rng, strength=0.1, smoothness=0.45)
    # Cracks follow the zero contour of one noise field, in the regions where a second field is high.
    is_on_contour = np.abs(generate_tiling_noise(rng, TEXTURE_SIZE, smoothness=2.0)) < 0.02
    is_damaged = generate_tiling_noise(rng, TEXTURE_SIZE, smoothness=2.0) > 0.5
    texture[is_on_contour & is_damaged] *= CRACK_BRIGHTNESS
    return texture


def _draw_sign(_rng: Generator, text: str, has_disk: bool) -> np.ndarray:
    texture = np.tile(BASE, (TEXTURE_SIZE, TEXTURE_SIZE, 1))
    if has_disk:
        offset_y, offset_x = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] - TEXTURE_SIZE / 2
        texture[np.hypot(offset_y, offset_x) < SIGN_DISK_RADIUS * TEXTURE_SIZE] = WHITE
    font_scale = 3.6 / (len(text) + 0.5) ** 0.75  # Fits one to three characters.
    draw_text(texture, text, center_y=0.5, font_scale=font_scale, texel=BLACK if has_disk else WHITE)
    return texture


TEXTURE_GENERATORS: dict[str, Callable[[Generator], np.ndarray]] = {
    Texture.PLAIN: partial(draw_grain, strength=0.0),
    Texture.STUCCO: draw_grain,
    Texture.WORN: partial(draw_grain, strength=0.14, smoothness=0.7),
    Texture.ASPHALT: _draw_asphalt,
    Texture.GRASS: partial(draw_mottle, strength=0.2, smoothness=0.5),
    Texture.LEAVES: partial(draw_mottle, strength=0.45, smoothness=0.9),
    Texture.SLABS: partial(draw_masonry, column_count=4, row_count=4, joint_texel=0.45 * BASE, stagger=0),
    Texture.COBBLESTONES: partial(draw_masonry, column_count=6, row_count=12, joint_texel=0.5 * BASE),
    Texture.BRICKS: partial(draw_masonry, column_count=8, row_count=20, joint_texel=0.4 * BASE + 0.2 * WHITE),
    Texture.PLANKS: partial(draw_masonry, column_count=14, row_count=1, joint_texel=0.25 * BASE),
    Texture.SPEED_LIMIT_SIGN: partial(_draw_sign, text="30", has_disk=True),
    Texture.PARKING_SIGN: partial(_draw_sign, text="P", has_disk=False),
    Texture.BUS_STOP_SIGN: partial(_draw_sign, text="BUS", has_disk=False),
    **{name: partial(draw_upper_floor, style=style) for style, name in enumerate(UPPER_FLOOR_TEXTURES)},
    **{name: partial(draw_entrance, style=style) for style, name in enumerate(ENTRANCE_TEXTURES)},
    **{name: partial(draw_shop, style=style) for style, name in enumerate(SHOP_TEXTURES)},
}
TEXTURE_INDICES = {name: index for index, name in enumerate(TEXTURE_GENERATORS)}


def generate_textures(rng: Generator) -> np.ndarray:
    """Return all textures in the order of `TEXTURE_INDICES`, float32 [texture, TEXTURE_SIZE, TEXTURE_SIZE, 4]."""
    textures = [draw_texture(rng) for draw_texture in TEXTURE_GENERATORS.values()]
    return np.stack(textures).astype(np.float32)
