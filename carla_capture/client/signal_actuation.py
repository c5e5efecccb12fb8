"""Replaces CARLA's fixed-time traffic lights, at which a car waits 14 s on average, by actuated control."""

import carla
import numpy as np

from carla_capture.client.conversions import convert_transform_to_pose
from carla_capture.client.vehicle_states import VehicleStates
from dynafill.recording.poses import YAW, convert_pose_to_matrix
from town_graphs.signal_control import SignalController, SignalTiming

SIGNAL_TIMING = SignalTiming(green_s=6.0, yellow_s=1.0, clearance_s=2.0)
MAX_WAITING_SPEED_M_S = 0.5

# The box in which a vehicle requests green, in the axes of the lane at the center of a light's trigger volume.
DETECTION_BOX_MIN_M = (-30.0, -8.0, -3.0)
DETECTION_BOX_MAX_M = (4.0, 8.0, 3.0)
MIN_HEADING_COSINE = 0.5  # between a vehicle in that box and the lane


class SignalActuator:
    """Freezes the traffic lights of `world`, and switches them as vehicles approach. `ego_id` has priority."""

    def __init__(self, world: carla.World, ego_id: int) -> None:
        self._world = world
        self._ego_id = ego_id
        # A light without a controller reports no durations, and requesting its group would crash the server.
        lights = world.get_actors().filter("traffic.traffic_light")
        self._lights = sorted((light for light in lights if light.get_green_time() > 0), key=lambda light: light.id)
        self._light_indices = {light.id: index for index, light in enumerate(self._lights)}  # by actor id
        groups = {self._get_group(light) for light in self._lights}
        self._controller = SignalController([list(group) for group in sorted(groups)], SIGNAL_TIMING)

        carla_map = world.get_map()
        stop_poses = np.reshape([_get_stop_pose(carla_map, light) for light in self._lights], (-1, 6))  # [L, 6]
        self._stop_yaws_deg = stop_poses[:, YAW]  # [L]
        self._stop_from_world = np.linalg.inv(convert_pose_to_matrix(stop_poses))  # [L, 4, 4]
        world.freeze_all_traffic_lights(True)

    def update_lights(self, vehicles: VehicleStates, time_step_s: float) -> None:
        """Advance the lights by `time_step_s`, given all `vehicles`."""
        is_approaching = self._detect_vehicles(vehicles)  # [L, N]
        is_waiting = vehicles.speeds_m_s < MAX_WAITING_SPEED_M_S  # [N]
        is_ego_light = is_approaching[:, vehicles.ids == self._ego_id].any(axis=1)  # [L]
        is_in_ego_queue = is_waiting & is_approaching[is_ego_light].any(axis=0)  # [N]
        requested_lights = self._collect_lights(is_approaching.any(axis=1), vehicles.ids[is_waiting])
        priority_lights = self._collect_lights(is_ego_light, vehicles.ids[is_in_ego_queue])
        requested_lights -= self._find_conflicting_lights(priority_lights)
        self._controller.update_states(requested_lights, time_step_s)
        for light, state in zip(self._lights, self._controller.states.tolist()):
            if int(light.get_state()) != state:  # the server's state, so that a lost call is repeated
                light.set_state(carla.TrafficLightState.values[state])

    def _get_group(self, light: carla.TrafficLight) -> tuple[int, ...]:
        """Return the sorted indices of the lights at the junction of `light`."""
        member_ids = {member.id for member in light.get_group_traffic_lights() if member}
        return tuple(index for light_id, index in self._light_indices.items() if light_id in member_ids)

    def _find_conflicting_lights(self, light_indices: set[int]) -> set[int]:
        """Return the other lights at the junctions of `light_indices`."""
        groups = [group for group in self._controller.groups if light_indices.intersection(group)]
        return set().union(*groups) - light_indices

    def _detect_vehicles(self, vehicles: VehicleStates) -> np.ndarray:
        """Return whether each light has each of `vehicles` in its detection box, [L, N]."""
        rotations = self._stop_from_world[:, :3, :3]  # [L, 3, 3]
        translations_m = self._stop_from_world[:, None, :3, 3]  # [L, 1, 3]
        positions_m = vehicles.positions_m @ rotations.transpose(0, 2, 1) + translations_m  # [L, N, 3]
        is_in_box = ((positions_m > DETECTION_BOX_MIN_M) & (positions_m < DETECTION_BOX_MAX_M)).all(axis=2)  # [L, N]
        heading_cosines = np.cos(np.radians(vehicles.poses[:, YAW] - self._stop_yaws_deg[:, None]))  # [L, N]
        return is_in_box & (heading_cosines > MIN_HEADING_COSINE)

    def _collect_lights(self, is_approached: np.ndarray, waiting_ids: np.ndarray) -> set[int]:
        """Return the lights that are `is_approached` [L], and those at which the server has the vehicles `waiting_ids`.

        A light that controls several streets has no meaningful detection box, and would otherwise stay red.
        """
        waiting_vehicles = self._world.get_actors(waiting_ids.tolist())
        lights = [vehicle.get_traffic_light() for vehicle in waiting_vehicles if vehicle.is_at_traffic_light()]
        obeyed_indices = {
            self._light_indices[light.id] for light in lights if light and light.id in self._light_indices
        }
        return obeyed_indices.union(np.flatnonzero(is_approached).tolist())


def _get_stop_pose(carla_map: carla.Map, light: carla.TrafficLight) -> np.ndarray:
    """Return the pose [6] of the lane of `carla_map` at the center of the trigger volume of `light`."""
    center = light.get_transform().transform(light.trigger_volume.location)
    return convert_transform_to_pose(carla_map.get_waypoint(carla.Location(center)).transform)
