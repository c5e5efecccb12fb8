"""Buildings. The front of a lot runs from the origin along +x, and the lot extends to +y."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.facade_textures import FACADE_STYLE_COUNT, WALL_STYLE_COUNT, is_brick_style
from carla_capture.townsim.scene.mesh import UP, Material, concatenate_meshes
from carla_capture.townsim.scene.primitives import create_box, create_convex_hull, create_panel
from carla_capture.townsim.scene.sampling import sample_color, sample_item
from carla_capture.townsim.scene.textures import ENTRANCE_TEXTURES, SHOP_TEXTURES, UPPER_FLOOR_TEXTURES, Texture
from dynafill.recording.labels import Tag

BRICK_COLORS = (0x9A5038, 0x7E4434, 0xB07A52, 0x8C7A68, 0xC2A377)
STUCCO_COLORS = (0xD9CDB4, 0xE2DDD2, 0xC9A66B, 0xB9C2C4, 0xCF9A82, 0x9FB09A, 0xA8A49C, 0x8E9DB0, 0xDCC47E)
TRIM_COLORS = (0x28503C, 0x27406B, 0x7A2424, 0x4A3524, 0x2E2E32, 0xB8741E, 0x2A7478)
ROOF_COLORS = (0x8A4430, 0x4A4C52, 0x5E4538)

FLOOR_HEIGHT_M = 3.1
BAY_WIDTH_M = 3.1
FOUNDATION_DEPTH_M = 3  # The foundation is visible where the terrain slopes.
CORNICE_OVERHANG_M = 0.25
CORNICE_HEIGHT_M = 0.3
EAVES_OVERHANG_M = 0.4
RIDGE_HEIGHT_PER_DEPTH = 0.33
HIP_LENGTH_PER_WIDTH = 0.3
AWNING_INSET_M = 0.4
AWNING_PROFILE_YZ_M = ((0, 3.3), (-1.2, 2.95), (-1.2, 2.8), (0, 3.15))
BALCONY_DEPTH_M = 0.9
BALCONY_HEIGHT_M = 0.9

MIN_TALL_FLOOR_COUNT = 3
LOW_PITCHED_ROOF_PROBABILITY = 0.9
TALL_PITCHED_ROOF_PROBABILITY = 0.3
SHOP_BAY_PROBABILITY = 0.8
AWNING_PROBABILITY = 0.4
BALCONY_PROBABILITY = 0.35


def create_building(
    rng: Generator, width_m: float, depth_m: float, floor_count: int, has_shops: bool = False
) -> np.ndarray:
    """Return a building of `width_m` × `depth_m` and `floor_count` floors, with shop windows if `has_shops`."""
    height_m = floor_count * FLOOR_HEIGHT_M
    is_tall = floor_count >= MIN_TALL_FLOOR_COUNT
    parts = _create_facades(rng, width_m, depth_m, floor_count, has_shops)

    stone = Material(Tag.BUILDING, sample_color(rng, STUCCO_COLORS), Texture.STUCCO)
    foundation = create_box((0, 0, -FOUNDATION_DEPTH_M), (width_m, depth_m, 0), stone)
    cornice = create_box(
        (-CORNICE_OVERHANG_M, -CORNICE_OVERHANG_M, height_m),
        (width_m + CORNICE_OVERHANG_M, depth_m + CORNICE_OVERHANG_M, height_m + CORNICE_HEIGHT_M),
        stone,
    )
    parts += [foundation, cornice]

    pitched_roof_probability = TALL_PITCHED_ROOF_PROBABILITY if is_tall else LOW_PITCHED_ROOF_PROBABILITY
    if rng.random() < pitched_roof_probability:
        parts.append(_create_pitched_roof(rng, width_m, depth_m, height_m))
    if has_shops and rng.random() < AWNING_PROBABILITY:
        parts.append(_create_awning(rng, width_m))
    elif is_tall and rng.random() < BALCONY_PROBABILITY:
        parts += _create_balconies(width_m, floor_count, stone)
    return concatenate_meshes(parts)


def _create_facades(
    rng: Generator, width_m: float, depth_m: float, floor_count: int, has_shops: bool
) -> list[np.ndarray]:
    style = int(rng.integers(FACADE_STYLE_COUNT))
    wall_color = sample_color(rng, BRICK_COLORS if is_brick_style(style) else STUCCO_COLORS)
    wall = Material(Tag.BUILDING, wall_color, UPPER_FLOOR_TEXTURES[style], accent_color=sample_color(rng, TRIM_COLORS))
    entrance = wall._replace(texture=ENTRANCE_TEXTURES[style % WALL_STYLE_COUNT])
    matching_shop_textures = SHOP_TEXTURES[style % 3 :: 3]  # These are brick exactly if the upper floors are.

    ground_floor_rise = FLOOR_HEIGHT_M * UP
    upper_height_m = floor_count * FLOOR_HEIGHT_M - FLOOR_HEIGHT_M
    footprint = np.array([(0, 0, 0), (0, depth_m, 0), (width_m, depth_m, 0), (width_m, 0, 0), (0, 0, 0)])
    panels = []
    for left, right in pairwise(footprint):
        wall_length_m = float(np.linalg.norm(right - left))
        bay_count = max(1, round(wall_length_m / BAY_WIDTH_M))
        tile_counts = (bay_count, floor_count - 1)
        panels.append(
            create_panel(left + ground_floor_rise, right + ground_floor_rise, upper_height_m, wall, tile_counts)
        )
        entrance_index = rng.integers(bay_count)
        bay_corners = np.linspace(left, right, bay_count + 1)
        for bay_index, (bay_left, bay_right) in enumerate(pairwise(bay_corners)):
            if bay_index == entrance_index:
                material = entrance
            elif has_shops and rng.random() < SHOP_BAY_PROBABILITY:
                shop_texture = sample_item(rng, matching_shop_textures)
                material = wall._replace(texture=shop_texture, accent_color=sample_color(rng, TRIM_COLORS))
            else:
                material = wall
            panels.append(create_panel(bay_left, bay_right, FLOOR_HEIGHT_M, material))
    return panels


def _create_pitched_roof(rng: Generator, width_m: float, depth_m: float, wall_height_m: float) -> np.ndarray:
    """Return a gable roof or a hip roof."""
    eaves = [
        (x, y, wall_height_m + CORNICE_HEIGHT_M)
        for x in (-EAVES_OVERHANG_M, width_m + EAVES_OVERHANG_M)
        for y in (-EAVES_OVERHANG_M, depth_m + EAVES_OVERHANG_M)
    ]
    hip_length_m = sample_item(rng, (0.0, HIP_LENGTH_PER_WIDTH * width_m))
    ridge_z_m = wall_height_m + RIDGE_HEIGHT_PER_DEPTH * depth_m
    ridge = [(x, depth_m / 2, ridge_z_m) for x in (hip_length_m, width_m - hip_length_m)]
    tiles = Material(Tag.BUILDING, sample_color(rng, ROOF_COLORS), Texture.COBBLESTONES, tile_size_m=3.0)
    return create_convex_hull(eaves + ridge, tiles)


def _create_awning(rng: Generator, width_m: float) -> np.ndarray:
    points = [(x, y, z) for x in (AWNING_INSET_M, width_m - AWNING_INSET_M) for y, z in AWNING_PROFILE_YZ_M]
    fabric = Material(Tag.BUILDING, sample_color(rng, TRIM_COLORS, jitter=0.25), Texture.PLANKS, tile_size_m=8.0)
    return create_convex_hull(points, fabric)


def _create_balconies(width_m: float, floor_count: int, material: Material) -> list[np.ndarray]:
    """Return a balcony across the middle half of each upper floor."""
    return [
        create_box((0.25 * width_m, -BALCONY_DEPTH_M, z), (0.75 * width_m, 0, z + BALCONY_HEIGHT_M), material)
        for z in FLOOR_HEIGHT_M * np.arange(1, floor_count)
    ]
