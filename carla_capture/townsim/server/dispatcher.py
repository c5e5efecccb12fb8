"""Routes requests and batch commands to their handlers, and encodes the results."""

from typing import Any, NamedTuple

import msgspec

from carla_capture.townsim import protocol
from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.server.rpc_handlers import actors, environment, episodes, traffic_lights, traffic_managers
from carla_capture.townsim.server.simulator import Simulator
from carla_capture.townsim.simulation.world import NO_PARENT
from town_graphs import TownError

RPC_METHODS = {
    **episodes.METHODS,
    **environment.METHODS,
    **actors.METHODS,
    **traffic_lights.METHODS,
    **traffic_managers.METHODS,
}

# The commands of a batch, by their index in CARLA's rpc/Command.h. Except for spawning, the fields of a command are
# the arguments of an RPC method, of which the first is an actor id.
SPAWN_COMMAND = 0
METHOD_NAME_BY_COMMAND = {
    1: "destroy_actor",
    2: "apply_control_to_vehicle",
    4: "apply_control_to_walker",
    6: "set_actor_transform",
    8: "set_actor_target_velocity",
    14: "set_actor_simulate_physics",
    16: "set_actor_autopilot",
    18: "set_vehicle_light_state",
}


class RpcResponse(NamedTuple):
    """The last two fields of a msgpack-rpc response. A method that fails reports that in `result`."""

    error: str | None = None  # the method could not be called
    result: Any = None


def dispatch_request(simulator: Simulator, method_name: str, arguments: list) -> RpcResponse:
    """Call `method_name` with `arguments` on `simulator`. Malformed arguments raise an exception."""
    if method_name == "apply_batch":
        return RpcResponse(result=_apply_batch(simulator, arguments))
    if method_name not in RPC_METHODS:
        return RpcResponse(error=f"townsim does not implement {method_name}")

    method = RPC_METHODS[method_name]
    try:
        value = method.call_handler(simulator, arguments)
    except (RpcRequestError, TownError) as error:
        encode_error = protocol.encode_value_error if method.has_return_value else protocol.encode_void_error
        return RpcResponse(result=encode_error(str(error)))
    return RpcResponse(result=protocol.encode_value(value) if method.has_return_value else protocol.encode_void())


def _apply_batch(simulator: Simulator, arguments: list) -> list:
    commands, should_tick = msgspec.convert(arguments, tuple[protocol.CommandBatch, bool])
    results = [_apply_command(simulator, command_type, fields) for ((command_type, fields),) in commands]
    if should_tick:
        simulator.run_tick()
    return results


def _apply_command(simulator: Simulator, command_type: int, fields: list, spawned_id: int | None = None) -> list:
    """Return the encoded id of the command's actor, or an error. `spawned_id` replaces the id in `fields`."""
    try:
        if command_type == SPAWN_COMMAND:
            actor_id = _apply_spawn_command(simulator, fields)
        elif command_type in METHOD_NAME_BY_COMMAND:
            actor_id = fields[0] if spawned_id is None else spawned_id
            RPC_METHODS[METHOD_NAME_BY_COMMAND[command_type]].call_handler(simulator, [actor_id, *fields[1:]])
        else:
            raise RpcRequestError(f"townsim does not implement batch command {command_type}")
    except RpcRequestError as error:
        return protocol.encode_value_error(str(error))
    return protocol.encode_value(actor_id)


def _apply_spawn_command(simulator: Simulator, fields: list) -> int:
    description, transform, optional_parent_id, attachment_type, socket_name, next_commands = fields
    has_parent = optional_parent_id[0]
    parent_id = optional_parent_id[1] if has_parent else NO_PARENT
    arguments = [description, transform, parent_id, attachment_type, socket_name]
    actor_id = RPC_METHODS["spawn_actor_with_parent"].call_handler(simulator, arguments).id
    for ((command_type, next_fields),) in next_commands:  # those of `SpawnActor.then`, whose errors are ignored
        _apply_command(simulator, command_type, next_fields, spawned_id=actor_id)
    return actor_id
