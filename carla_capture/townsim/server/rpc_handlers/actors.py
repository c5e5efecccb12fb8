"""RPC methods that spawn, describe, control and destroy actors."""

import numpy as np

from carla_capture.townsim import protocol
from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.faults.schedule import FaultType
from carla_capture.townsim.sensors.registry import SENSORS
from carla_capture.townsim.server.rpc_method import RpcMethodTable
from carla_capture.townsim.server.simulator import Simulator
from carla_capture.townsim.simulation.blueprints import build_actor_definitions
from carla_capture.townsim.simulation.physics import clamp_velocity
from carla_capture.townsim.simulation.world import NO_PARENT, SPAWN_COLLISION_MESSAGE, Actor, World
from dynafill.recording.poses import POSITION, convert_pose_to_matrix

ZERO_VECTOR = (0.0, 0.0, 0.0)
TRIGGER_HALF_EXTENT_M = (1.5, 0.9, 1.0)

METHODS = RpcMethodTable()


def _describe_actor(simulator: Simulator, actor: Actor) -> protocol.ActorMessage:
    is_sensor = actor.id in simulator.episode.sensors
    return protocol.ActorMessage(
        id=actor.id,
        parent_id=actor.parent_id,
        description=actor.description,
        bounding_box=get_actor_bounding_box(simulator, actor.id),
        tags=bytes(actor.tags),
        stream_token=simulator.streams.create_token(actor.id) if is_sensor else b"",
    )


@METHODS.register_handler
def get_actor_definitions(simulator: Simulator) -> list:
    """Return the blueprint library."""
    sensor_attributes = {blueprint_id: spec.attributes for blueprint_id, spec in SENSORS.items()}
    has_heavy_trucks = simulator.faults.is_triggered(FaultType.OVERSIZED_VEHICLES)
    return build_actor_definitions(sensor_attributes, has_heavy_trucks=has_heavy_trucks)


@METHODS.register_handler
def get_spectator(simulator: Simulator) -> protocol.ActorMessage:
    """Describe the spectator."""
    return _describe_actor(simulator, simulator.world.spectator)


@METHODS.register_handler
def get_actors_by_id(simulator: Simulator, actor_ids: list[int]) -> list[protocol.ActorMessage]:
    """Describe those of `actor_ids` that exist."""
    actors = simulator.world.actors
    return [_describe_actor(simulator, actors[actor_id]) for actor_id in actor_ids if actor_id in actors]


@METHODS.register_handler
def get_actor_bounding_box(simulator: Simulator, actor_id: int) -> protocol.BoundingBoxMessage:
    """Return the box of `actor_id` in its own frame, or an empty box if it does not exist."""
    if actor_id not in simulator.world.actors:  # an error would abort the client's Traffic Manager
        return protocol.BoundingBoxMessage(ZERO_VECTOR, ZERO_VECTOR, ZERO_VECTOR)
    if actor_id in simulator.world.traffic_light_ids:
        return _get_trigger_volume(simulator.world, actor_id)
    body = simulator.world.get_body(actor_id)
    half_extent_m = body["half_extent_m"].tolist()
    center_height_m = half_extent_m[2] if body["is_vehicle"] else 0.0  # only a vehicle's origin is on the ground
    return protocol.BoundingBoxMessage((0.0, 0.0, center_height_m), half_extent_m, ZERO_VECTOR, actor_id)


def _get_trigger_volume(world: World, light_id: int) -> protocol.BoundingBoxMessage:
    """Return the box on the road in which a vehicle obeys `light_id`. CARLA reports it as that light's bounding box."""
    layout = world.traffic_lights.layout
    light_index = world.traffic_light_ids.index(light_id)
    light_from_world = np.linalg.inv(convert_pose_to_matrix(layout.poses[light_index]))
    *center_m, _ = (light_from_world @ np.append(layout.stop_positions[light_index], 1)).tolist()
    return protocol.BoundingBoxMessage(center_m, TRIGGER_HALF_EXTENT_M, ZERO_VECTOR, light_id)


@METHODS.register_handler
def spawn_actor(
    simulator: Simulator, description: protocol.ActorDescription, transform: protocol.WireTransform
) -> protocol.ActorMessage:
    """Spawn an actor of `description` at `transform`."""
    return spawn_actor_with_parent(simulator, description, transform, NO_PARENT, _attachment_type=0, _socket_name="")


@METHODS.register_handler
def spawn_actor_with_parent(
    simulator: Simulator,
    description: protocol.ActorDescription,
    transform: protocol.WireTransform,
    parent_id: int,
    _attachment_type: int,
    _socket_name: str,
) -> protocol.ActorMessage:
    """Spawn an actor of `description`, rigidly attached to `parent_id` at the relative `transform`."""
    if description.type_id.startswith("vehicle.") and simulator.faults.is_triggered(FaultType.SPAWN_FAILURE):
        raise RpcRequestError(SPAWN_COLLISION_MESSAGE)
    actor = simulator.episode.spawn_actor(description, protocol.decode_transform(transform), parent_id)
    return _describe_actor(simulator, actor)


@METHODS.register_handler
def destroy_actor(simulator: Simulator, actor_id: int) -> bool:
    """Remove `actor_id`."""
    simulator.episode.destroy_actor(actor_id)
    return True


@METHODS.register_handler
def set_actor_transform(simulator: Simulator, actor_id: int, transform: protocol.WireTransform) -> None:
    """Teleport `actor_id` to `transform`."""
    simulator.world.get_body(actor_id)["pose"] = protocol.decode_transform(transform)


@METHODS.register_handler
def set_actor_location(simulator: Simulator, actor_id: int, location: protocol.WireVector) -> None:
    """Teleport `actor_id` to `location`, and keep its rotation."""
    position = protocol.decode_transform((location, ZERO_VECTOR))[POSITION]
    simulator.world.get_body(actor_id)["pose"][POSITION] = position


@METHODS.register_handler
def set_actor_target_velocity(simulator: Simulator, actor_id: int, velocity: protocol.WireVector) -> None:
    """Set the `velocity` of `actor_id`, in m/s."""
    simulator.world.get_body(actor_id)["velocity"] = clamp_velocity(np.array(velocity))


@METHODS.register_handler
def set_actor_simulate_physics(simulator: Simulator, actor_id: int, is_enabled: bool) -> None:
    """Stop `actor_id`, and let physics move it from now on only if `is_enabled`."""
    body = simulator.world.get_body(actor_id)
    body["is_simulated"] = is_enabled
    body["velocity"] = 0


@METHODS.register_handler
def set_actor_autopilot(simulator: Simulator, actor_id: int, _is_enabled: bool) -> None:
    """Check that `actor_id` exists. The autopilot itself runs in the client."""
    simulator.world.validate_actor_id(actor_id)


@METHODS.register_handler
def apply_control_to_vehicle(simulator: Simulator, actor_id: int, control: protocol.VehicleControl) -> None:
    """Apply `control` to `actor_id` until it gets another."""
    simulator.world.get_body(actor_id)["vehicle_control"] = control


@METHODS.register_handler
def apply_control_to_walker(simulator: Simulator, actor_id: int, control: protocol.WalkerControl) -> None:
    """Apply `control` to `actor_id` until it gets another."""
    simulator.world.get_body(actor_id)["walker_control"] = control


@METHODS.register_handler
def set_vehicle_light_state(simulator: Simulator, actor_id: int, light_state: int | tuple[int]) -> None:
    """Switch the lights of `actor_id` to the flags `light_state`, which only a batch command sends unwrapped."""
    simulator.world.validate_actor_id(actor_id)
    simulator.world.actors[actor_id].lamp_flags = light_state if isinstance(light_state, int) else light_state[0]


@METHODS.register_handler
def get_vehicle_light_states(simulator: Simulator) -> list:
    """Return the id and the light state of each vehicle."""
    bodies = simulator.world.bodies
    vehicle_ids = bodies["id"][bodies["is_vehicle"]].tolist()
    return [[actor_id, simulator.world.actors[actor_id].lamp_flags] for actor_id in vehicle_ids]
