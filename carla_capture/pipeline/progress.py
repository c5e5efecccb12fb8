"""Shows a capture's progress, estimates its final size, and stops it before the disk is too full to finish."""

import math
import shutil
import time

from carla_capture.client.sensors.lidar import count_lidar_rays
from carla_capture.config import OptionalSensor
from carla_capture.errors import CaptureError
from carla_capture.pipeline.preflight import PreflightResult
from carla_capture.system.event_log import EventLog
from dynafill.common.formatting import format_coverage
from dynafill.common.progress import create_progress_bar
from dynafill.recording.writer import RecordingWriter

ESTIMATE_INTERVAL_S = 1.0
DEFAULT_METERS_PER_FRAME = 0.6
MIN_PASS_FRACTION = 0.1  # that must have been driven before the measured pairs per pass replace the default
DEFAULT_BYTES_PER_PIXEL = 3.0  # of a pair; CARLA's take more
DEFAULT_BYTES_PER_RAY = 17.0  # of a pair, for the LiDAR's points and depth
MIN_PAIR_COUNT = 100  # that must be on disk before their measured size replaces the default
DISK_RESERVE_FACTOR = 1.1  # joining needs as much free space as the file takes, and the open sequence needs some


class CaptureProgress:
    """The progress bar of the capture of `preflight` into `writer`, which stops at `max_pair_count` pairs.

    Creating it raises `CaptureError` if the disk is too small. A shortage that appears later goes into `event_log`.
    """

    def __init__(
        self, writer: RecordingWriter, preflight: PreflightResult, max_pair_count: float, event_log: EventLog
    ) -> None:
        self._writer = writer
        self._config = preflight.config
        self._planner = preflight.planner
        self._max_pair_count = max_pair_count
        self._event_log = event_log
        self._last_estimate_time = 0.0
        self._has_reported_shortage = False

        shortage = self._describe_disk_shortage(self._estimate_final_pair_count())
        if shortage:
            raise CaptureError(shortage)
        self._bar = create_progress_bar(unit="pairs", initial=writer.frame_count, smoothing=0, delay=0)

    def update_progress(self) -> None:
        """Show the current pair count. Raise `CaptureError` if any more pairs could not be joined."""
        if time.monotonic() - self._last_estimate_time > ESTIMATE_INTERVAL_S:
            self._last_estimate_time = time.monotonic()
            final_pair_count = self._estimate_final_pair_count()
            self._show_estimate(final_pair_count)
            self._check_disk_space(final_pair_count)
        self._bar.update(self._writer.frame_count - self._bar.n)

    def close(self) -> None:
        """Show the bar as complete, and close it."""
        self._bar.total = self._writer.frame_count
        self._bar.n = self._writer.frame_count
        self._bar.set_postfix_str("", refresh=False)
        self._bar.close()

    def _show_estimate(self, final_pair_count: int) -> None:
        coverage = f"pass {self._planner.pass_index + 1} covers {format_coverage(self._planner.covered_fraction, 0)}"
        final_size_gb = self._estimate_bytes(final_pair_count) / 1e9
        self._bar.total = final_pair_count
        self._bar.set_postfix_str(f"{coverage}, {final_size_gb:.2f} GB in the end", refresh=False)

    def _check_disk_space(self, final_pair_count: int) -> None:
        if self._get_free_bytes() < DISK_RESERVE_FACTOR * self._estimate_bytes(self._writer.frame_count):
            raise CaptureError(f"the disk is too full to finish {self._writer.path}: free some space and run again")
        if self._has_reported_shortage:
            return
        shortage = self._describe_disk_shortage(final_pair_count)
        if shortage:
            self._event_log.record_event(f"Capture will stop early, since {shortage}")
            self._has_reported_shortage = True

    def _describe_disk_shortage(self, final_pair_count: int) -> str | None:
        """Return a message if the disk cannot hold `final_pair_count` pairs twice: as parts, and joined."""
        required_bytes = 2 * self._estimate_bytes(final_pair_count) - self._writer.stored_bytes
        free_bytes = self._get_free_bytes()
        if required_bytes <= free_bytes or final_pair_count == self._writer.frame_count:
            return None
        return (
            f"{final_pair_count} pairs need about {required_bytes / 1e9:.3g} GB more disk space to be stored and "
            f"joined, but {free_bytes / 1e9:.3g} GB are free: free some space, or request fewer pairs"
        )

    def _estimate_final_pair_count(self) -> int:
        pair_count = self._writer.frame_count
        estimate = self._max_pair_count
        if not self._config.pairs:
            completed_pass_count = self._planner.completed_pass_count
            if completed_pass_count > MIN_PASS_FRACTION:
                pairs_per_pass = pair_count / completed_pass_count
            else:
                pairs_per_pass = self._planner.length_m / DEFAULT_METERS_PER_FRAME
            estimate = min(estimate, pairs_per_pass * self._planner.assigned_pass_count)
        return max(round(estimate), pair_count)

    def _estimate_bytes(self, pair_count: int) -> float:
        finished_pair_count = self._writer.frame_count - self._writer.open_frame_count
        if finished_pair_count >= MIN_PAIR_COUNT:
            return pair_count * self._writer.stored_bytes / finished_pair_count
        pair_bytes = DEFAULT_BYTES_PER_PIXEL * math.prod(self._config.resolution)
        if OptionalSensor.LIDAR in self._config.sensors:
            pair_bytes += DEFAULT_BYTES_PER_RAY * count_lidar_rays(self._config)
        return pair_count * pair_bytes

    def _get_free_bytes(self) -> int:
        return shutil.disk_usage(self._writer.path.parent).free
