"""Validates a finished recording, with capture's checks of each pair and with checks that need the whole file."""

import multiprocessing
import os
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from enum import StrEnum
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from carla_capture.config import PairTolerances
from carla_capture.reasons import RejectionReason
from carla_capture.validation.pair_checks import VISIBLE_MOTION_M, PairComparison
from carla_capture.validation.sensor_checks import has_consistent_instances, has_consistent_lidar
from dynafill.common.progress import create_transient_progress_bar
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.recording import Recording, RecordingError
from dynafill.recording.labels import CLASSES
from dynafill.recording.poses import POSITION, compute_pose_difference
from dynafill.recording.schema import FRAME_INTERVAL_S, IMAGE_TYPES, WorldView

MAX_SPEED_M_S = 70.0
FRAME_INTERVAL_TOLERANCE = 0.05  # relative
CHECKSUM_ROW_STRIDE = 8


class FileDefect(StrEnum):
    """A defect that only a stored recording can have."""

    SEQUENCE_OUT_OF_ORDER = "sequence out of order, or without its row"
    TIME_GAP = "gap in time"
    POSE_JUMP = "jump in the pose"
    UNREADABLE_IMAGE = "unreadable image"
    VALUE_OUT_OF_RANGE = "depth or label out of range"
    INCONSISTENT_INSTANCES = "instance outside the mask, or without its actor"
    INCONSISTENT_LIDAR = "LiDAR depth differs from its points"
    REPEATED_SEQUENCE = "repeated sequence"


type Defect = FileDefect | RejectionReason


class SequenceCheckResult(NamedTuple):
    """The result of reading one sequence."""

    defects_by_frame: dict[int, Defect]
    fingerprint: tuple[int, int]  # Only a copy of the sequence has the same.


def validate_recording(recording: Recording) -> dict[Defect, list[int]]:
    """Read every frame of `recording` in worker processes, and return the frame indices that have each defect."""
    frames_by_defect: dict[Defect, list[int]] = defaultdict(list, _check_tables(recording))
    tolerances = msgspec.convert(recording.settings, PairTolerances)
    process_count = min(os.cpu_count() or 1, len(recording.sequences))
    seen_fingerprints = set()
    with (
        ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool,
        create_transient_progress_bar(description="Checking", total=len(recording)) as progress_bar,
    ):
        results = pool.map(partial(_check_sequence, recording.path, tolerances), recording.sequences)
        for frame_indices, result in zip(recording.sequences, results):
            for frame_index, defect in result.defects_by_frame.items():
                frames_by_defect[defect].append(frame_index)
            if result.fingerprint in seen_fingerprints:
                frames_by_defect[FileDefect.REPEATED_SEQUENCE].extend(frame_indices)
            seen_fingerprints.add(result.fingerprint)
            progress_bar.update(len(frame_indices))
    return dict(frames_by_defect)


def _check_tables(recording: Recording) -> dict[Defect, list[int]]:
    """Return the frame indices of each defect that the sequence indices, times and poses of `recording` show."""
    sequence_indices = recording["sequence"][:]
    sequence_lengths = [len(frame_indices) for frame_indices in recording.sequences]
    expected_indices = np.repeat(np.arange(len(sequence_lengths)), sequence_lengths)
    sequence_columns = recording.file.get("sequences", {}).values()
    sequence_row_count = min(map(len, sequence_columns), default=0)
    is_out_of_order = (sequence_indices != expected_indices) | (expected_indices >= sequence_row_count)

    continues_sequence = np.concatenate([[False], np.diff(sequence_indices) == 0])
    times_s = recording["time"][:]
    intervals_s = np.diff(times_s, prepend=times_s[:1])
    is_on_time = np.isclose(intervals_s, FRAME_INTERVAL_S, rtol=FRAME_INTERVAL_TOLERANCE)
    positions_m = recording["static/pose"][:, POSITION]
    displacements_m = np.diff(positions_m, axis=0, prepend=positions_m[:1])
    is_too_fast = np.linalg.norm(displacements_m, axis=1) > MAX_SPEED_M_S * FRAME_INTERVAL_S

    masks_by_defect: dict[Defect, np.ndarray] = {
        FileDefect.SEQUENCE_OUT_OF_ORDER: is_out_of_order,
        FileDefect.TIME_GAP: continues_sequence & ~is_on_time,
        FileDefect.POSE_JUMP: continues_sequence & is_too_fast,
    }
    return {defect: np.flatnonzero(mask).tolist() for defect, mask in masks_by_defect.items() if mask.any()}


def _check_sequence(path: Path, tolerances: PairTolerances, frame_indices: range) -> SequenceCheckResult:
    """Check the images at `frame_indices` of the recording at `path`. This runs in a worker process."""
    recording = _open_recording_once(path)
    K = recording["K"][:]
    all_actor_frames = recording["actors/frame"][:]
    actor_rows = slice(*all_actor_frames.searchsorted([frame_indices.start, frame_indices.stop]))
    actor_frames = all_actor_frames[actor_rows]
    actor_ids = recording["actors/id"][actor_rows]
    defects_by_frame: dict[int, Defect] = {}
    previous = None
    checksum = 0
    for frame_index in frame_indices:
        try:
            dynamic = _read_view(recording, "dynamic", frame_index)
            static = _read_view(recording, "static", frame_index)
        except RecordingError:
            defects_by_frame[frame_index] = FileDefect.UNREADABLE_IMAGE
            continue
        checksum = zlib.crc32(dynamic.rgb[::CHECKSUM_ROW_STRIDE].tobytes() + dynamic.pose.tobytes(), checksum)
        value_defect = _find_value_defect(dynamic, static, actor_ids[actor_frames == frame_index], K)
        if value_defect is not None:
            defects_by_frame[frame_index] = value_defect
            continue

        comparison = PairComparison(dynamic, static)
        rejection_reason = comparison.find_rejection_reason(previous, tolerances)
        if rejection_reason is not None:
            defects_by_frame[frame_index] = rejection_reason
        elif previous is not None and _is_frozen(static, previous.static):
            defects_by_frame[frame_index] = RejectionReason.STALE_IMAGE
        previous = comparison

    # Sequences without a readable frame have no checksum, and must not count as copies of each other.
    return SequenceCheckResult(defects_by_frame, (len(frame_indices), checksum or frame_indices.start))


@cache
def _open_recording_once(path: Path) -> Recording:
    return Recording(path)


def _read_view(recording: Recording, world: str, frame_index: int) -> WorldView:
    image_types = [image_type for image_type in IMAGE_TYPES if f"{world}/{image_type}" in recording.image_dataset_names]
    images = {image_type: recording.read(f"{world}/{image_type}", frame_index) for image_type in image_types}
    images.setdefault("tags", images["semantics"])
    return WorldView(
        **images,
        pose=recording[f"{world}/pose"][frame_index],
        ego_pose=recording[f"{world}/ego_pose"][frame_index],
    )


def _find_value_defect(
    dynamic: WorldView, static: WorldView, actor_ids: np.ndarray, K: np.ndarray
) -> FileDefect | None:
    if not (_is_in_range(dynamic) and _is_in_range(static)):
        return FileDefect.VALUE_OUT_OF_RANGE
    if not has_consistent_instances(dynamic, actor_ids):
        return FileDefect.INCONSISTENT_INSTANCES
    if not (has_consistent_lidar(dynamic, K) and has_consistent_lidar(static, K)):
        return FileDefect.INCONSISTENT_LIDAR
    return None


def _is_in_range(view: WorldView) -> bool:
    return bool(view.depth.min() >= 0 and view.depth.max() <= SKY_DEPTH_M and view.semantics.max() < len(CLASSES))


def _is_frozen(view: WorldView, previous_view: WorldView) -> bool:
    """Return whether an image is unchanged though the camera moved. `PairComparison` misses this in both worlds."""
    is_unchanged = np.array_equal(view.rgb, previous_view.rgb) or np.array_equal(view.depth, previous_view.depth)
    return is_unchanged and compute_pose_difference(view.pose, previous_view.pose).distance_m > VISIBLE_MOTION_M
