"""Serializes the state of all actors, which the world's stream sends after each tick."""

import numpy as np

from carla_capture.townsim.protocol import ACTOR_RECORD_DTYPE, WIRE_POSE_ORDER
from carla_capture.townsim.simulation.world import NO_PARENT, World
from town_graphs.signal_control import TrafficLightState


def encode_actor_records(world: World) -> bytes:
    """Return one ACTOR_RECORD_DTYPE record for each actor of `world`."""
    bodies = world.bodies
    records = np.zeros(len(bodies), ACTOR_RECORD_DTYPE)
    records["id"] = bodies["id"]
    records["is_active"] = 1
    records["velocity"] = bodies["velocity"]
    records["pose"] = bodies["pose"][:, WIRE_POSE_ORDER]
    for index, actor in enumerate(world.actors.values()):
        if actor.parent_id != NO_PARENT:
            records["pose"][index] = world.get_world_pose(actor)[WIRE_POSE_ORDER]

    is_walker = bodies["is_walker"]
    records["walker_control"][is_walker] = bodies["walker_control"][is_walker]
    _fill_vehicle_fields(records, world)
    _fill_traffic_light_fields(records, world)
    return records.view(np.uint8).tobytes()


def _fill_vehicle_fields(records: np.ndarray, world: World) -> None:
    bodies = world.bodies
    is_vehicle = bodies["is_vehicle"]
    records["vehicle_control"][is_vehicle] = bodies["vehicle_control"][is_vehicle]

    # Where no light controls a vehicle, its index is -1, which selects the appended default.
    surface_indices = bodies["surface_index"][is_vehicle]
    light_indices = world.traffic_lights.layout.controlling_light_indices[surface_indices]
    light_states = np.append(world.traffic_lights.states, [TrafficLightState.GREEN])
    light_ids = np.array([*world.traffic_light_ids, 0])
    signals = records["vehicle_signals"]
    signals["speed_limit_kmh"][is_vehicle] = world.speed_limits_kmh[surface_indices]
    signals["is_at_light"][is_vehicle] = light_indices >= 0
    signals["light_state"][is_vehicle] = light_states[light_indices]
    signals["light_id"][is_vehicle] = light_ids[light_indices]


def _fill_traffic_light_fields(records: np.ndarray, world: World) -> None:
    controller = world.traffic_lights
    lights = records["traffic_light"][: len(world.traffic_light_ids)]  # they are the first actors
    lights["sign_id"] = np.arange(len(lights))
    lights["durations_s"] = controller.timing
    lights["elapsed_s"] = controller.elapsed_s
    lights["is_frozen"] = controller.is_frozen
    lights["state"] = controller.states
