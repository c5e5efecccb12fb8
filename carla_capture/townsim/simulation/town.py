"""The parts of a loaded map that never change."""

import copy
import zlib
from functools import cached_property
from typing import Self

import numpy as np

from carla_capture.townsim.render.renderer import Renderer
from carla_capture.townsim.scene.builder import Scene, build_scene
from carla_capture.townsim.scene.road_surface import RoadSurface
from carla_capture.townsim.scene.traffic_lights import plan_traffic_lights
from town_graphs import TownError
from town_graphs.lanes import Lane, read_opendrive
from town_graphs.opendrive.lane_types import LaneType
from town_graphs.opendrive.normalization import normalize_opendrive
from town_graphs.streets import street_graph

MAX_LANE_LENGTH_KM = 300  # a kilometer has up to 35,000 triangles, and the rasterizer can index 2²⁴
SPAWN_POINT_SLICE = slice(4, -7, 11)  # of a lane's points, which are about 1 m apart
SPAWN_OFFSET_M = (0, 0, 0.3)  # CARLA's spawn points are above the road


class Town:
    """The map `xodr` with its traffic lights and scenery, which follows from the map's text and `scenery_seed`.

    Errors refer to the map as `name`.
    """

    def __init__(self, name: str, xodr: str, scenery_seed: int) -> None:
        self.xodr = normalize_opendrive(xodr, name).xodr  # clients receive this text, and parse it themselves
        self.road_map = read_opendrive(self.xodr, name, normalize=False)
        lanes = self.road_map.get_lanes(LaneType.DRIVING)
        lane_length_km = sum(lane.length_m for lane in lanes) / 1000
        if lane_length_km > MAX_LANE_LENGTH_KM:
            raise TownError(
                f"{name} must have at most {MAX_LANE_LENGTH_KM} km of lanes for townsim, got {lane_length_km:,.0f} km"
            )
        self._seed = zlib.crc32(f"{scenery_seed} {self.xodr}".encode())
        self.road_surface = RoadSurface(self.road_map)
        self.traffic_light_layout = plan_traffic_lights(street_graph(self.road_map), self.road_surface)
        self.spawn_poses = [pose for lane in lanes if not lane.is_in_junction for pose in _get_spawn_poses(lane)]

    @cached_property
    def scene(self) -> Scene:
        """The static mesh and the parked cars. They are built on first use."""
        return build_scene(self.road_map, self.road_surface, np.random.default_rng(self._seed))

    @cached_property
    def renderer(self) -> Renderer:
        """The renderer of `scene`."""
        return Renderer(self.scene.mesh, self.scene.textures, self._seed)

    def replace_scene(self, scene: Scene) -> Self:
        """Return a copy of this town that has `scene`. It shares the renderer if the static mesh is the same."""
        town = copy.copy(self)
        town.scene = scene
        if scene.mesh is self.scene.mesh:
            town.renderer = self.renderer
        else:
            vars(town).pop("renderer", None)
        return town


def _get_spawn_poses(lane: Lane) -> np.ndarray:
    """Return level poses [N, 6] along `lane`."""
    positions = lane.points[SPAWN_POINT_SLICE] + SPAWN_OFFSET_M
    roll_and_pitch_deg = np.zeros((len(positions), 2))
    return np.column_stack([positions, roll_and_pitch_deg, np.degrees(lane.yaw_rad[SPAWN_POINT_SLICE])])
