"""Checks each frame of one drive, passes it to the recorder, and decides when the drive is over."""

from carla_capture.client.messages import SensorFramePair
from carla_capture.config import CaptureConfig
from carla_capture.pipeline.recorder import SequenceRecorder
from carla_capture.planning.coverage_planner import CoveragePlanner
from carla_capture.planning.route_tracker import RouteTracker
from carla_capture.reasons import EndReason, RejectionReason, TerminationReason
from carla_capture.validation.pair_checks import PairComparison, has_drifted
from dynafill.recording.schema import FRAME_INTERVAL_S
from town_graphs.routes import Route

MAX_CONSECUTIVE_REJECTIONS = 100  # after which the drive ends


class DriveMonitor:
    """The state of one drive along `route`, whose pairs go to `recorder`. `planner` and `config` say when it ends."""

    def __init__(
        self, route: Route, recorder: SequenceRecorder, planner: CoveragePlanner, config: CaptureConfig
    ) -> None:
        self._route_tracker = RouteTracker(route)
        self._recorder = recorder
        self._planner = planner
        self._config = config
        self._previous_comparison: PairComparison | None = None
        self._rejection_count = 0  # since a pair was stored
        self._unrecorded_frame_count = 0  # consecutive ones
        self.frame_count = 0

    def process_frames(self, frames: SensorFramePair) -> EndReason | None:
        """Store, reject or skip `frames`. Return why the drive ends with them, or None if it continues."""
        self.frame_count += 1
        driving_failure = self._route_tracker.track_pose(frames.dynamic.ego_pose)
        if driving_failure:
            return driving_failure
        if has_drifted(frames.dynamic.ego_pose, frames.static.ego_pose, self._config):
            return TerminationReason.COLLISION if frames.dynamic.has_recent_collision else RejectionReason.DRIFT
        rejection_reason = self._record_frames(frames)
        if rejection_reason is RejectionReason.DRIFT and frames.dynamic.has_recent_collision:  # of the cameras only
            return TerminationReason.COLLISION
        return self._get_end_reason(rejection_reason)

    def _record_frames(self, frames: SensorFramePair) -> RejectionReason | None:
        """Pass `frames` to the recorder, and return why they were rejected, if they were."""
        dynamic, static = frames
        if dynamic.view and static.view:
            comparison = PairComparison(dynamic.view, static.view)
            rejection_reason = comparison.find_rejection_reason(self._previous_comparison, self._config)
            self._previous_comparison = comparison
            if not rejection_reason:
                self._recorder.store_pair(dynamic, dynamic.view, static.view)
                self._rejection_count = 0
                self._unrecorded_frame_count = 0
                return None
        else:
            rejection_reason = dynamic.rejection_reason or static.rejection_reason

        if rejection_reason:
            self._recorder.reject_pair(rejection_reason, dynamic.ego_pose)
            self._rejection_count += 1
            self._unrecorded_frame_count = 0
        else:
            # Either the weather is settling, or the ego is stationary, in which case its sequence has already ended.
            self._recorder.end_sequence(TerminationReason.WEATHER_CHANGE)
            self._unrecorded_frame_count += 1
        return rejection_reason

    def _get_end_reason(self, rejection_reason: RejectionReason | None) -> EndReason | None:
        if self._recorder.pair_count >= self._recorder.max_pair_count:
            return TerminationReason.FRAME_LIMIT
        if rejection_reason is RejectionReason.DRIFT or self._rejection_count >= MAX_CONSECUTIVE_REJECTIONS:
            return rejection_reason
        if self._route_tracker.is_finished or not self._planner.is_pending.any():
            return TerminationReason.END_OF_ROUTE
        if self._unrecorded_frame_count * FRAME_INTERVAL_S > self._config.blocked_timeout_s:
            return TerminationReason.BLOCKED
        return None
