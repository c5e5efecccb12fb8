"""Evaluates `doctor`'s two test drives: one that replays the ego's controls, and one that mirrors its pose."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from carla_capture.client.messages import SensorFramePair
from carla_capture.config import TICKS_PER_FRAME, CaptureConfig, SyncMode
from carla_capture.pipeline.findings import REMEDIES, DiagnosticFinding
from carla_capture.reasons import RejectionReason
from carla_capture.recording_tools.visualization import plot_difference
from carla_capture.system.network import ServerAddress, get_server_memory_mb
from carla_capture.validation.pair_checks import PairComparison, has_drifted
from dynafill.recording.labels import compute_dynamic_mask
from dynafill.recording.poses import compute_pose_difference

MIN_TICKS_PER_S = 2.0
MAX_LEAK_MB_PER_FRAME = 0.5
REFERENCE_PAIR_COUNT = 100_000  # for which the capture time is estimated


class PairDisagreement(NamedTuple):
    """How much the two views of a pair differ. Instances are ordered by their fields."""

    depth_fraction: float
    class_fraction: float
    gray_levels: float


class DriveStatistics:
    """Accumulates measurements of the pairs of one drive on the servers at `addresses`, checked with `config`."""

    def __init__(self, addresses: list[ServerAddress], config: CaptureConfig) -> None:
        self._addresses = addresses
        self._config = config
        self._previous_comparison: PairComparison | None = None
        self._initial_memory_mb: list[float | None] = []
        self.worst_comparison: PairComparison | None = None
        self.rejection_counts: Counter[RejectionReason] = Counter()
        self.disagreements: list[PairDisagreement] = []
        self.arrival_times_s: list[float] = []
        self.max_traffic_pixel_count = 0  # in the static world

    def add_frames(self, frames: SensorFramePair) -> None:
        """Check and measure `frames`."""
        dynamic, static = frames
        rejection_reason = dynamic.rejection_reason or static.rejection_reason
        if dynamic.view and static.view:
            comparison = PairComparison(dynamic.view, static.view)
            rejection_reason = comparison.find_rejection_reason(self._previous_comparison, self._config)
            self._previous_comparison = comparison
            self._measure_pair(comparison)
        if rejection_reason:
            self.rejection_counts[rejection_reason] += 1

    def measure_memory_growth(self) -> list[float]:
        """Return the growth since the first pair, in MB per pair, of each server whose process is visible."""
        growths_mb = []
        for address, initial_mb in zip(self._addresses, self._initial_memory_mb):
            final_mb = get_server_memory_mb(address)
            if initial_mb and final_mb:
                growths_mb.append((final_mb - initial_mb) / len(self.disagreements))
        return growths_mb

    def _measure_pair(self, comparison: PairComparison) -> None:
        disagreement = PairDisagreement(
            depth_fraction=comparison.depth_disagreement,
            class_fraction=comparison.class_disagreement,
            gray_levels=comparison.mean_gray_difference,
        )
        self.disagreements.append(disagreement)
        if disagreement >= max(self.disagreements):
            self.worst_comparison = comparison
        traffic_pixel_count = int(np.count_nonzero(compute_dynamic_mask(comparison.static.semantics)))
        self.max_traffic_pixel_count = max(self.max_traffic_pixel_count, traffic_pixel_count)
        if not self._initial_memory_mb:
            self._initial_memory_mb = [get_server_memory_mb(address) for address in self._addresses]
        self.arrival_times_s.append(time.monotonic())


def diagnose_control_drift(drive: Iterable[SensorFramePair], config: CaptureConfig) -> DiagnosticFinding:
    """Report how far the egos of `drive`, which share their controls, drift apart, against the limits of `config`."""
    pose_pairs = [(frames.dynamic.ego_pose, frames.static.ego_pose) for frames in drive]
    max_drift_m, max_drift_deg = np.max([compute_pose_difference(*poses) for poses in pose_pairs], axis=0)
    drifted_indices = [index for index, poses in enumerate(pose_pairs) if has_drifted(*poses, config)]
    remedy = None
    if drifted_indices and config.sync == SyncMode.CONTROLS:
        remedy = f"shared controls pass the limit after {drifted_indices[0]} frames: use --sync pose"
    observation = f"up to {max_drift_m:.4f} m and {max_drift_deg:.4f}° in {len(pose_pairs)} frames of shared controls"
    return DiagnosticFinding("drift", observation, remedy)


def diagnose_pairs(
    drive: Iterable[SensorFramePair], addresses: list[ServerAddress], config: CaptureConfig, plot_path: Path | None
) -> Iterator[DiagnosticFinding]:
    """Report the quality of the pairs of `drive` under `config`, and the speed of the servers at `addresses`.

    If `plot_path` is given, the pair that differs most is drawn there.
    """
    statistics = DriveStatistics(addresses, config)
    for frames in drive:
        statistics.add_frames(frames)
    memory_growths_mb = statistics.measure_memory_growth()

    for reason, count in statistics.rejection_counts.most_common():
        yield DiagnosticFinding("pairs", f"{count} would be dropped for: {reason}", REMEDIES[reason])
    pair_count = len(statistics.disagreements)
    if statistics.worst_comparison is None or pair_count < 2:
        remedy = None if statistics.rejection_counts else "the ego did not move: give more --frames"
        yield DiagnosticFinding("pairs", "none were taken", remedy)
        return
    if plot_path:
        plot_difference(statistics.worst_comparison.dynamic, statistics.worst_comparison.static, plot_path)
    yield _diagnose_agreement(statistics.disagreements, config)
    yield DiagnosticFinding(
        "empty world", f"up to {statistics.max_traffic_pixel_count} pixels of vehicles or people in {pair_count} frames"
    )
    yield _diagnose_speed(statistics.arrival_times_s)
    yield _diagnose_memory(memory_growths_mb)


def _diagnose_agreement(disagreements: list[PairDisagreement], config: CaptureConfig) -> DiagnosticFinding:
    worst = PairDisagreement(*np.max(disagreements, axis=0))
    return DiagnosticFinding(
        "agreement",
        f"at worst, depth differs on {worst.depth_fraction:.2%} of an image, labels on {worst.class_fraction:.2%} "
        f"(the limit is {config.max_disagreement:.2%}), and brightness by {worst.gray_levels:.1f} levels",
    )


def _diagnose_speed(arrival_times_s: list[float]) -> DiagnosticFinding:
    pairs_per_s = (len(arrival_times_s) - 1) / (arrival_times_s[-1] - arrival_times_s[0])
    ticks_per_s = pairs_per_s * TICKS_PER_FRAME
    hours = REFERENCE_PAIR_COUNT / pairs_per_s / 3600
    observation = (
        f"{ticks_per_s:.1f} ticks/s without traffic, so {REFERENCE_PAIR_COUNT:,} pairs take over {hours:.1f} h"
    )
    remedy = "check that Vulkan uses the GPU, and that nothing else does" if ticks_per_s < MIN_TICKS_PER_S else None
    return DiagnosticFinding("speed", observation, remedy)


def _diagnose_memory(growths_mb: list[float]) -> DiagnosticFinding:
    if not growths_mb:
        return DiagnosticFinding("memory", "not measured, since the servers' processes cannot be seen from here")
    max_growth_mb = max(0, *growths_mb)
    remedy = "it leaks: lower restart_minutes" if max_growth_mb > MAX_LEAK_MB_PER_FRAME else None
    return DiagnosticFinding("memory", f"a server grows by up to {max_growth_mb:.3f} MB a frame", remedy)
