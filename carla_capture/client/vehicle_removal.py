"""Finds the vehicles that must be removed: those that have left the road network, and those in a jam."""

from typing import NamedTuple

import carla
import numpy as np

from carla_capture.client.conversions import convert_point_to_location
from carla_capture.client.vehicle_states import VehicleStates
from carla_capture.planning.types import SpawnPlan

DEAD_END_RADIUS_M = 3.0
# Beyond these limits a vehicle has been flung by a physics error, and can hang the Traffic Manager.
MAX_SPEED_M_S = 70.0
MAX_HEIGHT_OFFSET_M = 30.0  # from the closest height at which a vehicle was spawned

STANDSTILL_RADIUS_M = 1.0  # a vehicle that pushes against an obstacle still has a speed
JUNCTION_STANDSTILL_TIMEOUT_S = 10.0
STANDSTILL_TIMEOUT_S = 45.0  # longer than a red phase, and half of the Traffic Manager's, which removes in plain view


class Standstill(NamedTuple):
    """Since `start_time_s`, a vehicle has stayed within `STANDSTILL_RADIUS_M` of `position_m` [3]."""

    position_m: np.ndarray
    start_time_s: float


def find_stray_vehicles(vehicles: VehicleStates, spawn_plan: SpawnPlan) -> np.ndarray:
    """Return whether each of `vehicles` has reached a dead end of `spawn_plan`, or has been flung off the road, [N]."""
    spawn_heights_m = np.append(spawn_plan.vehicle_poses[:, 2], spawn_plan.ego_pose[2])
    height_offsets_m = np.abs(vehicles.positions_m[:, 2, None] - spawn_heights_m).min(axis=1)  # [N]
    is_plausible = (vehicles.speeds_m_s < MAX_SPEED_M_S) & (height_offsets_m < MAX_HEIGHT_OFFSET_M)  # false for NaN
    dead_end_distances_m = np.linalg.norm(vehicles.positions_m[:, None] - spawn_plan.dead_end_points, axis=2)  # [N, D]
    return ~is_plausible | (dead_end_distances_m < DEAD_END_RADIUS_M).any(axis=1)


class JamDetector:
    """Measures for how long each vehicle on `carla_map` has been stationary."""

    def __init__(self, carla_map: carla.Map) -> None:
        self._map = carla_map
        self._standstills: dict[int, Standstill] = {}  # by actor id

    def find_jammed_vehicles(self, vehicles: VehicleStates, time_s: float) -> np.ndarray:
        """Record `vehicles` at the simulated `time_s`, and return whether each has exceeded its timeout, [N]."""
        standstills = {}
        for vehicle_id, position_m in zip(vehicles.ids.tolist(), vehicles.positions_m):
            current = Standstill(position_m, time_s)
            previous = self._standstills.get(vehicle_id, current)
            is_stationary = np.linalg.norm(position_m - previous.position_m) < STANDSTILL_RADIUS_M
            standstills[vehicle_id] = previous if is_stationary else current
        self._standstills = standstills
        return np.array([self._has_timed_out(standstill, time_s) for standstill in standstills.values()], bool)

    def _has_timed_out(self, standstill: Standstill, time_s: float) -> bool:
        duration_s = time_s - standstill.start_time_s
        if duration_s < JUNCTION_STANDSTILL_TIMEOUT_S:
            return False
        waypoint = self._map.get_waypoint(convert_point_to_location(standstill.position_m))
        return waypoint.is_junction or duration_s >= STANDSTILL_TIMEOUT_S
