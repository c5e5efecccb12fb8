"""RPC methods for the server's version, time, maps and streams."""

import logging

from carla_capture.townsim import protocol
from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.faults.camera_faults import OLD_RELEASE_VERSION
from carla_capture.townsim.faults.schedule import FaultType
from carla_capture.townsim.server.episode import LAYERED_MAP_SUFFIX
from carla_capture.townsim.server.rpc_method import RpcMethodTable
from carla_capture.townsim.server.simulator import Simulator
from town_graphs.catalogue import SHIPPED_TOWN_PATHS

logger = logging.getLogger(__name__)

MAP_DIRECTORY = "Townsim/Maps"
MAX_TIME_STEP_S = 10.0

METHODS = RpcMethodTable()


@METHODS.register_handler
def version(simulator: Simulator) -> str:
    """Return the CARLA release that the server imitates."""
    return OLD_RELEASE_VERSION if simulator.faults.is_triggered(FaultType.OLD_RELEASE) else protocol.CARLA_VERSION


@METHODS.register_handler
def tick_cue(simulator: Simulator) -> int:
    """Advance by one frame, and return its number."""
    simulator.synchronous_tick_count += 1
    simulator.run_tick()
    return simulator.frame


@METHODS.register_handler
def get_episode_settings(simulator: Simulator) -> protocol.EpisodeSettings:
    """Return the current settings."""
    return simulator.settings


@METHODS.register_handler
def set_episode_settings(simulator: Simulator, settings: protocol.EpisodeSettings) -> int:
    """Apply `settings`, and return the current frame number."""
    time_step_s = settings.fixed_time_step_s
    if not 0 <= time_step_s <= MAX_TIME_STEP_S:
        raise RpcRequestError(f"fixed_delta_seconds must be from 0 to {MAX_TIME_STEP_S:g}, got {time_step_s:g}")
    simulator.settings = settings
    return simulator.frame


@METHODS.register_handler
def load_new_episode(simulator: Simulator, map_path: str, reset_settings: bool, layer_mask: int) -> None:
    """Load the layers in `layer_mask` of `map_path`, or of the current map if it is empty.

    `reset_settings` restores the default settings.
    """
    logger.info("loading %r after %d synchronous ticks", map_path, simulator.synchronous_tick_count)
    simulator.load_map(map_path, layer_mask)
    if reset_settings:
        simulator.settings = protocol.DEFAULT_EPISODE_SETTINGS


@METHODS.register_handler
def copy_opendrive_to_file(simulator: Simulator, xodr: str, _generation_parameters: list) -> None:
    """Keep the OpenDRIVE XML `xodr`, which the client loads next."""
    simulator.uploaded_xodr = xodr


@METHODS.register_handler
def get_episode_info(simulator: Simulator) -> list:
    """Return the episode's id, and the token of the world's stream."""
    return [simulator.episode.id, [simulator.streams.create_token(protocol.WORLD_STREAM_ID)]]


@METHODS.register_handler
def get_sensor_token(simulator: Simulator, stream_id: int) -> list:
    """Return the token of `stream_id`. A client calls this just before it subscribes."""
    simulator.streams.expect_subscriber(stream_id)
    return [simulator.streams.create_token(stream_id)]


@METHODS.register_handler
def get_available_maps(_simulator: Simulator) -> list:
    """Return the paths of the shipped towns, with and without layers."""
    return [f"/{MAP_DIRECTORY}/{name}{suffix}" for name in SHIPPED_TOWN_PATHS for suffix in ("", LAYERED_MAP_SUFFIX)]


@METHODS.register_handler
def get_map_info(simulator: Simulator) -> list:
    """Return the path and the spawn points of the current map."""
    spawn_transforms = [protocol.encode_transform(pose) for pose in simulator.world.town.spawn_poses]
    return [f"{MAP_DIRECTORY}/{simulator.episode.map_name}", spawn_transforms]


@METHODS.register_handler
def get_map_data(simulator: Simulator) -> str:
    """Return the OpenDRIVE XML of the current map."""
    return simulator.world.town.xodr
