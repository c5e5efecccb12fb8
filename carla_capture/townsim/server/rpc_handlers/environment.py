"""RPC methods for the weather and the scenery."""

from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.faults.camera_faults import OLD_RELEASE_TAGS
from carla_capture.townsim.faults.schedule import FaultType
from carla_capture.townsim.protocol import WORLD_STREAM_ID, BoundingBoxMessage, encode_transform
from carla_capture.townsim.render.sky import Weather
from carla_capture.townsim.server.rpc_method import RpcMethodTable
from carla_capture.townsim.server.simulator import Simulator

MAX_WEATHER_VALUE = 1e6
ANY_TAG = 255  # carla.CityObjectLabel.Any

METHODS = RpcMethodTable()


@METHODS.register_handler
def get_weather_parameters(simulator: Simulator) -> Weather:
    """Return the current weather."""
    return simulator.world.weather


@METHODS.register_handler
def set_weather_parameters(simulator: Simulator, weather: Weather) -> None:
    """Apply `weather`."""
    for name, value in weather._asdict().items():
        if not abs(value) < MAX_WEATHER_VALUE:
            raise RpcRequestError(f"weather {name} must be finite and under {MAX_WEATHER_VALUE:,.0f}, got {value:g}")
    simulator.world.weather = weather


@METHODS.register_handler
def query_lights_state(_simulator: Simulator, _client_id: str) -> list:
    """Return the street lamps that can be switched, of which there are none."""
    return []


@METHODS.register_handler
def update_lights_state(_simulator: Simulator, _client_id: str, _lamps: list, _discard_client: bool) -> None:
    """Do nothing, since no street lamp can be switched."""


@METHODS.register_handler
def set_annotations_traverse_translucency(simulator: Simulator, is_enabled: bool) -> None:
    """Accept only a false `is_enabled`."""
    if simulator.faults.is_triggered(FaultType.LOST_WORLD_STREAM):  # this is capture's first call after a map load
        simulator.streams.evict_subscribers(WORLD_STREAM_ID)
    if is_enabled:
        raise RpcRequestError("annotations cannot traverse translucency, because townsim's glass is opaque")


@METHODS.register_handler
def get_environment_objects(simulator: Simulator, requested_tag: int) -> list:
    """Return the parked vehicles and the plants that have `requested_tag`. townsim lists no other objects."""
    is_old_release = simulator.faults.is_triggered(FaultType.OLD_RELEASE)
    messages = []
    for item in simulator.episode.map_objects.list_objects():
        tag = int(OLD_RELEASE_TAGS[item.tag] if is_old_release else item.tag)
        if requested_tag not in (tag, ANY_TAG):
            continue
        center, box_rotation = encode_transform(item.center_pose)
        box = BoundingBoxMessage(center, item.half_extent_m.tolist(), box_rotation)
        x, y, z = center
        base_location = [x, y, z - box.half_extent_m[2]]
        messages.append([[base_location, box_rotation], box, item.id, item.name, tag])
    return messages


@METHODS.register_handler
def enable_environment_objects(simulator: Simulator, object_ids: list[int], is_enabled: bool) -> None:
    """Show the objects `object_ids` if `is_enabled`, and hide them otherwise."""
    simulator.episode.map_objects.set_enabled(object_ids, is_enabled)


@METHODS.register_handler
def unload_map_layer(simulator: Simulator, layer_mask: int) -> None:
    """Remove the objects of the layers in `layer_mask`, if the map has layers."""
    simulator.episode.map_objects.unload_layers(layer_mask)
