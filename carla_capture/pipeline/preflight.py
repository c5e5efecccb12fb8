"""Collects what a capture must know about the servers before its first drive."""

from collections.abc import Callable
from dataclasses import dataclass

from carla_capture.client.client_pair import ClientPair
from carla_capture.client.measurements import MeasurementClient, start_measurement_clients
from carla_capture.client.versions import ServerIdentity
from carla_capture.config import CaptureConfig
from carla_capture.errors import CaptureError, WorkerError
from carla_capture.pipeline.blueprint_masks import find_incomplete_blueprints
from carla_capture.planning.coverage_planner import CoveragePlanner
from carla_capture.servers.server_pair import ServerPair
from carla_capture.system.event_log import EventLog
from dynafill.common.progress import create_transient_progress_bar
from town_graphs.lanes import read_opendrive
from town_graphs.streets import StreetGraph, street_graph

MAX_PREFLIGHT_ATTEMPTS = 3
EXPOSURE_VIEWPOINT_COUNT = 3


@dataclass(frozen=True)
class PreflightResult:
    """The servers, their map, and the plan for covering it."""

    config: CaptureConfig  # with the simulator's defaults resolved
    identity: ServerIdentity
    custom_opendrive_xml: str | None  # the map to send to the servers, or None if they have the town
    loaded_opendrive_xml: str  # the map as the servers have it
    town: StreetGraph
    planner: CoveragePlanner
    shutter_speeds: dict[str, float]  # 1/s, by weather
    excluded_blueprint_ids: frozenset[str] = frozenset()  # of the vehicles and walkers whose masks are incomplete


def run_preflight(
    servers: ServerPair,
    event_log: EventLog,
    config: CaptureConfig,
    opendrive_xml: str | None,
    validate_identity: Callable[[ServerIdentity], None],
    validate_setup: Callable[[ClientPair[MeasurementClient], PreflightResult], None] | None,
) -> PreflightResult:
    """Start `servers`, and call `inspect_town` with `config` and `opendrive_xml`. Retries go into `event_log`.

    `validate_identity` is called before either world is modified, and `validate_setup`, if given, last. Both may raise.
    Without `validate_setup`, the blueprints' masks are not tested either.
    """
    cause = ""
    for _ in range(MAX_PREFLIGHT_ATTEMPTS):
        servers.start_servers()
        try:
            with start_measurement_clients(servers, event_log, config) as clients:
                identity = clients.identify_servers()
                validate_identity(identity)
                result = inspect_town(clients, identity, config, opendrive_xml, skip_mask_test=validate_setup is None)
                if validate_setup:
                    validate_setup(clients, result)
                return result
        except WorkerError as error:
            cause = str(error)
            event_log.record_event(f"Restarting: {cause}")
    raise CaptureError(
        f"the servers failed {MAX_PREFLIGHT_ATTEMPTS} times before the first drive (see {event_log.directory}): {cause}"
    )


def inspect_town(
    clients: ClientPair[MeasurementClient],
    identity: ServerIdentity,
    config: CaptureConfig,
    opendrive_xml: str | None,
    skip_mask_test: bool = False,
) -> PreflightResult:
    """Load the map through `clients`, whose servers are `identity`, plan its routes, and measure the cameras.

    The map is `opendrive_xml`, or the servers' own `config.town` if that is None.
    With `skip_mask_test`, no blueprint is excluded.
    """
    config = config.resolve_defaults(identity.simulator)
    loaded_opendrive_xml = clients.load_map(opendrive_xml, identity.release)
    town = street_graph(read_opendrive(loaded_opendrive_xml, config.town, normalize=False))
    planner = CoveragePlanner(town, config)
    shutter_speeds = _determine_shutter_speeds(clients, config, planner)
    (road_pose,) = planner.select_viewpoints(1)
    excluded_ids = frozenset[str]() if skip_mask_test else find_incomplete_blueprints(clients, config, road_pose)
    return PreflightResult(
        config, identity, opendrive_xml, loaded_opendrive_xml, town, planner, shutter_speeds, excluded_ids
    )


def _determine_shutter_speeds(
    clients: ClientPair[MeasurementClient], config: CaptureConfig, planner: CoveragePlanner
) -> dict[str, float]:
    fixed_speed = config.shutter_speed or config.simulator_profile.shutter_speed
    if fixed_speed:
        return dict.fromkeys(config.weathers, fixed_speed)
    viewpoints = planner.select_viewpoints(EXPOSURE_VIEWPOINT_COUNT)
    return {
        weather: clients.call_first(MeasurementClient.measure_shutter_speed, weather, viewpoints)
        for weather in create_transient_progress_bar(config.weathers, "Measuring exposure", unit="weathers")
    }
