"""Exports a recording in the layout of TUM RGB-D."""

import io
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from carla_capture.recording_tools.export_selection import WorldSequence, describe_sequences, write_frame_files
from carla_capture.system.output_staging import stage_output
from dynafill.datasets.formats.tum_rgbd import format_tum_timestamp, write_tum_camera, write_tum_lists
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.io.images import MAX_DEPTH_UNITS, encode_image, quantize_depth
from dynafill.recording.schema import FRAME_INTERVAL_S

logger = logging.getLogger(__name__)


def export_tum_dataset(sequences: Sequence[WorldSequence], output_directory: Path, depth_scale: float) -> None:
    """Write `sequences` to the new `output_directory`, with `depth_scale` units per meter.

    TUM's tools expect one continuous video, so each of `sequences` gets its own directory.
    """
    recording = sequences[0].recording
    timestamps = [format_tum_timestamp(time_s) for time_s in recording["time"][:]]
    with stage_output(output_directory) as root_directory:
        write_frame_files(root_directory, partial(_encode_frame, timestamps, depth_scale), sequences)
        for sequence in sequences:
            directory = root_directory / sequence.name
            sequence_timestamps = [timestamps[frame_index] for frame_index in sequence.frame_indices]
            write_tum_lists(directory, sequence_timestamps, sequence.read_camera_poses(), depth_scale)
            write_tum_camera(directory, recording.intrinsics, recording.size, 1 / FRAME_INTERVAL_S, depth_scale)

    logger.info("%s has %s", output_directory, describe_sequences(sequences))
    logger.info(
        "Depth is %g units per meter: give your tool this factor, and the camera in camera.yaml. "
        "A frame with depth beyond %.1f m also has floats in metres/",
        depth_scale,
        min(MAX_DEPTH_UNITS / depth_scale, SKY_DEPTH_M),
    )


def _encode_frame(
    timestamps: Sequence[str], depth_scale: float, sequence: WorldSequence, frame_index: int
) -> dict[str, bytes]:
    timestamp = timestamps[frame_index]
    depth_m = sequence.read_image("depth", frame_index)
    measured_depth_m = np.where(depth_m < SKY_DEPTH_M, depth_m, 0)
    depth_units = quantize_depth(measured_depth_m, depth_scale)
    files = {
        f"{sequence.name}/rgb/{timestamp}.png": encode_image(sequence.read_image("rgb", frame_index)),
        f"{sequence.name}/depth/{timestamp}.png": encode_image(depth_units),
    }
    if measured_depth_m[depth_units == 0].any():
        buffer = io.BytesIO()
        np.save(buffer, measured_depth_m)
        files[f"{sequence.name}/metres/{timestamp}.npy"] = buffer.getvalue()
    mask = sequence.read_mask(frame_index)
    if mask is not None:
        files[f"{sequence.name}/mask/{timestamp}.png"] = encode_image(mask.astype(np.uint8) * 255)
    return files
