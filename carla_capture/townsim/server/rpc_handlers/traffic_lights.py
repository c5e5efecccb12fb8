"""RPC methods for the traffic lights."""

from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.protocol import WireLightState
from carla_capture.townsim.server.rpc_method import RpcMethodTable
from carla_capture.townsim.server.simulator import Simulator
from carla_capture.townsim.simulation.world import World

METHODS = RpcMethodTable()


def _get_light_index(world: World, actor_id: int) -> int:
    if actor_id not in world.traffic_light_ids:
        raise RpcRequestError(f"no traffic light with id {actor_id}")
    return world.traffic_light_ids.index(actor_id)


@METHODS.register_handler
def set_traffic_light_state(simulator: Simulator, actor_id: int, state: WireLightState) -> None:
    """Switch the light `actor_id` to `state`."""
    simulator.world.traffic_lights.states[_get_light_index(simulator.world, actor_id)] = state


@METHODS.register_handler
def freeze_all_traffic_lights(simulator: Simulator, is_frozen: bool) -> None:
    """Stop all lights from switching by themselves if `is_frozen`, and resume otherwise."""
    simulator.world.traffic_lights.is_frozen = is_frozen


@METHODS.register_handler
def reset_all_traffic_lights(simulator: Simulator) -> None:
    """Return all lights to their initial state."""
    simulator.world.traffic_lights.reset_states()


@METHODS.register_handler
def get_group_traffic_lights(simulator: Simulator, actor_id: int) -> list[int]:
    """Return the ids of all lights at the junction of the light `actor_id`."""
    world = simulator.world
    light_index = _get_light_index(world, actor_id)
    group = next(group for group in world.traffic_lights.layout.groups if light_index in group)
    return [world.traffic_light_ids[index] for index in group]
