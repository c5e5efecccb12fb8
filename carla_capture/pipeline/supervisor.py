"""Runs one drive after another until the capture is complete, and recovers from whatever ends them."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from carla_capture.client.lockstep import LockstepDriver
from carla_capture.config import SyncMode
from carla_capture.errors import CaptureError, SpawnError, WorkerError
from carla_capture.pipeline.drive_monitor import DriveMonitor
from carla_capture.pipeline.preflight import PreflightResult
from carla_capture.pipeline.recorder import SequenceRecorder
from carla_capture.pipeline.retry_policy import (
    MAX_DRIFTS,
    PLANNED_REASONS,
    RetryBudget,
    needs_server_restart,
)
from carla_capture.planning.spawn_plan import create_spawn_plan
from carla_capture.planning.types import SpawnPlan
from carla_capture.reasons import EndReason, RejectionReason, TerminationReason
from carla_capture.servers.server_pair import ServerPair
from carla_capture.system.event_log import EventLog
from town_graphs.routes import Route

MAX_REPORTED_NAMES = 10


class DriveResult(NamedTuple):
    """How a drive ended."""

    reason: EndReason
    description: str  # the reason, or the message of the error
    has_attempted_start: bool  # False if the servers failed before the drive's first location was tried


class CaptureSupervisor:
    """Drives the plan of `preflight` on `servers`, stores the pairs in `recorder`, and reports to `event_log`."""

    def __init__(
        self, preflight: PreflightResult, servers: ServerPair, event_log: EventLog, recorder: SequenceRecorder
    ) -> None:
        self._preflight = preflight
        self._config = preflight.config
        self._planner = preflight.planner
        self._servers = servers
        self._event_log = event_log
        self._recorder = recorder

        self._retry_budget = RetryBudget()
        self._has_stale_subscriber = False  # a client was killed before it had ended its episode
        self._last_result: DriveResult | None = None
        self._server_start_time = time.monotonic()
        self._map_load_count = 1  # since the servers started; the preflight has made one
        self.restart_counts: Counter[EndReason] = Counter()

    def run_drives(self, on_frame: Callable[[], None]) -> None:
        """Drive until the frame limit or the end of the last pass. `on_frame` is called after frames, and may raise."""
        while self._recorder.pair_count < self._recorder.max_pair_count:
            if not self._planner.is_pending.any():
                self._end_pass()
                if not self._planner.has_next_pass:
                    return
                self._planner.begin_pass(self._planner.pass_index + 1)
            self._restart_servers_if_needed()
            self._run_next_drive(on_frame)

    def _end_pass(self) -> None:
        planner = self._planner
        # A shard's part of a pass can be so small that it fails by chance, so it ends only a capture without any pairs.
        is_whole_pass = planner.is_assigned.all()
        if not planner.is_covered.any() and (is_whole_pass or self._recorder.pair_count == 0):
            raise self._build_no_progress_error("a whole pass")
        street_names = " ".join(planner.missed_street_names)
        if street_names:
            self._event_log.record_event(f"Pass {planner.pass_index + 1} could not cover these streets: {street_names}")

    def _restart_servers_if_needed(self) -> None:
        have_failed = self._last_result is not None and needs_server_restart(self._last_result.reason)
        has_reached_limit = self._has_reached_uptime_limit() or self._has_reached_load_limit()
        if have_failed or self._has_stale_subscriber or has_reached_limit:
            self._servers.start_servers()
            self._server_start_time = time.monotonic()
            self._map_load_count = 0

    def _run_next_drive(self, on_frame: Callable[[], None]) -> None:
        recorder = self._recorder
        route, start_cell_indices = self._planner.plan_next_drive()
        recorder.request_weather_for_cell(start_cell_indices[0])
        recorder.yield_monitor.is_paused = self._planner.is_retrying
        initial_pair_count = recorder.pair_count

        result = self._run_drive(route, on_frame)
        self._last_result = result
        if result.has_attempted_start:
            self._planner.record_attempt(start_cell_indices)

        self._retry_budget.record_drive(result.reason, recorder.pair_count - initial_pair_count, recorder.pair_count)
        if self._retry_budget.is_exhausted:
            raise self._build_no_progress_error(f"{self._retry_budget.empty_drive_count} drives in a row")
        if result.reason not in PLANNED_REASONS:
            self.restart_counts[result.reason] += 1
            self._event_log.record_event(f"Restarting after {recorder.pair_count} pairs: {result.description}")
        if result.reason is RejectionReason.DRIFT:
            self._handle_drift()
        if self._should_remove_vegetation:
            self._remove_vegetation("Too many pairs differ only in their vegetation")

    def _run_drive(self, route: Route, on_frame: Callable[[], None]) -> DriveResult:
        """Drive `route` with new workers and new worlds. Whatever ends the drive, its open sequence is stored."""
        config = msgspec.structs.replace(self._config, sync=self._recorder.sync_mode)
        spawn_plan = create_spawn_plan(self._preflight.town, route, config, self._create_drive_rng())
        spawn_plan = replace(spawn_plan, excluded_blueprint_ids=self._preflight.excluded_blueprint_ids)
        monitor = DriveMonitor(route, self._recorder, self._planner, config)
        self._map_load_count += 1

        reason: EndReason = TerminationReason.INTERRUPTED
        driver = LockstepDriver(self._servers, self._event_log, config)
        try:
            with driver:
                self._begin_drive(driver, spawn_plan)
                reason = self._record_frames(driver, monitor, on_frame)
        except SpawnError as error:
            reason = TerminationReason.SPAWN_FAILURE
            return DriveResult(reason, str(error), has_attempted_start=True)
        except WorkerError as error:
            reason = TerminationReason.WORKER_FAILURE
            return DriveResult(reason, str(error), has_attempted_start=monitor.frame_count > 0)
        finally:
            self._has_stale_subscriber = not driver.has_ended_episodes
            self._recorder.end_drive(reason)
        return DriveResult(reason, reason.value, has_attempted_start=True)

    def _create_drive_rng(self) -> np.random.Generator:
        """Seed every attempt differently. Otherwise a crash that the traffic causes would repeat forever."""
        entropy = [self._config.seed, self._recorder.sequence_count, self._retry_budget.empty_drive_count]
        if self._config.shard:
            entropy += [self._config.shard.number, self._config.shard.total]
        return np.random.default_rng(entropy)

    def _begin_drive(self, driver: LockstepDriver, spawn_plan: SpawnPlan) -> None:
        expected = self._preflight.identity
        actual = driver.identify_servers()
        if actual != expected:
            raise CaptureError(
                f"the servers were replaced: this file needs {expected.simulator} {expected.version}, "
                f"got {actual.simulator} {actual.version}"
            )
        had_vegetation = self._recorder.has_vegetation
        opendrive_xml = self._preflight.custom_opendrive_xml
        has_vegetation = driver.load_matching_maps(opendrive_xml, expected.release, has_vegetation=had_vegetation)
        if has_vegetation != had_vegetation:
            self._remove_vegetation("The two servers have loaded different vegetation")
        driver.begin_drive(spawn_plan, self._recorder.shutter_speeds)
        self._report_scenery_vehicles([vehicle.name for vehicle in driver.scenery_vehicles])

    def _report_scenery_vehicles(self, names: list[str]) -> None:
        if not names:
            return
        shown_names = " ".join(names[:MAX_REPORTED_NAMES])
        self._recorder.report_once(
            "scenery vehicles",
            f"{len(names)} vehicle mesh(es) of the map cannot be removed, and stay in both worlds with the class "
            f"`other`, including: {shown_names}",
        )

    def _record_frames(self, driver: LockstepDriver, monitor: DriveMonitor, on_frame: Callable[[], None]) -> EndReason:
        recorder = self._recorder
        initial_pair_count = recorder.pair_count
        frames = driver.stream_frames(lambda: recorder.requested_weather)
        while True:
            reason = monitor.process_frames(next(frames))
            if reason:
                return reason
            if self._should_remove_vegetation:
                return RejectionReason.VEGETATION_DIFFERS
            if recorder.yield_monitor.is_yield_low:
                raise self._build_diagnosis_error(recorder.yield_monitor.describe_low_yield())
            is_between_sequences = recorder.pair_count > initial_pair_count and not recorder.has_open_sequence
            if is_between_sequences and self._has_reached_uptime_limit():
                return TerminationReason.SCHEDULED_RESTART
            on_frame()

    @property
    def _should_remove_vegetation(self) -> bool:
        return self._recorder.has_vegetation and self._recorder.yield_monitor.is_vegetation_unstable

    def _remove_vegetation(self, cause: str) -> None:
        self._recorder.has_vegetation = False
        self._recorder.yield_monitor.clear_window()
        self._event_log.record_event(f"{cause}. From now on it is removed from both worlds.")

    @property
    def _restarts_periodically(self) -> bool:
        return self._config.simulator_profile.needs_periodic_restart and self._servers.can_restart

    def _has_reached_uptime_limit(self) -> bool:
        uptime_minutes = (time.monotonic() - self._server_start_time) / 60
        return self._restarts_periodically and uptime_minutes > self._config.restart_minutes

    def _has_reached_load_limit(self) -> bool:
        return self._restarts_periodically and self._map_load_count >= self._config.restart_loads

    def _handle_drift(self) -> None:
        recorder = self._recorder
        recorder.drift_count += 1
        if recorder.sync_mode == SyncMode.CONTROLS and recorder.drift_count >= MAX_DRIFTS:
            recorder.sync_mode = SyncMode.POSE
            self._event_log.record_event(
                f"Shared controls drifted apart {recorder.drift_count} times in {recorder.pair_count} pairs. "
                "From now on the pose is mirrored, as with --sync pose."
            )

    def _build_no_progress_error(self, subject: str) -> CaptureError:
        cause = self._last_result.description if self._last_result else ""
        failed_check_counts = self._recorder.rejection_counts.copy()
        del failed_check_counts[RejectionReason.SHORT_SEQUENCE]  # which is only a consequence of another reason
        if failed_check_counts:
            most_common_reason, _count = failed_check_counts.most_common(1)[0]
            cause += f", and pairs were dropped for: {most_common_reason}"
        return self._build_diagnosis_error(f"{subject} stored nothing. The last drive ended with: {cause}")

    def _build_diagnosis_error(self, diagnosis: str) -> CaptureError:
        return CaptureError(f"{diagnosis}. See {self._event_log.directory}, and try `carla-capture doctor`")
