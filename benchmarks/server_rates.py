"""Measures the rate of each server alone, for capture.py. The clients receive the images, but do not decode them."""

import time
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from carla_capture.client.lockstep import LockstepDriver
from carla_capture.client.measurements import start_measurement_clients
from carla_capture.client.messages import ReplayCommand, SensorFrame
from carla_capture.client.worlds import DynamicWorld, StaticWorld, WorldController
from carla_capture.config import LOAD_TIMEOUT_S, CaptureConfig
from carla_capture.pipeline.preflight import inspect_town
from carla_capture.planning.spawn_plan import create_spawn_plan
from carla_capture.servers.server_pair import ExternalServers
from carla_capture.system.event_log import EventLog
from carla_capture.system.network import ServerAddress
from carla_capture.system.worker_process import DeferredResult, WorkerProcess


class ServerRates(NamedTuple):
    """The pairs per second of each server."""

    dynamic: float
    static: float


class NonDecodingWorld(WorldController):
    """A world that ticks and waits for its images, but returns frames without them."""

    def _end_frame(self) -> DeferredResult[SensorFrame]:
        return DeferredResult(lambda: SensorFrame(self._ego_pose, time_s=0, weather=self.weather))


class StandaloneDynamicWorld(NonDecodingWorld, DynamicWorld):
    """A dynamic world that simulates many frames in one request."""

    def simulate_pairs(self, weather: str, pair_count: int) -> list[ReplayCommand]:
        """Simulate frames in `weather` until `pair_count` are recorded. Return the commands that replay all of them."""
        commands = []
        recorded_count = 0
        while recorded_count < pair_count:
            command, _ = self.simulate_frame(weather).compute()
            commands.append(command)
            if command.is_recorded:
                recorded_count += 1
        return commands


class StandaloneStaticWorld(NonDecodingWorld, StaticWorld):
    """A static world that replays many frames in one request."""

    def replay_frames(self, commands: list[ReplayCommand]) -> None:
        """Replay each of `commands`."""
        for command in commands:
            self.replay_frame(command)


def measure_server_rates(
    addresses: list[ServerAddress], config: CaptureConfig, warmup_pair_count: int, pair_count: int, log_directory: Path
) -> ServerRates:
    """Time `pair_count` pairs after `warmup_pair_count` on the servers at `addresses`, logging to `log_directory`.

    The frames are those of the first drive of a capture with `config`.
    """
    servers = ExternalServers(addresses, timeout_s=None)
    with EventLog(log_directory) as event_log:
        with start_measurement_clients(servers, event_log, config) as clients:
            preflight = inspect_town(clients, clients.identify_servers(), config, opendrive_xml=None)
        config = preflight.config
        route, _ = preflight.planner.plan_next_drive()
        rng = np.random.default_rng([config.seed, 0, 0])  # as in the supervisor's first drive
        spawn_plan = create_spawn_plan(preflight.town, route, config, rng)

        with LockstepDriver(servers, event_log, config, StandaloneDynamicWorld, StandaloneStaticWorld) as driver:
            driver.load_map(opendrive_xml=None, release=preflight.identity.release)
            driver.begin_drive(spawn_plan, preflight.shutter_speeds)
            _drive_servers_in_turn(driver, config.weathers[0], warmup_pair_count)
            return _drive_servers_in_turn(driver, config.weathers[0], pair_count)


def _drive_servers_in_turn(driver: LockstepDriver, weather: str, pair_count: int) -> ServerRates:
    dynamic_worker = cast(WorkerProcess[StandaloneDynamicWorld], driver.dynamic_worker)
    static_worker = cast(WorkerProcess[StandaloneStaticWorld], driver.static_worker)

    dynamic_start_s = time.monotonic()
    dynamic_request = dynamic_worker.send_request(StandaloneDynamicWorld.simulate_pairs, weather, pair_count)
    commands = dynamic_worker.receive_response(dynamic_request, LOAD_TIMEOUT_S)
    dynamic_duration_s = time.monotonic() - dynamic_start_s

    static_start_s = time.monotonic()
    static_request = static_worker.send_request(StandaloneStaticWorld.replay_frames, commands)
    static_worker.receive_response(static_request, LOAD_TIMEOUT_S)
    static_duration_s = time.monotonic() - static_start_s
    return ServerRates(dynamic=pair_count / dynamic_duration_s, static=pair_count / static_duration_s)
