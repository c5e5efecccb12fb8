"""Detached houses, and the walls, fences and hedges in front of them. The axes of a lot are as in `buildings`."""

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.buildings import BRICK_COLORS, STUCCO_COLORS, create_building
from carla_capture.townsim.scene.mesh import Material, concatenate_meshes, transform_mesh
from carla_capture.townsim.scene.primitives import create_box, create_panel
from carla_capture.townsim.scene.sampling import sample_color, sample_item
from carla_capture.townsim.scene.textures import Texture
from carla_capture.townsim.scene.vegetation import create_bush, sample_foliage_material
from dynafill.recording.labels import Tag

FRONT_YARD_DEPTH_RANGE_M = (3, 5)
SIDE_YARD_WIDTH_M = 2
MAX_FLOOR_COUNT = 2
SHRUB_COUNT = 2
SHRUB_SIDE_MARGIN_M = 1
SHRUB_CENTER_YZ_M = (1.8, 0.5)
SHRUB_RADIUS_RANGE_M = (0.6, 1.1)

BOUNDARY_HEIGHT_RANGE_M = (0.9, 1.9)
BOUNDARY_BOTTOM_Z_M = -1  # Below the ground, so that no gap shows on a slope.
WALL_THICKNESS_M = 0.3
BOARD_THICKNESS_M = 0.06
HEDGE_THICKNESS_M = 0.8
PICKET_HEIGHT_M = 1.15
PICKET_WIDTH_M = 0.09
PICKET_SPACING_M = 0.3
RAIL_BOTTOMS_Z_M = (0.2, 0.9)

COPING = Material(Tag.WALL, 0xA9A59C, Texture.WORN)
BOARD_COLORS = (0x8A6A48, 0x6A6258)
PICKET_COLORS = (0x23272A, 0xE4E2DA, 0x2C4A36)


def create_house(rng: Generator, width_m: float, depth_m: float) -> np.ndarray:
    """Return a detached house with a front yard, on a lot of `width_m` × `depth_m`."""
    yard_depth_m = rng.uniform(*FRONT_YARD_DEPTH_RANGE_M)
    floor_count = int(rng.integers(1, MAX_FLOOR_COUNT + 1))
    building = create_building(rng, width_m - 2 * SIDE_YARD_WIDTH_M, depth_m - yard_depth_m, floor_count)
    building = transform_mesh(building, (SIDE_YARD_WIDTH_M, yard_depth_m, 0), yaw_rad=0)
    shrubs = []
    for x in rng.uniform(SHRUB_SIDE_MARGIN_M, width_m - SHRUB_SIDE_MARGIN_M, SHRUB_COUNT):
        radius_m = rng.uniform(*SHRUB_RADIUS_RANGE_M)
        foliage = sample_foliage_material(rng)
        shrubs.append(create_bush(rng, np.array([x, *SHRUB_CENTER_YZ_M]), radius_m, foliage))
    boundary = create_lot_boundary(rng, width_m)
    return concatenate_meshes([building, boundary, *shrubs])


def create_lot_boundary(rng: Generator, width_m: float) -> np.ndarray:
    """Return a wall, a fence or a hedge along the front of a lot of `width_m`."""
    create_boundary = sample_item(
        rng, (_create_brick_wall, _create_stone_wall, _create_board_fence, _create_picket_fence, _create_hedge)
    )
    height_m = rng.uniform(*BOUNDARY_HEIGHT_RANGE_M)
    return create_boundary(rng, width_m, height_m)


def _create_brick_wall(rng: Generator, width_m: float, height_m: float) -> np.ndarray:
    bricks = Material(Tag.WALL, sample_color(rng, BRICK_COLORS), Texture.BRICKS, tile_size_m=2.0)
    return _create_wall(width_m, height_m, bricks)


def _create_stone_wall(rng: Generator, width_m: float, height_m: float) -> np.ndarray:
    stones = Material(Tag.WALL, sample_color(rng, STUCCO_COLORS), Texture.COBBLESTONES, tile_size_m=3.0)
    return _create_wall(width_m, height_m, stones)


def _create_wall(width_m: float, height_m: float, material: Material) -> np.ndarray:
    wall = create_box((0, 0, BOUNDARY_BOTTOM_Z_M), (width_m, WALL_THICKNESS_M, height_m), material)
    coping = create_box((0, -0.04, height_m), (width_m, 0.34, height_m + 0.08), COPING)
    return concatenate_meshes([wall, coping])


def _create_board_fence(rng: Generator, width_m: float, height_m: float) -> np.ndarray:
    boards = Material(Tag.FENCE, sample_color(rng, BOARD_COLORS), Texture.PLANKS)
    return create_box((0, 0, BOUNDARY_BOTTOM_Z_M), (width_m, BOARD_THICKNESS_M, height_m), boards)


def _create_picket_fence(rng: Generator, width_m: float, _height_m: float) -> np.ndarray:
    paint = Material(Tag.FENCE, sample_item(rng, PICKET_COLORS))
    pickets = []
    for x in np.arange(0, width_m - 0.1, PICKET_SPACING_M):
        start = (x, 0, 0)
        end = (x + PICKET_WIDTH_M, 0, 0)
        # A panel is one-sided, so each picket has two.
        pickets.append(create_panel(end, start, PICKET_HEIGHT_M, paint))
        pickets.append(create_panel(start, end, PICKET_HEIGHT_M, paint))
    rails = [create_box((0, 0.01, z), (width_m, 0.05, z + 0.07), paint) for z in RAIL_BOTTOMS_Z_M]
    return concatenate_meshes(pickets + rails)


def _create_hedge(rng: Generator, width_m: float, height_m: float) -> np.ndarray:
    foliage = sample_foliage_material(rng)
    return create_box((0, 0, BOUNDARY_BOTTOM_Z_M), (width_m, HEDGE_THICKNESS_M, height_m), foliage)
