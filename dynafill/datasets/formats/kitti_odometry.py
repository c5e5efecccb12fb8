"""A sequence of KITTI's odometry benchmark, through its left camera."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dynafill.datasets.depth_streams import attach_depth_files
from dynafill.datasets.formats.base import FormatSpec, OpenedSequence, ReadOptions, create_sparse_depth_reader
from dynafill.datasets.formats.kitti_common import (
    CAMERA_DIRECTORY_NAMES,
    find_sequence_directory,
    open_velodyne_scans,
    read_calibration_matrix,
    select_frame_times,
)
from dynafill.datasets.frame_sequence import KITTI_DEPTH_SCALE
from dynafill.datasets.streams import open_rgb_files
from dynafill.io.depth_images import list_depth_files
from dynafill.io.file_listing import find_child, list_files
from dynafill.io.file_matching import match_paths_with_gaps
from dynafill.io.text_tables import read_number_table
from dynafill.io.timestamps import convert_times_to_seconds


def open_kitti_sequence(path: Path, options: ReadOptions) -> OpenedSequence | None:
    """Open `path`, which is a sequence's directory or a root with one sequence.

    Depth comes from images, at `options.depth_scale` or KITTI's scale, or else from the Velodyne scans.
    """
    directory = find_sequence_directory(path)
    rgb_directory = find_child(directory, *CAMERA_DIRECTORY_NAMES)
    calibration_path = find_child(directory, "calib.txt")
    if rgb_directory is None or calibration_path is None:
        return None

    sequence = open_rgb_files(list_files(rgb_directory), options.bit_depth)
    camera_id = rgb_directory.name[-1]
    projection = read_calibration_matrix(calibration_path, f"P{camera_id}")
    intrinsics = projection[:3, :3]
    sequence = replace(sequence, intrinsics=intrinsics, times_s=_read_frame_times(directory, sequence.names))

    depth_directory = find_child(directory, "image_depth_annotated", "depth")
    scan_directory = find_child(directory, "velodyne")
    if depth_directory:
        depth_paths = match_paths_with_gaps(sequence.names, list_depth_files(depth_directory))
        sequence = attach_depth_files(sequence, depth_paths, options.depth_scale or KITTI_DEPTH_SCALE)
    elif scan_directory:
        image_from_lidar = (projection @ read_calibration_matrix(calibration_path, "Tr"))[:3]
        depth = open_velodyne_scans(sequence, scan_directory, image_from_lidar, options.depth_scale)
        sequence = replace(sequence, depth=replace(depth, paths=[calibration_path, *depth.paths]))

    # KITTI's poses are those of camera 0, and the projection matrix holds this camera's offset from it.
    reference_from_camera = np.eye(4)
    reference_from_camera[:3, 3] = -np.linalg.solve(intrinsics, projection[:3, 3])
    return OpenedSequence(sequence, _find_pose_file(directory), reference_from_camera)


def _read_frame_times(directory: Path, names: Sequence[str]) -> np.ndarray | None:
    """Return the time of each frame, whose name is its line index in times.txt, or None without that file."""
    times_path = find_child(directory, "times.txt")
    if times_path is None:
        return None
    times = read_number_table(times_path, 1)[:, 0]
    return select_frame_times(convert_times_to_seconds(times, times_path), names, times_path)


def _find_pose_file(directory: Path) -> Path | None:
    """Return poses.txt in `directory`, or else poses/<sequence>.txt in the dataset's root."""
    resolved_directory = directory.resolve()
    root = resolved_directory.parent.parent
    return find_child(directory, "poses.txt") or find_child(root / "poses", f"{resolved_directory.name}.txt")


FORMAT = FormatSpec(
    description="a KITTI odometry directory",
    open_sequence=open_kitti_sequence,
    open_sparse_depth=create_sparse_depth_reader(open_kitti_sequence),
)
