"""A sequence of Microsoft's 7-Scenes, whose Kinect depth is not aligned with its color images."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from dynafill.datasets.cameras import find_camera
from dynafill.datasets.depth_registration import DepthCameraRig
from dynafill.datasets.depth_streams import create_depth_stream, read_depth_m
from dynafill.datasets.formats.base import FormatSpec, OpenedSequence, ReadOptions, create_sparse_depth_reader
from dynafill.datasets.formats.image_directory import find_frame_pose_files
from dynafill.datasets.streams import open_rgb_files
from dynafill.geometry.camera import build_intrinsics
from dynafill.io.images import read_image_header

logger = logging.getLogger(__name__)

SEQUENCE_NAME_PATTERN = re.compile(r"seq-[0-9]{2}")
IMAGE_SIZE = (480, 640)
DEPTH_SCALE = 1000.0  # units per meter
# The dataset publishes only the depth camera's intrinsics. The other values are the Kinect calibration with which
# Brachmann and Rother (DSAC*, 2021) registered it, and which later work uses.
KINECT_RIG = DepthCameraRig(
    depth_intrinsics=build_intrinsics(585, 585, 320, 240),
    rgb_intrinsics=build_intrinsics(525, 525, 320, 240),
    rgb_from_depth=np.array(
        [
            [0.99996518, 0.00267651, -0.00790410, -0.02555894],
            [-0.00274093, 0.99996303, -0.00815045, 0.00010110],
            [0.00788199, 0.00817183, 0.99993555, 0.00203183],
            [0, 0, 0, 1],
        ]
    ),
)


def open_seven_scenes_sequence(path: Path, options: ReadOptions) -> OpenedSequence | None:
    """Open the directory `path`, such as chess/seq-01. A copy that has a camera file is a plain image directory."""
    if not SEQUENCE_NAME_PATTERN.fullmatch(path.resolve().name):
        return None
    rgb_paths = sorted(path.glob("frame-*.color.png"))
    depth_candidates = [rgb_path.with_name(rgb_path.name.replace(".color.", ".depth.")) for rgb_path in rgb_paths]
    depth_paths = [depth_path if depth_path.is_file() else None for depth_path in depth_candidates]
    if not any(depth_paths) or read_image_header(rgb_paths[0]).size != IMAGE_SIZE:
        return None
    if find_camera(path, options.has_intrinsics) is not None:
        return None

    logger.info("%s is read as 7-Scenes: its depth is registered to the color camera.", path)
    depth_scale = options.depth_scale or DEPTH_SCALE
    depth = create_depth_stream(
        depth_paths, lambda depth_path: KINECT_RIG.register_depth(read_depth_m(depth_path, depth_scale)), depth_scale
    )
    sequence = replace(open_rgb_files(rgb_paths), depth=depth, intrinsics=KINECT_RIG.rgb_intrinsics)
    # The poses are those of the depth camera.
    return OpenedSequence(sequence, find_frame_pose_files(rgb_paths), np.linalg.inv(KINECT_RIG.rgb_from_depth))


FORMAT = FormatSpec(
    description="a 7-Scenes sequence",
    open_sequence=open_seven_scenes_sequence,
    open_sparse_depth=create_sparse_depth_reader(open_seven_scenes_sequence),
)
