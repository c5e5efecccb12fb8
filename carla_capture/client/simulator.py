"""The connection to one server: its identity, its map, its clock and its weather."""

from typing import ClassVar

import carla
import numpy as np

from carla_capture.client.map_objects import (
    PLANT_TAG_NAMES,
    VEHICLE_TAG_NAMES,
    MapObject,
    ObjectBox,
    list_map_objects,
    select_objects,
)
from carla_capture.client.versions import OPAQUE_GLASS_RELEASE, ReportedVersions
from carla_capture.client.weather_presets import get_weather_parameters
from carla_capture.config import LOAD_TIMEOUT_S, TICK_INTERVAL_S, SimulatorType
from carla_capture.errors import CaptureError, WorkerError
from carla_capture.system.network import ServerAddress
from dynafill.recording.labels import Release, compute_dynamic_mask, convert_tags_to_classes

RPC_TIMEOUT_S = 0.9 * LOAD_TIMEOUT_S  # so the client reports its own error before the parent process gives up
CLIENT_THREAD_COUNT = 2
TOWNSIM_MAP_PREFIX = "/Townsim/"
LAYERED_MAP_SUFFIX = "_Opt"  # only these maps can be loaded without parked vehicles or plants
LAYER_UPDATE_DELAY_S = 0.2  # a map lists its objects a few ticks after a layer has been loaded
MAX_WEATHER_ATTEMPTS = 3  # `set_weather` does not wait for the server, and can be lost
WEATHER_TOLERANCE = 1e-3


class SimulatorClient:
    """A client of the server at `address`. It runs in a `WorkerProcess`."""

    # A bit mask of the `carla.MapLayer`s that are never loaded. Unloading one later can crash the server.
    omitted_layer_mask: ClassVar[int] = 0

    # Set by `load_map`.
    world: carla.World
    release: Release
    _tick_timeout_s: float
    _map_objects: list[MapObject]
    _has_vegetation: bool

    def __init__(self, address: ServerAddress) -> None:
        self.client = carla.Client(address.host, address.port, worker_threads=CLIENT_THREAD_COUNT)
        self.client.set_timeout(RPC_TIMEOUT_S)
        self.weather = ""  # the name of the preset that was set last
        self._has_world = False

    def get_versions(self) -> ReportedVersions:
        """Return both versions. This is the only call that is safe with a server of any version."""
        return ReportedVersions(self.client.get_client_version(), self.client.get_server_version())

    def get_simulator_type(self) -> SimulatorType:
        """Return whether the server is CARLA or townsim."""
        is_townsim = all(path.startswith(TOWNSIM_MAP_PREFIX) for path in self.client.get_available_maps())
        return SimulatorType.BUILTIN if is_townsim else SimulatorType.CARLA

    def find_map_name(self, town: str) -> str:
        """Return the server's name for `town`, ignoring case and preferring the layered variant."""
        map_names = [path.rpartition("/")[2] for path in self.client.get_available_maps()]
        names_by_lowercase = {name.lower(): name for name in map_names}
        for candidate in (town + LAYERED_MAP_SUFFIX, town):
            if candidate.lower() in names_by_lowercase:
                return names_by_lowercase[candidate.lower()]
        towns = sorted({name.removesuffix(LAYERED_MAP_SUFFIX) for name in map_names})
        raise CaptureError(f"unknown town {town!r}: choose {', '.join(towns)} or random:SEED, or give a map with --map")

    def load_map(
        self,
        map_name: str | None,
        opendrive_xml: str | None,
        release: Release,
        *,
        has_vegetation: bool,
        tick_timeout_s: float,
    ) -> str:
        """Start a synchronous episode in the server's map `map_name`, or in `opendrive_xml` if that name is None.

        `release` is the server's. Unless `has_vegetation`, the plants that can be removed are. `tick_timeout_s` applies
        to `tick_until`. Return the OpenDRIVE XML of the loaded map.
        """
        self.release = release
        self._has_vegetation = has_vegetation
        self._tick_timeout_s = tick_timeout_s
        settings = carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=TICK_INTERVAL_S)
        self.client.get_world().apply_settings(settings)
        if map_name:
            omitted_mask = self.omitted_layer_mask | (0 if has_vegetation else carla.MapLayer.Foliage)
            layers = carla.MapLayer(carla.MapLayer.All & ~omitted_mask)
            self.world = self.client.load_world(map_name, reset_settings=False, map_layers=layers)
        else:
            parameters = carla.OpendriveGenerationParameters(wall_height=0.0, enable_pedestrian_navigation=False)
            self.world = self.client.generate_opendrive_world(opendrive_xml, parameters, reset_settings=False)
        self._has_world = True
        if release >= OPAQUE_GLASS_RELEASE:
            self.world.set_annotations_traverse_translucency(False)
        self.world.tick(tick_timeout_s)
        self.tick_until(self.get_time_s() + LAYER_UPDATE_DELAY_S)
        if not self.world.get_settings().synchronous_mode:
            raise WorkerError("it left synchronous mode: is another client using it?")
        self._map_objects = list_map_objects(self.world, release)
        if not has_vegetation:
            self._hide_objects(PLANT_TAG_NAMES)
        return self.world.get_map().to_opendrive()

    def get_plant_boxes(self) -> frozenset[ObjectBox]:
        """Return the bounding boxes of the visible plants."""
        plants = select_objects(self._map_objects, PLANT_TAG_NAMES, self.release)
        visible_plants = plants.unremovable + plants.removable if self._has_vegetation else plants.unremovable
        return frozenset(plant.box for plant in visible_plants)

    def find_parked_vehicles(self) -> list[carla.EnvironmentObject]:
        """Return the vehicles that are part of the map."""
        objects = self.world.get_environment_objects(carla.CityObjectLabel.Any)
        tags = np.array([int(item.type) for item in objects], np.uint8)  # in the server's own numbering
        is_dynamic = compute_dynamic_mask(convert_tags_to_classes(tags, self.release))
        return [objects[index] for index in np.flatnonzero(is_dynamic).tolist()]

    def hide_parked_vehicles(self) -> list[MapObject]:
        """Hide the vehicles that are part of the map. Return those that cannot be removed, which stay visible."""
        return self._hide_objects(VEHICLE_TAG_NAMES)

    def _hide_objects(self, tag_names: frozenset[str]) -> list[MapObject]:
        selection = select_objects(self._map_objects, tag_names, self.release)
        self.world.enable_environment_objects({item.id for item in selection.removable}, False)
        return selection.unremovable

    def get_time_s(self) -> float:
        """Return the simulated time of the latest tick."""
        return self.world.get_snapshot().timestamp.elapsed_seconds

    def tick_until(self, time_s: float) -> None:
        """Tick until the simulated time is `time_s`.

        The timeout is shorter than that of a map load, because the server can drop this client's subscription to the
        world while it closes an earlier one, and no tick ends after that.
        """
        tick_count = round((time_s - self.get_time_s()) / TICK_INTERVAL_S)
        for _ in range(tick_count):
            self.world.tick(self._tick_timeout_s)

    def set_weather(self, weather: str) -> None:
        """Apply the preset named `weather`, and verify that the server has it."""
        expected = get_weather_parameters(weather)
        for _ in range(MAX_WEATHER_ATTEMPTS):
            self.world.set_weather(carla.WeatherParameters(**expected))
            actual = self.world.get_weather()
            if all(abs(getattr(actual, name) - value) < WEATHER_TOLERANCE for name, value in expected.items()):
                self.weather = weather
                return
        raise WorkerError(f"it did not apply the weather {weather} in {MAX_WEATHER_ATTEMPTS} attempts")

    def apply_commands(self, *commands: object) -> None:
        """Run the `carla.command` objects `commands`. Unlike an actor's methods, this waits and reports a failure."""
        for response in self.client.apply_batch_sync(list(commands)):
            if response.error:
                raise WorkerError(response.error)

    def end_episode(self) -> None:
        """Return the server to asynchronous mode, so that it runs without a client."""
        if self._has_world:
            self.world.apply_settings(carla.WorldSettings())
