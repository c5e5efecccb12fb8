"""The actors of one episode, and how a time step changes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.protocol import ActorDescription
from carla_capture.townsim.render.sky import Weather
from carla_capture.townsim.render.triangle_buffer import MeshInstance
from carla_capture.townsim.scene.pedestrians import get_person_appearance
from carla_capture.townsim.scene.traffic_lights import TrafficLightController
from carla_capture.townsim.scene.vehicle_specs import VEHICLE_COLORS, VEHICLE_SPECS
from carla_capture.townsim.simulation.blueprints import PERSON_ID_BY_BLUEPRINT, parse_color
from carla_capture.townsim.simulation.physics import BODY_DTYPE, move_vehicles, move_walkers
from carla_capture.townsim.simulation.town import Town
from dynafill.recording.labels import Tag
from dynafill.recording.poses import POSITION, convert_matrix_to_pose, convert_pose_to_matrix

NO_PARENT = 0
EGO_ROLE_NAME = "hero"
MIN_SPAWN_DISTANCE_M = 3  # between the origins of two vehicles
WALKER_RADIUS_M = 0.3
DEFAULT_SPEED_LIMIT_KMH = 30.0
SPAWN_COLLISION_MESSAGE = "Spawn failed because of collision at spawn position"  # as CARLA words it


@dataclass
class Actor:
    """The identity and appearance of an actor. Its physical state is in `World.bodies`."""

    id: int
    description: ActorDescription
    parent_id: int = NO_PARENT
    tags: tuple[int, ...] = ()  # semantic
    color: int = 0  # 0xRRGGBB, of a vehicle
    lamp_flags: int = 0  # the `carla.VehicleLightState` of a vehicle

    @property
    def type_id(self) -> str:
        """The name of its blueprint."""
        return self.description.type_id


class World:
    """The actors, weather and traffic lights in `town`. New actors take their ids from the ascending `actor_ids`."""

    def __init__(self, town: Town, actor_ids: Iterator[int]) -> None:
        self.town = town
        self._actor_ids = actor_ids
        self.time_s = 0.0
        self.weather = Weather()
        self.actors: dict[int, Actor] = {}  # by id, in the order of `bodies`
        self.bodies = np.zeros(0, BODY_DTYPE)  # by ascending id: the traffic lights, the spectator, then all others
        self.hidden_parked_car_indices: set[int] = set()
        self.extra_scenery: list[MeshInstance] = []  # that is not part of `town`
        self.ego_id: int | None = None  # of the vehicle whose role is EGO_ROLE_NAME
        self.speed_limits_kmh = np.full(len(town.road_surface.points), DEFAULT_SPEED_LIMIT_KMH)  # [lane point]

        self.traffic_lights = TrafficLightController(town.traffic_light_layout)
        light_description = ActorDescription(0, "traffic.traffic_light", [])
        light_poses = town.traffic_light_layout.poses
        self.traffic_light_ids = [self.spawn_actor(light_description, pose).id for pose in light_poses]
        self.spectator = self.spawn_actor(ActorDescription(0, "spectator", []), np.zeros(6))

    def validate_actor_id(self, actor_id: int) -> None:
        """Raise `RpcRequestError` unless an actor has `actor_id`."""
        if actor_id not in self.actors:
            raise RpcRequestError(f"no actor with id {actor_id}")

    def get_body(self, actor_id: int) -> np.void:
        """Return the record of `actor_id` in `bodies`: a writable view, valid until an actor is added or removed."""
        return self.bodies[self._get_body_index(actor_id)]

    def _get_body_index(self, actor_id: int) -> int:
        self.validate_actor_id(actor_id)
        return int(self.bodies["id"].searchsorted(actor_id))

    def get_world_pose(self, actor: Actor) -> np.ndarray:
        """Return the pose [6] of `actor` in world coordinates."""
        pose = self.get_body(actor.id)["pose"]
        if actor.parent_id == NO_PARENT:
            return pose
        parent_pose = self.get_world_pose(self.actors[actor.parent_id])
        return _compose_poses(tuple(parent_pose.tolist()), tuple(pose.tolist())).copy()

    def spawn_actor(self, description: ActorDescription, pose: np.ndarray, parent_id: int = NO_PARENT) -> Actor:
        """Add an actor of `description` at `pose` [6], which is relative to `parent_id` if it has one."""
        actor = Actor(next(self._actor_ids), description, parent_id)
        if parent_id != NO_PARENT:
            self.validate_actor_id(parent_id)
        body = np.zeros(1, BODY_DTYPE)
        body["id"] = actor.id
        body["pose"] = pose
        body["is_simulated"] = parent_id == NO_PARENT
        if actor.type_id in VEHICLE_SPECS:
            self._validate_clearance(pose[POSITION])
            _initialize_vehicle(actor, body)
            if description.attribute_values.get("role_name") == EGO_ROLE_NAME:
                self.ego_id = actor.id
        elif actor.type_id in PERSON_ID_BY_BLUEPRINT:
            _initialize_walker(actor, body)
        self.actors[actor.id] = actor
        self.bodies = np.concatenate([self.bodies, body], dtype=BODY_DTYPE)
        return actor

    def _validate_clearance(self, position: np.ndarray) -> None:
        vehicle_positions = self.bodies["pose"][self.bodies["is_vehicle"], POSITION]
        if (np.linalg.norm(vehicle_positions - position, axis=1) < MIN_SPAWN_DISTANCE_M).any():
            raise RpcRequestError(SPAWN_COLLISION_MESSAGE)

    def destroy_actor(self, actor_id: int) -> None:
        """Remove the actor `actor_id`. Its children stay where they are in the world."""
        body_index = self._get_body_index(actor_id)
        if actor_id <= self.spectator.id:
            raise RpcRequestError(f"actor {actor_id} is part of the map, so it cannot be destroyed")
        for actor in self.actors.values():
            if actor.parent_id == actor_id:
                self.get_body(actor.id)["pose"] = self.get_world_pose(actor)
                actor.parent_id = NO_PARENT
        self.bodies = np.delete(self.bodies, body_index)
        del self.actors[actor_id]
        if actor_id == self.ego_id:
            self.ego_id = None

    def advance_time(self, time_step_s: float) -> None:
        """Move the vehicles and the walkers, and update the traffic lights, by `time_step_s`."""
        self.time_s += time_step_s
        bodies = self.bodies
        for has_type, move_bodies in ((bodies["is_vehicle"], move_vehicles), (bodies["is_walker"], move_walkers)):
            is_moving = has_type & bodies["is_simulated"]
            if is_moving.any():
                moving_bodies = bodies[is_moving]  # a copy
                move_bodies(moving_bodies, self.town.road_surface, time_step_s)
                bodies[is_moving] = moving_bodies
        self.traffic_lights.advance_time(bodies["surface_index"][bodies["is_vehicle"]], time_step_s)


@lru_cache  # the sensors of a rig share their pose, and each tick needs it several times
def _compose_poses(parent_pose: tuple[float, ...], relative_pose: tuple[float, ...]) -> np.ndarray:
    world_from_parent, parent_from_child = convert_pose_to_matrix(np.array([parent_pose, relative_pose]))
    return convert_matrix_to_pose(world_from_parent @ parent_from_child)


def _initialize_vehicle(actor: Actor, body: np.ndarray) -> None:
    spec = VEHICLE_SPECS[actor.type_id]
    body["is_vehicle"] = True
    body["half_extent_m"] = np.divide([spec.length_m, spec.width_m, spec.height_m], 2)
    actor.tags = (spec.tag,) if spec.wheel_count == 4 else (spec.tag, Tag.RIDER)
    color_text = actor.description.attribute_values.get("color")
    actor.color = VEHICLE_COLORS[0] if color_text is None else parse_color(color_text)


def _initialize_walker(actor: Actor, body: np.ndarray) -> None:
    height_m = get_person_appearance(PERSON_ID_BY_BLUEPRINT[actor.type_id]).height_m
    body["is_walker"] = True
    body["half_extent_m"] = (WALKER_RADIUS_M, WALKER_RADIUS_M, height_m / 2)
    actor.tags = (Tag.PEDESTRIAN,)
