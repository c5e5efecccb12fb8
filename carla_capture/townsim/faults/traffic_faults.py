"""Injects what makes traffic harder on CARLA: slow lights, high speed limits, collisions and inexact physics."""

import numpy as np

from carla_capture.townsim.faults.movable_props import MovableProps
from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType
from carla_capture.townsim.scene.vehicle_specs import MIN_OVERSIZED_LENGTH_M
from carla_capture.townsim.simulation.world import World
from dynafill.recording.poses import YAW
from town_graphs.polylines import compute_arc_lengths_m
from town_graphs.signal_control import SignalTiming

CARLA_SIGNAL_TIMING = SignalTiming(green_s=10.0, yellow_s=3.0, clearance_s=2.0)  # from its TrafficLightController.h
HIGHWAY_SPEED_LIMIT_KMH = 90.0
BRAKING_DISTANCE_M = 80.0  # before the end of a lane, where the default speed limit applies again

MIN_TURNING_STEER = 0.15  # of the control's range
JAM_INTERVAL_S = 120.0  # after which the next vehicle that turns gets stuck

BLOCKED_WALKER_ID_INTERVAL = 3  # the walkers whose id is a multiple of it are blocked once
OBSTACLE_DISTANCE_M = 3.0  # which such a walker travels first
OBSTACLE_DURATION_S = 20.0

YAW_NOISE_DEG = 4e-5  # for each tick in motion: two servers are typically 5 mm apart after several hundred frames


class TrafficFaultInjector:
    """Injects the traffic faults of `schedule` into `world`, which has just been loaded."""

    def __init__(self, world: World, schedule: FaultSchedule) -> None:
        self._world = world
        self._schedule = schedule
        self._noise_rng = np.random.default_rng()  # unseeded, so that it differs between two servers
        self._next_jam_time_s = 0.0
        self._release_times_s: dict[int, float] = {}  # of the walkers that have reached their obstacle, by id

        surface = world.town.road_surface
        lanes = world.town.road_map.lanes
        self._is_in_junction = np.zeros(len(surface.points), bool)  # [lane point]
        for lane_id, lane_slice in surface.lane_slices.items():
            self._is_in_junction[lane_slice] = lanes[lane_id].is_in_junction

        if schedule.is_triggered(FaultType.FIXED_TIME_LIGHTS):
            world.traffic_lights.use_fixed_timing(CARLA_SIGNAL_TIMING)
        if schedule.is_triggered(FaultType.HIGH_SPEED_LIMITS):
            self._raise_speed_limits()
        self._props = MovableProps(world) if schedule.is_triggered(FaultType.MOVABLE_PROPS) else None

    def inject_faults(self, time_step_s: float) -> None:
        """Inject the faults of a tick of `time_step_s`. Call it before the world advances."""
        is_triggered = self._schedule.is_triggered
        if is_triggered(FaultType.OVERSIZED_VEHICLES):
            self._jam_oversized_vehicles()
        if is_triggered(FaultType.JUNCTION_JAMS) and self._world.time_s >= self._next_jam_time_s:
            self._jam_one_vehicle()
        if is_triggered(FaultType.WALKER_OBSTACLES):
            self._block_walkers()
        if self._props:
            self._props.push_props(time_step_s)
        if is_triggered(FaultType.PHYSICS_NOISE) and self._world.ego_id is not None:
            ego = self._world.get_body(self._world.ego_id)
            if ego["velocity"].any():
                ego["pose"][YAW] += self._noise_rng.normal(0, YAW_NOISE_DEG)

    def _raise_speed_limits(self) -> None:
        town = self._world.town
        for lane_id, lane_slice in town.road_surface.lane_slices.items():
            lane = town.road_map.lanes[lane_id]
            remaining_lengths_m = lane.length_m - compute_arc_lengths_m(lane.points)
            self._world.speed_limits_kmh[lane_slice][remaining_lengths_m > BRAKING_DISTANCE_M] = HIGHWAY_SPEED_LIMIT_KMH

    def _jam_oversized_vehicles(self) -> None:
        indices = self._find_turning_vehicles()
        lengths_m = 2 * self._world.bodies["half_extent_m"][indices, 0]
        self._immobilize_bodies(indices[lengths_m >= MIN_OVERSIZED_LENGTH_M])

    def _jam_one_vehicle(self) -> None:
        indices = self._find_turning_vehicles()
        if len(indices):
            self._immobilize_bodies(indices[:1])
            self._next_jam_time_s = self._world.time_s + JAM_INTERVAL_S

    def _find_turning_vehicles(self) -> np.ndarray:
        """Return the indices of the bodies of the vehicles, except the ego, that are turning in a junction."""
        bodies = self._world.bodies
        is_traffic = bodies["is_vehicle"] & bodies["is_simulated"] & (bodies["id"] != self._world.ego_id)
        is_turning = np.abs(bodies["vehicle_control"]["steer"]) > MIN_TURNING_STEER
        return np.flatnonzero(is_traffic & is_turning & self._is_in_junction[bodies["surface_index"]])

    def _immobilize_bodies(self, indices: np.ndarray) -> None:
        self._world.bodies["is_simulated"][indices] = False
        self._world.bodies["velocity"][indices] = 0

    def _block_walkers(self) -> None:
        world = self._world
        bodies = world.bodies
        has_obstacle = bodies["is_walker"] & (bodies["id"] % BLOCKED_WALKER_ID_INTERVAL == 0)
        indices = np.flatnonzero(has_obstacle & (bodies["traveled_m"] > OBSTACLE_DISTANCE_M))
        release_times_s = [
            self._release_times_s.setdefault(walker_id, world.time_s + OBSTACLE_DURATION_S)
            for walker_id in bodies["id"][indices].tolist()
        ]
        is_released = world.time_s >= np.array(release_times_s)
        bodies["is_simulated"][indices[is_released]] = True
        self._immobilize_bodies(indices[~is_released])
