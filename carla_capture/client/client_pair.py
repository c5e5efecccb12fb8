"""One client for each server, each in a worker process, and the calls that go to both."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Concatenate, Self

from carla_capture.client.simulator import SimulatorClient
from carla_capture.client.versions import ServerIdentity, resolve_server_version
from carla_capture.config import LOAD_TIMEOUT_S, CaptureConfig
from carla_capture.errors import CaptureError
from carla_capture.servers.server_pair import SERVER_NAMES, ServerPair
from carla_capture.system.event_log import EventLog
from carla_capture.system.network import ServerAddress
from carla_capture.system.worker_process import WorkerProcess
from dynafill.recording.labels import Release

SHUTDOWN_TIMEOUT_S = 15.0  # it includes the frames that were requested ahead


def start_client_worker[Client: SimulatorClient](
    client_class: type[Client], servers: ServerPair, event_log: EventLog, *, server_index: int
) -> WorkerProcess[Client]:
    """Start a process that hosts a `client_class` for server `server_index` of `servers`, and logs to `event_log`."""
    name = SERVER_NAMES[server_index]
    log_path = event_log.register_process_log(f"{name}-client")
    cache_directory = event_log.reset_scratch_directory(f"{name}-cache")
    create_client = partial(_create_client, client_class, servers.addresses[server_index], cache_directory)
    return WorkerProcess(f"the {name} server", log_path, create_client, servers.check_health)


def _create_client[Client: SimulatorClient](
    client_class: type[Client], address: ServerAddress, cache_directory: Path
) -> Client:
    """Return a `client_class` for `address` that downloads the server's files into `cache_directory`.

    CARLA's client writes them in place and trusts any that exists, so a truncated one in a shared cache crashes it.
    """
    simulator_client = client_class(address)
    simulator_client.client.set_files_base_folder(os.fsencode(cache_directory))
    return simulator_client


class ClientPair[Client: SimulatorClient]:
    """A context manager for `first_worker` and `second_worker`. On exit it ends their episodes and kills them."""

    def __init__(
        self, first_worker: WorkerProcess[Client], second_worker: WorkerProcess[Client], config: CaptureConfig
    ) -> None:
        self._first_worker = first_worker
        self._second_worker = second_worker
        self._config = config
        # After exit. If it is false, a server may still hold the subscription of a killed client.
        self.has_ended_episodes = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        workers = (self._first_worker, self._second_worker)
        deadline = time.monotonic() + min(SHUTDOWN_TIMEOUT_S, self._config.timeout_s)
        try:
            for worker in workers:
                worker.send_request(SimulatorClient.end_episode)
            completion_flags = [worker.wait_until_idle(deadline) for worker in workers]
            self.has_ended_episodes = all(completion_flags)
        finally:
            for worker in workers:
                worker.close()

    def call_both[**Parameters, Result](
        self,
        method: Callable[Concatenate[Client, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> tuple[Result, Result]:
        """Call `method`, given as `Class.method`, on both clients concurrently, and return both results."""
        first_request = self._first_worker.send_request(method, *args, **kwargs)
        second_request = self._second_worker.send_request(method, *args, **kwargs)
        first_result = self._first_worker.receive_response(first_request, LOAD_TIMEOUT_S)
        second_result = self._second_worker.receive_response(second_request, LOAD_TIMEOUT_S)
        return first_result, second_result

    def call_first[**Parameters, Result](
        self,
        method: Callable[Concatenate[Client, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Call `method`, given as `Class.method`, on the first client only, and return its result."""
        request = self._first_worker.send_request(method, *args, **kwargs)
        return self._first_worker.receive_response(request, LOAD_TIMEOUT_S)

    def identify_servers(self) -> ServerIdentity:
        """Return what the servers are, or raise `CaptureError` if they cannot form a pair."""
        first_versions, second_versions = self.call_both(SimulatorClient.get_versions)
        release = resolve_server_version(first_versions, second_versions, self._config.server_version)
        simulator = _require_equal("simulators", self.call_both(SimulatorClient.get_simulator_type))
        return ServerIdentity(simulator, first_versions.server, release)

    def load_map(self, opendrive_xml: str | None, release: Release, *, has_vegetation: bool = True) -> str:
        """Load `opendrive_xml`, or the configured town if it is None, on both servers, which are of `release`.

        Unless `has_vegetation`, the plants that can be removed are. Return the OpenDRIVE XML as the servers have it.
        """
        town = self._config.town
        map_name = None
        if not opendrive_xml:
            map_name = _require_equal(f"maps of {town}", self.call_both(SimulatorClient.find_map_name, town))
        loaded_maps = self.call_both(
            SimulatorClient.load_map,
            map_name,
            opendrive_xml,
            release,
            has_vegetation=has_vegetation,
            tick_timeout_s=self._config.timeout_s,
        )
        return _require_equal(f"maps of {town}", loaded_maps)


def _require_equal[Result](description: str, results: tuple[Result, Result]) -> Result:
    first_result, second_result = results
    if first_result != second_result:
        raise CaptureError(f"the two servers have different {description}")
    return first_result
