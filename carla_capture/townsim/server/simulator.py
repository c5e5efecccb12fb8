"""The state of a server that outlives its episodes."""

from functools import lru_cache
from itertools import count

from carla_capture.townsim.faults.schedule import FaultSchedule
from carla_capture.townsim.protocol import DEFAULT_EPISODE_SETTINGS, WORLD_STREAM_ID
from carla_capture.townsim.server.episode import LAYERED_MAP_SUFFIX, Episode
from carla_capture.townsim.server.stream_server import StreamServer
from carla_capture.townsim.simulation.town import Town
from carla_capture.townsim.simulation.world import World
from town_graphs.catalogue import normalize_town_name, town_opendrive

DEFAULT_TIME_STEP_S = 0.05  # unless a client sets a fixed one
UPLOADED_MAP_NAME = "OpenDriveMap"  # under which a client loads the map that it has sent


@lru_cache(maxsize=2)
def load_town(name: str, xodr: str, scenery_seed: int) -> Town:
    """Return a cached `Town`, because a capture reloads its map for every drive."""
    return Town(name, xodr, scenery_seed)


class Simulator:
    """What the RPC handlers act on. It starts on the map `map_path`, and builds scenery from `scenery_seed`."""

    def __init__(self, map_path: str, scenery_seed: int, faults: FaultSchedule, streams: StreamServer) -> None:
        self.faults = faults
        self.streams = streams
        self.settings = DEFAULT_EPISODE_SETTINGS
        self.frame = 0
        self.synchronous_tick_count = 0  # of the frames that a client has requested
        self.uploaded_xodr = ""
        self.traffic_manager_hosts: dict[int, str] = {}  # by port
        self._scenery_seed = scenery_seed
        self._actor_ids = count(WORLD_STREAM_ID + 1)  # they are also the ids of the sensors' streams
        self.episode = self._create_episode(_get_map_name(map_path))

    @property
    def world(self) -> World:
        """The world of the current episode."""
        return self.episode.world

    def load_map(self, map_path: str, layer_mask: int) -> None:
        """Start a new episode on the map that `map_path` ends with, or on the current map if it is empty.

        Only the layers in `layer_mask` are loaded.
        """
        self.episode = self._create_episode(_get_map_name(map_path) or self.episode.map_name)
        self.episode.map_objects.inject_faults(self.faults)
        self.episode.map_objects.unload_layers(~layer_mask)

    def _create_episode(self, requested_name: str) -> Episode:
        town_name = normalize_town_name(requested_name.removesuffix(LAYERED_MAP_SUFFIX))
        xodr = self.uploaded_xodr if town_name == UPLOADED_MAP_NAME else town_opendrive(town_name)
        world = World(load_town(town_name, xodr, self._scenery_seed), self._actor_ids)
        map_name = town_name + LAYERED_MAP_SUFFIX if requested_name.endswith(LAYERED_MAP_SUFFIX) else town_name
        return Episode(map_name, world, self.faults, self.streams)

    def run_tick(self) -> None:
        """Advance the episode by one frame."""
        self.frame += 1
        time_step_s = self.settings.fixed_time_step_s or DEFAULT_TIME_STEP_S
        self.episode.run_tick(self.frame, time_step_s, are_sensors_enabled=not self.settings.no_rendering_mode)


def _get_map_name(map_path: str) -> str:
    return map_path.rsplit("/", 1)[-1]
