"""The decks and piers of elevated roads."""

import numpy as np

from carla_capture.townsim.scene.mesh import UP, Material
from carla_capture.townsim.scene.primitives import create_prism, create_ribbon
from carla_capture.townsim.scene.road_surface import RoadSurface
from carla_capture.townsim.scene.terrain import MIN_BRIDGE_HEIGHT_M, Terrain
from carla_capture.townsim.scene.textures import Texture
from dynafill.recording.labels import Tag

DECK_THICKNESS_M = 1.0
PIER_SPACING_POINTS = 12  # Lane points are about 1 m apart.
PIER_RADIUS_M = 0.6
PIER_FOUNDATION_DEPTH_M = 1.0
MIN_PIER_LANE_DISTANCE_M = 5.0
CONCRETE = Material(Tag.BRIDGE, 0xA5A29B, Texture.STUCCO)


def create_deck_underside(left_edge: np.ndarray, right_edge: np.ndarray, terrain: Terrain) -> list[np.ndarray]:
    """Return the underside of the surface between `left_edge` and `right_edge` [n, 3], where it is above `terrain`."""
    clearances_m = np.maximum(terrain.get_clearances_m(left_edge), terrain.get_clearances_m(right_edge))
    is_point_elevated = clearances_m > DECK_THICKNESS_M
    if not is_point_elevated.any():
        return []
    deck_offset = DECK_THICKNESS_M * UP
    underside = create_ribbon(left_edge - deck_offset, right_edge - deck_offset, CONCRETE, facing=-UP)
    is_segment_elevated = is_point_elevated[:-1] | is_point_elevated[1:]
    return [underside[is_segment_elevated.repeat(2)]]


def create_piers(polyline: np.ndarray, terrain: Terrain, road_surface: RoadSurface) -> list[np.ndarray]:
    """Return the piers from `terrain` up to `polyline` [n, 3], except those that would stand on `road_surface`."""
    tops = polyline[PIER_SPACING_POINTS // 2 :: PIER_SPACING_POINTS]
    tops = tops[terrain.get_clearances_m(tops) > MIN_BRIDGE_HEIGHT_M]
    bases = np.column_stack([tops[:, :2], terrain.get_heights_m(tops)])
    nearest_lane_points = road_surface.points[road_surface.find_nearest_indices(bases)]
    lane_distances_m = np.linalg.norm((nearest_lane_points - bases)[:, :2], axis=1)
    is_nearest_lane_on_bridge = nearest_lane_points[:, 2] > tops[:, 2] - DECK_THICKNESS_M
    is_clear = (lane_distances_m > MIN_PIER_LANE_DISTANCE_M) | is_nearest_lane_on_bridge
    starts = bases[is_clear] - PIER_FOUNDATION_DEPTH_M * UP
    ends = tops[is_clear] - DECK_THICKNESS_M * UP
    return [create_prism(start, end, PIER_RADIUS_M, CONCRETE, side_count=8) for start, end in zip(starts, ends)]
