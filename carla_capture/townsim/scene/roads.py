"""The paved surfaces: roadways, curbs and sidewalks."""

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.bridges import DECK_THICKNESS_M, create_deck_underside
from carla_capture.townsim.scene.curbs import Curb
from carla_capture.townsim.scene.mesh import UP, Material
from carla_capture.townsim.scene.primitives import create_prism, create_ribbon
from carla_capture.townsim.scene.road_markings import create_stripes
from carla_capture.townsim.scene.road_surface import CURB_HEIGHT_M
from carla_capture.townsim.scene.sampling import sample_color, sample_item
from carla_capture.townsim.scene.terrain import MIN_BRIDGE_HEIGHT_M, Terrain
from carla_capture.townsim.scene.textures import Texture
from dynafill.recording.labels import Tag
from town_graphs.lanes import Lane, RoadMap
from town_graphs.opendrive.lane_types import LaneType

ASPHALT_COLORS = (0x626264,)
SIDEWALK_COLORS = (0xA39E94, 0x9A9A9A, 0xA8917E)
CURBSTONE = Material(Tag.SIDEWALK, 0xB4B2AC, Texture.WORN)
RETAINING_WALL = Material(Tag.WALL, 0x908C84, Texture.COBBLESTONES, tile_size_m=4.0)
MANHOLE_COVER = Material(Tag.ROAD, 0x45403C, Texture.SLABS, tile_size_m=0.5)

# The asphalt is wider than its lane, which closes the gaps between lanes.
STREET_OVERLAP_M = 0.3
JUNCTION_OVERLAP_M = 1.5
SHOULDER_FILL_WIDTH_M = 4.2  # Covers the widest shoulder or parking bay.
CURBSTONE_WIDTH_M = 0.18
WALL_FOUNDATION_DEPTH_M = 1

# Coplanar surfaces are a few millimeters apart, which prevents z-fighting.
SHOULDER_FILL_DEPTH_M = 0.002
CURBSTONE_ELEVATION_M = 0.004
PATCH_ELEVATION_M = 0.002
PATCH_ELEVATION_STEP_M = 0.0002
MANHOLE_ELEVATION_M = 0.007

MEAN_PATCH_SPACING_M = 35
PATCH_LENGTH_RANGE_M = (1, 6)
PATCH_OFFSET_RANGE_M = (-0.9, 0.9)
PATCH_WIDTH_RANGE_M = (0.6, 1.6)
MEAN_MANHOLE_SPACING_M = 60
MANHOLE_OFFSET_RANGE_M = (-1, 1)
MANHOLE_RADIUS_M = 0.36

# A polyline keeps the points at which its quantized heading, width or slope changes.
HEADING_LEVELS_PER_RAD = 20
WIDTH_LEVELS_PER_M = 10
SLOPE_LEVELS_PER_M = 200
MAX_VERTEX_SPACING_POINTS = 10


def create_paving(road_map: RoadMap, curbs: list[Curb], terrain: Terrain, rng: Generator) -> list[np.ndarray]:
    """Return the roadways of `road_map` and the sidewalks along `curbs`, with walls or decks above `terrain`."""
    asphalt = Material(Tag.ROAD, sample_color(rng, ASPHALT_COLORS, jitter=0.07), Texture.ASPHALT, tile_size_m=5.0)
    sidewalk_color = sample_color(rng, SIDEWALK_COLORS)
    sidewalk_texture = sample_item(rng, (Texture.SLABS, Texture.COBBLESTONES))
    sidewalk = Material(Tag.SIDEWALK, sidewalk_color, sidewalk_texture, tile_size_m=3.0)
    parts = []
    for lane in road_map.get_lanes(LaneType.DRIVING):
        parts += _create_roadway(lane, asphalt, terrain)
        if not lane.is_in_junction:
            parts += _create_repair_patches(lane, asphalt, rng)
            parts += _create_manhole_covers(lane, rng)
    for curb in curbs:
        parts += _create_roadside(curb, asphalt, sidewalk, terrain)
    return parts


def _create_roadway(lane: Lane, asphalt: Material, terrain: Terrain) -> list[np.ndarray]:
    is_vertex = _select_vertices(lane.points, lane.yaw_rad, lane.width_m)
    overlap_m = JUNCTION_OVERLAP_M if lane.is_in_junction else STREET_OVERLAP_M
    half_widths_m = lane.width_m[is_vertex] / 2 + overlap_m
    right_offsets = lane.right_vectors[is_vertex] * half_widths_m[:, None]
    left_edge = lane.points[is_vertex] - right_offsets
    right_edge = lane.points[is_vertex] + right_offsets
    return [create_ribbon(left_edge, right_edge, asphalt), *create_deck_underside(left_edge, right_edge, terrain)]


def _create_roadside(curb: Curb, asphalt: Material, sidewalk: Material, terrain: Terrain) -> list[np.ndarray]:
    """Return the cross-section from the shoulder to the wall behind the sidewalk, swept along `curb`."""
    headings_rad = np.arctan2(curb.outward_vectors[:, 0], curb.outward_vectors[:, 1])
    is_vertex = _select_vertices(curb.points, headings_rad, curb.sidewalk_width_m)
    outward = curb.outward_vectors[is_vertex]  # [n, 3], as are all polylines below
    curb_bottom = curb.points[is_vertex]
    curb_top = curb_bottom + CURB_HEIGHT_M * UP
    curbstone_front = curb_top + CURBSTONE_ELEVATION_M * UP
    shoulder_edge = curb_bottom - SHOULDER_FILL_WIDTH_M * outward
    shoulder_depth = SHOULDER_FILL_DEPTH_M * UP
    wall_top = curb_top + outward * curb.sidewalk_width_m[is_vertex, None]

    # The wall reaches into the terrain, except on a bridge, where it is the side of the deck.
    clearances_m = terrain.get_clearances_m(wall_top)
    is_bridge = clearances_m > MIN_BRIDGE_HEIGHT_M
    wall_heights_m = np.where(is_bridge, DECK_THICKNESS_M + CURB_HEIGHT_M, clearances_m + WALL_FOUNDATION_DEPTH_M)
    wall_bottom = wall_top - wall_heights_m[:, None] * UP
    wall_bottom[:, 2] = np.maximum(wall_bottom[:, 2], terrain.base_height_m)

    return [
        *create_deck_underside(shoulder_edge, wall_top - CURB_HEIGHT_M * UP, terrain),
        create_ribbon(shoulder_edge - shoulder_depth, curb_bottom - shoulder_depth, asphalt),
        create_ribbon(curb_bottom, curb_top, CURBSTONE, facing=-outward[1:]),
        create_ribbon(curbstone_front, curbstone_front + CURBSTONE_WIDTH_M * outward, CURBSTONE),
        create_ribbon(curb_top, wall_top, sidewalk),
        create_ribbon(wall_top, wall_bottom, RETAINING_WALL, facing=outward[1:]),
    ]


def _select_vertices(points: np.ndarray, headings_rad: np.ndarray, widths_m: np.ndarray) -> np.ndarray:
    """Return which of `points` [n, 3] a mesh needs: all in bends, and few on straight sections."""
    heading_levels = np.unwrap(headings_rad) * HEADING_LEVELS_PER_RAD
    width_levels = widths_m * WIDTH_LEVELS_PER_M
    slope_levels = np.gradient(points[:, 2]) * SLOPE_LEVELS_PER_M
    levels = np.round(np.column_stack([heading_levels, width_levels, slope_levels]))  # [n, 3]
    has_change = np.diff(levels, axis=0).any(axis=1)  # [n - 1]
    is_periodic_sample = np.arange(len(points)) % MAX_VERTEX_SPACING_POINTS == 0
    return np.append(has_change, True) | np.append(True, has_change) | is_periodic_sample


def _create_repair_patches(lane: Lane, asphalt: Material, rng: Generator) -> list[np.ndarray]:
    patch_count = rng.poisson(lane.length_m / MEAN_PATCH_SPACING_M)
    patches = []
    for index, start_m in enumerate(rng.uniform(0, lane.length_m, patch_count)):
        material = asphalt._replace(color=sample_color(rng, [asphalt.color], jitter=0.09))
        end_m = min(start_m + rng.uniform(*PATCH_LENGTH_RANGE_M), lane.length_m)
        offset_m = rng.uniform(*PATCH_OFFSET_RANGE_M)
        width_m = rng.uniform(*PATCH_WIDTH_RANGE_M)
        elevation_m = PATCH_ELEVATION_M + PATCH_ELEVATION_STEP_M * index
        patches.append(create_stripes(lane, offset_m, width_m, [(start_m, end_m)], material, elevation_m))
    return patches


def _create_manhole_covers(lane: Lane, rng: Generator) -> list[np.ndarray]:
    cover_count = rng.poisson(lane.length_m / MEAN_MANHOLE_SPACING_M)
    covers = []
    for point_index in rng.integers(len(lane.points), size=cover_count):
        offset_m = rng.uniform(*MANHOLE_OFFSET_RANGE_M)
        bottom = lane.points[point_index] + lane.right_vectors[point_index] * offset_m
        top = bottom + MANHOLE_ELEVATION_M * UP
        covers.append(create_prism(bottom, top, MANHOLE_RADIUS_M, MANHOLE_COVER, side_count=10))
    return covers
