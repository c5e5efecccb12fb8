"""Exports a recording in the layout of the DynaFill dataset."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from carla_capture.errors import CaptureError
from carla_capture.recording_tools.export_selection import WorldSequence, write_frame_files
from carla_capture.system.output_staging import stage_output
from dynafill.datasets.formats.dynafill.images import encode_depth_npy
from dynafill.datasets.formats.dynafill.layout import CAMERA_MOUNT_M, FOV_DEG, POSES_FILE_NAME, FrameId
from dynafill.datasets.formats.dynafill.poses import write_pose_table
from dynafill.io.images import encode_image
from dynafill.recording import Recording
from dynafill.recording.poses import compute_carla_intrinsics, compute_mounted_pose, convert_pose_to_matrix
from dynafill.recording.schema import WORLDS

logger = logging.getLogger(__name__)

STANDARD_MOUNT_TOLERANCE = 0.002  # in meters and radians; CARLA's poses are float32


def export_dynafill_dataset(recording: Recording, sequence_indices: Sequence[int], output_directory: Path) -> None:
    """Write the sequences `sequence_indices` of `recording` to the new `output_directory`, as one split."""
    _validate_field_of_view(recording)

    # Readers apply the standard mount to the vehicle's pose. With any other mount, the exported vehicle is moved so
    # that they still obtain the true pose of the camera.
    ego_poses = recording["dynamic/ego_pose"][:]
    moved_ego_poses = compute_mounted_pose(recording["dynamic/pose"][:], -CAMERA_MOUNT_M)
    mount_error = np.abs(convert_pose_to_matrix(moved_ego_poses) - convert_pose_to_matrix(ego_poses)).max()
    has_standard_mount = mount_error <= STANDARD_MOUNT_TOLERANCE
    exported_poses = ego_poses if has_standard_mount else moved_ego_poses

    poses_by_id = {
        FrameId(sequence_index, index_in_sequence): exported_poses[frame_index]
        for sequence_index in sequence_indices
        for index_in_sequence, frame_index in enumerate(recording.sequences[sequence_index])
    }
    sequences = [WorldSequence(recording, index, world) for index in sequence_indices for world in WORLDS]
    with stage_output(output_directory) as directory:
        write_frame_files(directory, _encode_frame, sequences)
        write_pose_table(directory / POSES_FILE_NAME, poses_by_id)

    if not has_standard_mount:
        logger.info(
            "The camera is not at %s on the vehicle and facing forward, as readers of this layout assume, "
            "so %s moves the vehicle to keep the camera's poses true",
            tuple(CAMERA_MOUNT_M.tolist()),
            POSES_FILE_NAME,
        )
    logger.info("%s has %d pairs in %d trajectories", output_directory, len(poses_by_id), len(sequence_indices))


def _validate_field_of_view(recording: Recording) -> None:
    height, width = recording.size
    if not np.allclose(recording["K"][:], compute_carla_intrinsics(width, height, FOV_DEG)):
        raise CaptureError(
            f"{recording.path} has a field of view of {recording.fov_deg:.4g}°, but readers of the DynaFill layout "
            f"assume {FOV_DEG:g}°: use --format tum, which stores the intrinsics"
        )


def _encode_frame(sequence: WorldSequence, frame_index: int) -> dict[str, bytes]:
    frame_id = FrameId(sequence.sequence_index, frame_index - sequence.frame_indices.start)
    return {
        f"rgb/{sequence.world}/{frame_id}.png": encode_image(sequence.read_image("rgb", frame_index)),
        f"depth/{sequence.world}/{frame_id}.npy": encode_depth_npy(sequence.read_image("depth", frame_index)),
        f"semseg/{sequence.world}/{frame_id}.png": encode_image(sequence.read_image("semantics", frame_index)),
    }
