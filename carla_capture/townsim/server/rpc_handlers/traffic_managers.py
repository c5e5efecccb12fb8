"""RPC methods for Traffic Managers, which themselves run in clients: their directory, and the graph they load."""

import zlib

from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.faults.schedule import FaultType
from carla_capture.townsim.server.rpc_handlers.episodes import MAP_DIRECTORY
from carla_capture.townsim.server.rpc_method import RpcMethodTable
from carla_capture.townsim.server.simulator import Simulator
from town_graphs.lanes import cook_autopilot_graph

METHODS = RpcMethodTable()


@METHODS.register_handler
def is_traffic_manager_running(simulator: Simulator, port: int) -> bool:
    """Return whether a Traffic Manager is registered on `port`."""
    return port in simulator.traffic_manager_hosts


@METHODS.register_handler
def get_traffic_manager_running(simulator: Simulator, port: int) -> list:
    """Return the host and the port of the Traffic Manager on `port`. The host is empty if there is none."""
    return [simulator.traffic_manager_hosts.get(port, ""), port]


@METHODS.register_handler
def add_traffic_manager_running(simulator: Simulator, address: tuple[str, int]) -> bool:
    """Register a Traffic Manager at `address`, which is its host and port."""
    host, port = address
    simulator.traffic_manager_hosts[port] = host
    return True


@METHODS.register_handler
def destroy_traffic_manager(simulator: Simulator, port: int) -> None:
    """Unregister the Traffic Manager on `port`, if there is one."""
    simulator.traffic_manager_hosts.pop(port, None)


@METHODS.register_handler
def get_required_files(simulator: Simulator, _directory: str) -> list[str]:
    """Return the files that a client must download into its cache: the graph of the map, or none."""
    if not simulator.faults.is_triggered(FaultType.COOKED_GRAPH):
        return []
    # The checksum keeps a cache from confusing two uploaded maps, which have the same name.
    checksum = zlib.crc32(simulator.world.town.xodr.encode())
    return [f"{MAP_DIRECTORY}/TM/{checksum:08x}.bin"]


@METHODS.register_handler
def request_file(simulator: Simulator, path: str) -> bytes:
    """Return the contents of `path`, which `get_required_files` lists."""
    if path not in get_required_files(simulator, ""):
        raise RpcRequestError(f"path must be one of the required files, got {path!r}")
    return cook_autopilot_graph(simulator.world.town.xodr)
