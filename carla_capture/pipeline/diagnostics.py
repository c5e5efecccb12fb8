"""Tests a pair of servers without moving traffic, measuring what CARLA's documentation and source leave open."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from carla_capture.client.client_pair import ClientPair
from carla_capture.client.lockstep import LockstepDriver
from carla_capture.client.measurements import MeasurementClient, start_measurement_clients
from carla_capture.client.messages import SensorFramePair
from carla_capture.config import CaptureConfig, SyncMode
from carla_capture.errors import CaptureError, WorkerError
from carla_capture.pipeline.drive_diagnostics import diagnose_control_drift, diagnose_pairs
from carla_capture.pipeline.findings import DiagnosticFinding
from carla_capture.pipeline.preflight import PreflightResult, inspect_town
from carla_capture.pipeline.setup_checks import diagnose_cameras
from carla_capture.planning.spawn_plan import create_spawn_plan
from carla_capture.servers.server_pair import ServerPair, ServerPairFactory
from carla_capture.system.event_log import EventLog
from dynafill.common.progress import create_transient_progress_bar
from dynafill.common.signals import handle_interrupts

logger = logging.getLogger(__name__)

LOG_DIRECTORY = Path("doctor.logs")


def run_diagnostics(
    config: CaptureConfig,
    opendrive_xml: str | None,
    create_servers: ServerPairFactory,
    frame_count: int,
    plot_path: Path | None,
) -> Iterator[DiagnosticFinding]:
    """Test the servers of `create_servers` with `config`, and yield each finding as soon as it is known.

    `opendrive_xml` is the map, or None if the servers have the town. Each of the two test drives has `frame_count`
    frames. If `plot_path` is given, the pair that differs most is drawn there.
    """
    with handle_interrupts(), EventLog(LOG_DIRECTORY) as event_log, closing(create_servers(event_log)) as servers:
        servers.start_servers()
        try:
            with start_measurement_clients(servers, event_log, config) as clients:
                preflight = yield from _diagnose_servers(clients, config, opendrive_xml)
                if preflight is None:
                    return
                yield from diagnose_cameras(clients, preflight)

            frames = _run_test_drive(servers, event_log, preflight, SyncMode.CONTROLS, frame_count)
            yield diagnose_control_drift(frames, config)
            frames = _run_test_drive(servers, event_log, preflight, SyncMode.POSE, frame_count)
            yield from diagnose_pairs(frames, servers.addresses, config, plot_path)
        except WorkerError as error:
            event_log.record_event(str(error))
            yield DiagnosticFinding("stability", "a server or its client failed", f"see {event_log.directory}")


def _diagnose_servers(
    clients: ClientPair[MeasurementClient], config: CaptureConfig, opendrive_xml: str | None
) -> Generator[DiagnosticFinding, None, PreflightResult | None]:
    """Yield the findings on versions and maps. Return the preflight's result, or None if the servers are no pair."""
    first, second = clients.call_both(MeasurementClient.get_versions)
    versions = f"client {first.client}, servers {first.server} and {second.server}"
    try:
        preflight = inspect_town(clients, clients.identify_servers(), config, opendrive_xml)
    except WorkerError:
        raise
    except CaptureError as error:
        yield DiagnosticFinding("servers", versions, str(error))
        return None
    yield DiagnosticFinding("servers", f"{preflight.identity.simulator}; {versions}")
    yield DiagnosticFinding("maps", f"both have the same {config.town}, of {len(preflight.town.streets)} streets")
    return preflight


def _run_test_drive(
    servers: ServerPair, event_log: EventLog, preflight: PreflightResult, sync_mode: SyncMode, frame_count: int
) -> Iterator[SensorFramePair]:
    """Yield the settling frames and `frame_count` more of a drive along the longest route."""
    config = msgspec.structs.replace(preflight.config, sync=sync_mode, vehicles_per_km=0, walkers_per_km=0)
    route = max(preflight.planner.routes, key=lambda route: route.length_m)
    spawn_plan = create_spawn_plan(preflight.town, route, config, np.random.default_rng(config.seed))
    total_frame_count = config.simulator_profile.spawn_settling_frames + frame_count
    with LockstepDriver(servers, event_log, config) as driver:
        identity = driver.identify_servers()
        if not driver.load_matching_maps(preflight.custom_opendrive_xml, identity.release, has_vegetation=True):
            logger.info("The two servers have loaded different vegetation, which capture removes from both worlds")
        driver.begin_drive(spawn_plan, preflight.shutter_speeds)
        frames = islice(driver.stream_frames(lambda: config.weathers[0]), total_frame_count)
        yield from create_transient_progress_bar(frames, f"Driving by {sync_mode}", total_frame_count, unit="frames")
