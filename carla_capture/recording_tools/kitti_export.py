"""Exports a recording in the layout of the validation selection of KITTI's depth completion benchmark."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from carla_capture.recording_tools.export_selection import WorldSequence, describe_sequences, write_frame_files
from carla_capture.system.output_staging import stage_output
from dynafill.datasets.depth_dataset import RecordedDepthDataset
from dynafill.datasets.frame_sequence import KITTI_DEPTH_SCALE
from dynafill.io.images import encode_image, quantize_depth
from dynafill.sensors.ground_truth import select_ground_truth
from dynafill.sensors.registry import DEFAULT_RECORDING_SENSOR, simulate_sensor

logger = logging.getLogger(__name__)

# As in KITTI, a name holds the drive, the directory's name, the frame and the camera.
FILE_STEM_PATTERN = "drive_{sequence_index:06d}_sync_{directory_name}_{frame_index:010d}_image_02"


def export_kitti_dataset(sequences: Sequence[WorldSequence], output_directory: Path) -> None:
    """Write `sequences`, which are of one world, to the new `output_directory`. Each becomes a drive."""
    samples = RecordedDepthDataset(sequences[0].recording, world=sequences[0].world)
    with stage_output(output_directory) as directory:
        write_frame_files(directory, partial(_encode_frame, samples), sequences)
    logger.info("%s has %s", output_directory, describe_sequences(sequences))
    if not samples.has_lidar:
        logger.info("The recording has no LiDAR, so velodyne_raw/ holds the simulated %s", DEFAULT_RECORDING_SENSOR)


def _encode_frame(samples: RecordedDepthDataset, sequence: WorldSequence, frame_index: int) -> dict[str, bytes]:
    """Return the files of a frame, with the sparse depth and the ground truth that `dynafill-eval` would use."""

    def format_stem(directory_name: str) -> str:
        return FILE_STEM_PATTERN.format(
            sequence_index=sequence.sequence_index, directory_name=directory_name, frame_index=frame_index
        )

    sample = samples.read_sample(frame_index)
    sparse_depth_m = simulate_sensor(sample, None, np.random.default_rng(frame_index))
    target_depth_m = select_ground_truth(sample, None)
    images = {
        "image": sample.rgb,
        "velodyne_raw": quantize_depth(sparse_depth_m, KITTI_DEPTH_SCALE),
        "groundtruth_depth": quantize_depth(target_depth_m, KITTI_DEPTH_SCALE),
    }
    files = {f"{name}/{format_stem(name)}.png": encode_image(image) for name, image in images.items()}
    intrinsics_line = " ".join(map(str, sequence.recording.intrinsics.ravel().tolist()))
    files[f"intrinsics/{format_stem('image')}.txt"] = f"{intrinsics_line}\n".encode()
    return files
