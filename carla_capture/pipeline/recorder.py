"""Groups accepted pairs into sequences, keeps the coverage up to date, and chooses the next weather."""

import json
import math
from collections import Counter
from collections.abc import Hashable
from itertools import groupby

import numpy as np

from carla_capture.client.lockstep import PIPELINE_LATENCY_FRAMES
from carla_capture.client.messages import SensorFrame
from carla_capture.client.weather_presets import get_weather_parameters
from carla_capture.client.worlds import MAX_STATIONARY_FRAMES
from carla_capture.config import SyncMode
from carla_capture.pipeline.preflight import PreflightResult
from carla_capture.pipeline.yield_monitor import YieldMonitor
from carla_capture.reasons import EndReason, RejectionReason, TerminationReason
from carla_capture.system.event_log import EventLog
from dynafill.common.signals import defer_interrupts
from dynafill.recording import Recording
from dynafill.recording.labels import get_tag_names
from dynafill.recording.schema import FramePair, SequenceInfo, WorldView
from dynafill.recording.writer import RecordingWriter
from town_graphs.streets import Street

REPORT_GRID_M = 50.0  # each rejection reason is reported once in each square of this size
NO_STREET_ID = -1  # stored for a frame in a junction
MIN_SEQUENCE_PAIRS = 5  # a shorter sequence is dropped if a failed check ends it


class SequenceRecorder:
    """Stores pairs in `writer`, updates the planner of `preflight`, and reports rejected pairs to `event_log`.

    It resumes from the sequences that `writer` already holds.
    """

    def __init__(self, writer: RecordingWriter, preflight: PreflightResult, event_log: EventLog) -> None:
        self._writer = writer
        self._preflight = preflight
        self._config = preflight.config
        self._planner = preflight.planner
        self._event_log = event_log
        self._reported_keys: set[Hashable] = set()

        self.sync_mode = self._config.sync
        self.has_vegetation = True
        self.drift_count = 0  # of the drives that drifted without a collision
        self.requested_weather = self._config.weathers[0]
        self.shutter_speeds = dict(preflight.shutter_speeds)
        self.rejection_counts: Counter[RejectionReason] = Counter()
        self.yield_monitor = YieldMonitor()

        # These describe the open sequence.
        self._sequence_weather = ""
        self._camera_attributes_json = ""
        self._street_names: list[str] = []
        self._buffered_pairs: list[FramePair] = []  # its first ones, until it is long enough to be written

        for path in writer.source_paths:
            with Recording(path) as recording:
                self._restore_state(recording)

    @property
    def pair_count(self) -> int:
        """The number of stored pairs, including the open sequence's."""
        return self._writer.frame_count + len(self._buffered_pairs)

    @property
    def max_pair_count(self) -> float:
        """The number of pairs at which the capture stops, or infinity."""
        return min(self._config.pairs or math.inf, self._config.max_frames or math.inf)

    @property
    def sequence_count(self) -> int:
        """The number of finished sequences."""
        return self._writer.sequence_count

    @property
    def has_open_sequence(self) -> bool:
        """Whether a pair has been stored since the last sequence ended."""
        return self._open_pair_count > 0

    @property
    def _open_pair_count(self) -> int:
        return self._writer.open_frame_count + len(self._buffered_pairs)

    @defer_interrupts()
    def store_pair(self, frame: SensorFrame, dynamic_view: WorldView, static_view: WorldView) -> None:
        """Append `dynamic_view` and `static_view`, which belong to the dynamic `frame`, to the open sequence."""
        if frame.weather != self._sequence_weather:
            self.end_sequence(TerminationReason.WEATHER_CHANGE)
        self._report_unknown_tag(dynamic_view)

        cell_index = self._planner.find_cell_index(frame.ego_pose)
        street = self._get_street(cell_index)
        street_id = street.id if street else NO_STREET_ID
        self._buffered_pairs.append(FramePair(dynamic_view, static_view, frame.time_s, street_id, frame.visible_actors))
        self._sequence_weather = frame.weather
        if self._open_pair_count >= MIN_SEQUENCE_PAIRS:
            self._write_buffered_pairs()
        self._camera_attributes_json = frame.camera_attributes_json
        if street:
            self._street_names.append(street.name)

        self.request_weather_for_cell(cell_index)
        is_stationary = frame.stationary_frame_count >= MAX_STATIONARY_FRAMES
        remaining_frame_count = self._config.sequence_frames - self._open_pair_count
        if is_stationary or remaining_frame_count <= PIPELINE_LATENCY_FRAMES:  # in time for the next sequence
            self._request_weather_after(frame.weather)
        if is_stationary:
            self.end_sequence(TerminationReason.EGO_STATIONARY)
        elif remaining_frame_count == 0:
            self.end_sequence(TerminationReason.SEQUENCE_FULL)

    def reject_pair(self, reason: RejectionReason, ego_pose: np.ndarray) -> None:
        """Count a pair at `ego_pose` [6] that is dropped for `reason`, and end the open sequence."""
        self.end_sequence(reason)
        self._planner.record_dropped_frame(ego_pose)
        self.rejection_counts[reason] += 1
        self.yield_monitor.record_pairs(reason)
        x_m, y_m = ego_pose[:2]
        key = (reason, x_m // REPORT_GRID_M, y_m // REPORT_GRID_M)
        self.report_once(key, f"Dropping pairs at ({x_m:.0f}, {y_m:.0f}): {reason}")

    def request_weather_for_cell(self, cell_index: int) -> None:
        """Request the weather that the planner requires in the cell `cell_index`, if it requires one."""
        self.requested_weather = self._planner.get_required_weather(cell_index) or self.requested_weather

    def end_drive(self, reason: EndReason) -> None:
        """End the open sequence, if there is one, because its drive ended for `reason`."""
        if self.has_open_sequence:
            self._request_weather_after(self._sequence_weather)
        self.end_sequence(reason)

    @defer_interrupts()
    def end_sequence(self, reason: EndReason) -> None:
        """Write the open sequence, if there is one, to disk, with `reason` in `sequences/ended`."""
        if isinstance(reason, RejectionReason):
            self._drop_buffered_pairs(reason)
        self._write_buffered_pairs()
        if not self.has_open_sequence:
            return
        info = SequenceInfo(
            town=self._config.town,
            weather=self._sequence_weather,
            weather_parameters=json.dumps(get_weather_parameters(self._sequence_weather)),
            seed=self._config.seed,
            sync=self.sync_mode.value,
            pass_index=self._planner.pass_index,
            streets=" ".join(name for name, _ in groupby(self._street_names)),
            coverage=self._planner.covered_fraction,
            ended=reason.value,
            camera=self._camera_attributes_json,
            has_vegetation=self.has_vegetation,
        )
        self._street_names = []
        self._writer.end_sequence(info, self._preflight.loaded_opendrive_xml)

    def _write_buffered_pairs(self) -> None:
        pairs = self._buffered_pairs
        self._buffered_pairs = []
        for pair in pairs:
            self._writer.add_pair(pair)
            self._planner.record_stored_frames(pair.dynamic.ego_pose[None], self._sequence_weather)
        self.yield_monitor.record_pairs(None, len(pairs))

    def _drop_buffered_pairs(self, cause: RejectionReason) -> None:
        """Drop the open sequence if it is still too short. `cause` is the check that has ended it."""
        if not self._buffered_pairs:
            return
        for pair in self._buffered_pairs:
            self._planner.record_dropped_frame(pair.dynamic.ego_pose)
        self.rejection_counts[RejectionReason.SHORT_SEQUENCE] += len(self._buffered_pairs)
        self.yield_monitor.record_pairs(cause, len(self._buffered_pairs))
        self._buffered_pairs = []
        self._street_names = []

    def _restore_state(self, recording: Recording) -> None:
        """Update the coverage, the exposure, the modes and the weather as the sequences of `recording` did."""
        ego_poses = recording["dynamic/ego_pose"][:]  # [N, 6]
        for frame_range, info in zip(recording.sequences, recording.sequence_infos):
            if info.pass_index != self._planner.pass_index:
                self._planner.begin_pass(info.pass_index)
            self._planner.record_stored_frames(ego_poses[frame_range.start : frame_range.stop], info.weather)
            self.shutter_speeds[info.weather] = float(json.loads(info.camera)["shutter_speed"])
            if info.sync == SyncMode.POSE:
                self.sync_mode = SyncMode.POSE
            self.drift_count += info.ended == RejectionReason.DRIFT
            self.has_vegetation &= info.has_vegetation
            self._request_weather_after(info.weather)

    def _request_weather_after(self, weather: str) -> None:
        """Request the successor of `weather`, if the sequences take the weathers in turn, as in the first pass."""
        if self._planner.can_choose_weather:
            weathers = self._config.weathers
            next_index = (weathers.index(weather) + 1) % len(weathers)
            self.requested_weather = weathers[next_index]

    def _get_street(self, cell_index: int) -> Street | None:
        if cell_index < 0:
            return None
        grid = self._planner.grid
        return grid.streets[grid.street_indices[cell_index]]

    def _report_unknown_tag(self, view: WorldView) -> None:
        identity = self._preflight.identity
        max_tag = int(view.tags.max())
        if max_tag >= len(get_tag_names(identity.release)):
            self.report_once(max_tag, f"Tag {max_tag} is unknown in CARLA {identity.version}, and counts as `other`")

    def report_once(self, key: Hashable, message: str) -> None:
        """Record `message` in the event log, unless a message with `key` has been recorded."""
        if key not in self._reported_keys:
            self._reported_keys.add(key)
            self._event_log.record_event(message)
