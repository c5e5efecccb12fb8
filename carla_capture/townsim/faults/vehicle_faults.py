"""Injects the faults of the ego vehicle and of the scenery around it."""

import math

import numpy as np

from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType
from carla_capture.townsim.render.triangle_buffer import MeshInstance
from carla_capture.townsim.scene.mesh import Material
from carla_capture.townsim.scene.primitives import create_box
from carla_capture.townsim.simulation.physics import MAX_STEER_RAD
from carla_capture.townsim.simulation.town import Town
from carla_capture.townsim.simulation.world import World
from dynafill.recording.labels import Tag
from dynafill.recording.poses import POSITION, YAW, convert_pose_to_matrix
from town_graphs.lanes import LaneId

DRIFT_SPEED_M_S = 0.001
COLLISION_SHIFT_M = 1.2  # to the right
COLLISION_TURN_DEG = 15
PURSUIT_DISTANCE_M = 5.0
MAX_WRONG_PATH_LANE_COUNT = 100
EXTRA_BUILDING_CORNERS_M = ((-9, 3, 0), (9, 9, 12))  # in the ego's frame
EXTRA_BUILDING_COLOR = 0xB0A090


class VehicleFaultInjector:
    """Injects the vehicle faults of `schedule` into `world`."""

    def __init__(self, world: World, schedule: FaultSchedule) -> None:
        self._world = world
        self._schedule = schedule
        self._wrong_path: np.ndarray | None = None  # [N, 3], the part that is still ahead
        self._has_extra_building = False

    def inject_faults(self, time_step_s: float) -> None:
        """Count a tick of `time_step_s`, and inject its faults. Call it before the world advances."""
        world = self._world
        if world.ego_id is None:
            return
        self._schedule.tick_count += 1
        is_triggered = self._schedule.is_triggered
        ego = world.get_body(world.ego_id)
        pose = ego["pose"]
        world_from_ego = convert_pose_to_matrix(pose)
        if is_triggered(FaultType.DRIFT) and ego["is_simulated"]:
            pose[0] += DRIFT_SPEED_M_S * time_step_s
        if is_triggered(FaultType.COLLISION):
            right_vector = world_from_ego[:3, 1]
            pose[POSITION] += COLLISION_SHIFT_M * right_vector
            pose[YAW] += COLLISION_TURN_DEG
        if is_triggered(FaultType.BLOCKED_EGO):
            ego["vehicle_control"]["hand_brake"] = True  # it holds against full throttle
        if is_triggered(FaultType.WRONG_EXIT):
            ego["vehicle_control"]["steer"] = self._pursue_wrong_path(pose, ego["surface_index"])
        if is_triggered(FaultType.EXTRA_BUILDING) and not self._has_extra_building:
            self._has_extra_building = True
            building = create_box(*EXTRA_BUILDING_CORNERS_M, Material(Tag.BUILDING, EXTRA_BUILDING_COLOR))
            world.extra_scenery.append(MeshInstance(building, world_from_ego))

    def _pursue_wrong_path(self, pose: np.ndarray, surface_index: int) -> float:
        """Return the steering control that follows the rightmost path from `pose` [6] by pure pursuit."""
        position = pose[POSITION]
        path = self._wrong_path
        if path is None:
            path = _find_rightmost_path(self._world.town, position, surface_index)
        is_beyond_pursuit_distance = np.linalg.norm(path - position, axis=1) > PURSUIT_DISTANCE_M
        self._wrong_path = path[is_beyond_pursuit_distance.argmax() :]
        ego_from_world = np.linalg.inv(convert_pose_to_matrix(pose))
        forward_m, right_m, _, _ = ego_from_world @ np.append(self._wrong_path[0], [1])
        return np.arctan2(right_m, forward_m) / MAX_STEER_RAD


def _find_rightmost_path(town: Town, position: np.ndarray, surface_index: int) -> np.ndarray:
    """Return the points [N, 3] from `position` on, along the lanes that turn most to the right at each fork."""
    lanes = town.road_map.lanes
    successors = town.road_map.driving_graph

    def compute_turn_sine(lane_id: LaneId) -> float:
        return math.sin(lanes[lane_id].yaw_rad[-1] - lanes[lane_id].yaw_rad[0])

    lane_slices = town.road_surface.lane_slices
    first_id = next(lane_id for lane_id, indices in lane_slices.items() if indices.stop > surface_index)
    lane_ids = [first_id]
    while len(lane_ids) < MAX_WRONG_PATH_LANE_COUNT and successors[lane_ids[-1]]:
        lane_ids.append(max(successors[lane_ids[-1]], key=compute_turn_sine))
    points = np.concatenate([lanes[lane_id].points for lane_id in lane_ids])
    nearest_index = np.linalg.norm(lanes[first_id].points - position, axis=1).argmin()
    return points[nearest_index:]
