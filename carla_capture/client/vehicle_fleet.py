"""The vehicles of the dynamic world other than the ego: spawning them, and replacing those that are removed."""

import carla
import numpy as np

from carla_capture.client.conversions import build_pose, convert_pose_to_transform
from carla_capture.client.vehicle_removal import JamDetector, find_stray_vehicles
from carla_capture.client.vehicle_states import VehicleStates
from carla_capture.planning.types import SpawnPlan
from dynafill.recording.poses import POSITION, convert_pose_to_matrix

SPAWN_OFFSET = build_pose(z_m=0.3)  # CARLA does not spawn an actor that touches the road
VEHICLE_TYPE_FRACTIONS = {"car": 0.62, "van": 0.1, "truck": 0.1, "bus": 0.03, "bicycle": 0.1, "motorcycle": 0.05}
RESPAWN_CLEARANCE_M = 20.0  # from every other vehicle, so that one that approaches can brake
MIN_HIDDEN_DISTANCE_M = 20.0  # behind the camera; from there, not even a truck's shadow at sunset reaches the image


def is_out_of_view(positions_m: np.ndarray, camera_pose: np.ndarray) -> np.ndarray:
    """Return whether a vehicle at each of `positions_m` [N, 3] has no effect on the images at `camera_pose` [6]."""
    forward_vector = convert_pose_to_matrix(camera_pose)[:3, 0]
    return (positions_m - camera_pose[POSITION]) @ forward_vector < -MIN_HIDDEN_DISTANCE_M


class VehicleFleet:
    """Keeps the vehicles of `spawn_plan` on `carla_map`, driven by the Traffic Manager on `manager_port` of `client`.

    `rng` draws each from `blueprints`. One whose initial position is occupied is left out.
    """

    def __init__(
        self,
        client: carla.Client,
        carla_map: carla.Map,
        manager_port: int,
        blueprints: list[carla.ActorBlueprint],
        spawn_plan: SpawnPlan,
        rng: np.random.Generator,
    ) -> None:
        self._client = client
        self._manager_port = manager_port
        self._blueprints = blueprints
        self._spawn_plan = spawn_plan
        self._rng = rng
        self._jam_detector = JamDetector(carla_map)
        self.autopilot_ids: list[int] = []
        self.released_ids: list[int] = []  # to be destroyed by the next `remove_vehicles`
        self.spawn_count = 0

        vehicle_types = [_get_vehicle_type(blueprint) for blueprint in blueprints]
        weights = np.array([VEHICLE_TYPE_FRACTIONS.get(name, 0) / vehicle_types.count(name) for name in vehicle_types])
        self._blueprint_probabilities = weights / weights.sum()
        self._spawn_vehicles(spawn_plan.vehicle_poses)
        self._target_count = self.spawn_count

    def remove_vehicles(self, vehicles: VehicleStates, time_s: float, is_hidden: np.ndarray) -> None:
        """Remove those of `vehicles` that are stray, or jammed at the simulated `time_s` and `is_hidden` [N].

        A vehicle that is missing from `vehicles` has been destroyed by the server or by the Traffic Manager.
        """
        is_own = np.isin(vehicles.ids, self.autopilot_ids)
        is_jammed = self._jam_detector.find_jammed_vehicles(vehicles, time_s)
        is_removed = find_stray_vehicles(vehicles, self._spawn_plan) | (is_jammed & is_hidden)

        # Destroying a vehicle that is on autopilot can crash the client, so each is released one call earlier.
        commands: list[object] = [carla.command.DestroyActor(vehicle_id) for vehicle_id in self.released_ids]
        self.released_ids = vehicles.ids[is_own & is_removed].tolist()
        self.autopilot_ids = vehicles.ids[is_own & ~is_removed].tolist()
        commands += self.build_release_commands(self.released_ids)
        if commands:
            self._client.apply_batch_sync(commands)

    def respawn_vehicle(self, vehicles: VehicleStates, camera_pose: np.ndarray) -> None:
        """Replace one removed vehicle, if there is one, clear of `vehicles` and out of view of `camera_pose` [6].

        On CARLA, a new actor is in the color image a few ticks before it is in depth and labels.
        """
        if len(self.autopilot_ids) >= self._target_count:
            return
        poses = self._spawn_plan.vehicle_poses  # [M, 6]
        distances_m = np.linalg.norm(poses[:, None, POSITION] - vehicles.positions_m, axis=2)  # [M, N]
        is_clear = (distances_m > RESPAWN_CLEARANCE_M).all(axis=1)
        candidate_poses = poses[is_clear & is_out_of_view(poses[:, POSITION], camera_pose)]
        if len(candidate_poses):
            self._spawn_vehicles(self._rng.choice(candidate_poses, size=1))

    def build_release_commands(self, vehicle_ids: list[int]) -> list[object]:
        """Return the commands that turn off the autopilot of `vehicle_ids`."""
        return [carla.command.SetAutopilot(vehicle_id, False, self._manager_port) for vehicle_id in vehicle_ids]

    def _spawn_vehicles(self, poses: np.ndarray) -> None:
        commands = []
        for pose in poses:
            blueprint = self._blueprints[self._rng.choice(len(self._blueprints), p=self._blueprint_probabilities)]
            if blueprint.has_attribute("color"):
                colors = blueprint.get_attribute("color").recommended_values
                blueprint.set_attribute("color", self._rng.choice(colors))
            spawn = carla.command.SpawnActor(blueprint, convert_pose_to_transform(pose + SPAWN_OFFSET))
            enable_autopilot = carla.command.SetAutopilot(carla.command.FutureActor, True, self._manager_port)
            commands.append(spawn.then(enable_autopilot))
        spawned_ids = [response.actor_id for response in self._client.apply_batch_sync(commands) if not response.error]
        self.autopilot_ids += spawned_ids
        self.spawn_count += len(spawned_ids)


def _get_vehicle_type(blueprint: carla.ActorBlueprint) -> str:
    """Return the `base_type` of `blueprint`, or infer it: releases before 0.9.14, and two later cars, lack it."""
    if blueprint.has_attribute("base_type"):
        base_type = blueprint.get_attribute("base_type").as_str().lower()
        if base_type:
            return base_type
    return "car" if blueprint.get_attribute("number_of_wheels").as_int() == 4 else "bicycle"
