"""Joins recordings into one."""

import hashlib
import logging
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from carla_capture.errors import CaptureError
from carla_capture.planning.shards import find_incomplete_shards, get_capture_key, log_incomplete_shards
from carla_capture.recording_tools.sequence_renumbering import SequenceRenumberer
from carla_capture.recording_tools.summary import describe_sensors, describe_simulator
from carla_capture.system.output_staging import stage_output
from dynafill.common.formatting import format_count
from dynafill.common.progress import create_transient_progress_bar
from dynafill.recording import Recording
from dynafill.recording.builder import RecordingBuilder, RecordingHeader
from dynafill.recording.poses import (
    ANGLES,
    POSITION,
    compute_pose_difference,
    convert_matrix_to_pose,
    convert_pose_to_matrix,
)

logger = logging.getLogger(__name__)

MAX_MOUNT_DIFFERENCE_M = 0.01
MAX_MOUNT_DIFFERENCE_DEG = 0.1
DRIFT_TOLERANCE_KEYS = ("max_drift_m", "max_drift_deg")


def merge_recordings(paths: list[Path], output_path: Path) -> None:
    """Join the recordings at `paths` into a new one at `output_path`, and log a summary.

    Raises `CaptureError` if they differ in simulator, camera or sensors, or if a sequence is in two of them.
    """
    with ExitStack() as stack:
        recordings = [stack.enter_context(Recording(path)) for path in paths]
        if output_path.exists() and any(output_path.samefile(path) for path in paths):
            raise CaptureError(f"{output_path} is one of the inputs: choose another --out")
        first_recording = recordings[0]
        for recording in recordings[1:]:
            _validate_compatibility(first_recording, recording)
        _validate_distinct_sequences(recordings)
        shard_reports = find_incomplete_shards(recordings)

        staged_path = stack.enter_context(stage_output(output_path))
        required_bytes = sum(path.stat().st_size for path in paths)
        if required_bytes > shutil.disk_usage(staged_path.parent).free:
            raise CaptureError(f"the disk is too full for {output_path}, which needs {required_bytes / 1e6:,.1f} MB")

        header = RecordingHeader(
            intrinsics=first_recording["K"][:],
            simulator=first_recording.simulator,
            simulator_version=first_recording.simulator_version,
            settings=_merge_settings(recordings),
        )
        builder = stack.enter_context(RecordingBuilder(staged_path.with_suffix(".tmp"), header))
        renumberer = SequenceRenumberer()
        for recording in recordings:
            track_progress = partial(create_transient_progress_bar, description=recording.path.name)
            builder.append_recording(recording, renumberer.renumber_sequences(recording), track_progress)
        builder.commit(staged_path)

    renumberer.log_shard_coverage()
    log_incomplete_shards(shard_reports)
    sequences = format_count(builder.sequence_count, "sequence")
    logger.info("%s has %d pairs in %s", output_path, builder.frame_count, sequences)


def _validate_compatibility(first: Recording, second: Recording) -> None:
    """Raise `CaptureError` if the frames of `first` and `second` cannot share a recording."""
    first_properties = _describe_properties(first)
    second_properties = _describe_properties(second)
    for name in first_properties:
        if first_properties[name] != second_properties[name]:
            raise CaptureError(
                f"{first.path} and {second.path} have different {name}: "
                f"{first_properties[name]}, and {second_properties[name]}"
            )

    first_mount = _compute_mount_pose(first)
    second_mount = _compute_mount_pose(second)
    if np.abs(first_mount - second_mount)[POSITION].max() > MAX_MOUNT_DIFFERENCE_M:
        raise CaptureError(
            f"{first.path} and {second.path} have different cameras: "
            f"mounted at {_format_vector(first_mount[POSITION])}, and at {_format_vector(second_mount[POSITION])}"
        )
    if compute_pose_difference(first_mount, second_mount).angle_deg > MAX_MOUNT_DIFFERENCE_DEG:
        raise CaptureError(
            f"{first.path} and {second.path} have different cameras: "
            f"rotated by {_format_vector(first_mount[ANGLES])}°, and by {_format_vector(second_mount[ANGLES])}°"
        )


def _describe_properties(recording: Recording) -> dict[str, str]:
    height, width = recording.size
    return {
        "simulators": describe_simulator(recording),  # The tags depend on the version.
        "cameras": f"{width}×{height} at {recording.fov_deg:.6g}°",
        "sensors": f"[{describe_sensors(recording)}]",
        "images": " ".join(f"{name} ({recording[name].dtype})" for name in recording.image_dataset_names),
    }


def _compute_mount_pose(recording: Recording) -> np.ndarray:
    """Return the pose [6] of the camera in the axes of the ego vehicle."""
    world_from_ego = convert_pose_to_matrix(recording["dynamic/ego_pose"][0])
    world_from_camera = convert_pose_to_matrix(recording["dynamic/pose"][0])
    ego_from_camera = np.linalg.solve(world_from_ego, world_from_camera)
    return convert_matrix_to_pose(ego_from_camera)


def _format_vector(vector: np.ndarray) -> str:
    rounded_vector = vector.round(2) + 0  # Adding 0 turns -0.0 into 0.0.
    return str(tuple(rounded_vector.tolist()))


def _validate_distinct_sequences(recordings: list[Recording]) -> None:
    """Raise `CaptureError` if a sequence is in two of `recordings`.

    Two sequences are the same if they start with the same frame, and either end at the same pose or come from the same
    capture. This detects a copied file, a shorter run of a capture, and an input of an earlier merge.
    """
    recordings_by_digest: dict[bytes, Recording] = {}
    for recording in recordings:
        poses = recording["dynamic/pose"][:]
        capture_key = get_capture_key(recording.settings).encode()
        for sequence_index, frame_indices in enumerate(recording.sequences):
            first_rgb = recording.read("dynamic/rgb", frame_indices.start)
            first_frame = poses[frame_indices.start].tobytes() + first_rgb.tobytes()
            last_pose = poses[frame_indices.stop - 1].tobytes()
            for digest_input in (first_frame + last_pose, first_frame + capture_key):
                owner = recordings_by_digest.setdefault(hashlib.sha256(digest_input).digest(), recording)
                if owner is not recording:
                    raise CaptureError(
                        f"sequence {sequence_index} of {recording.path} is also in {owner.path}: give only one"
                    )


def _merge_settings(recordings: list[Recording]) -> dict[str, Any]:
    """Return the settings of each source of `recordings`, and their loosest drift tolerances.

    No other capture setting is at the top level, so a capture cannot mistake the merged file for one to resume.
    """
    sources = []
    for recording in recordings:
        settings = recording.settings
        if "merged_from" in settings:
            sources.extend(settings["merged_from"])
        else:
            sources.append({"file": recording.path.name, "sequences": len(recording.sequences), "settings": settings})

    merged_settings: dict[str, Any] = {"merged_from": sources}
    for key in DRIFT_TOLERANCE_KEYS:
        merged_settings[key] = max(recording.settings.get(key, 0.0) for recording in recordings)
    return merged_settings
