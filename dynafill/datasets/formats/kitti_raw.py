"""A synchronized drive of KITTI's raw data: images, Velodyne scans, timestamps and GPS/IMU poses."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from dynafill.common.errors import DynaFillError
from dynafill.datasets.formats.base import FormatSpec, OpenedSequence, ReadOptions, create_sparse_depth_reader
from dynafill.datasets.formats.kitti_common import (
    find_calibration_file,
    open_velodyne_scans,
    read_calibration_matrix,
    select_frame_times,
)
from dynafill.datasets.streams import open_rgb_files
from dynafill.io.file_listing import find_child, list_files
from dynafill.io.file_matching import match_files_with_gaps
from dynafill.io.text_tables import read_number_table, read_text_lines

LEFT_CAMERA_NAMES = ("image_02", "image_00")  # in color and in gray
CAMERA_NAME_PATTERN = re.compile("image_0[0-3]")
CAMERA_CALIBRATION_NAME = "calib_cam_to_cam.txt"
OXTS_VALUE_COUNT = 30
EARTH_RADIUS_M = 6_378_137.0  # as in KITTI's development kit


def open_kitti_drive(path: Path, options: ReadOptions) -> OpenedSequence | None:
    """Open `path`, which is a drive, for its left camera, or the directory of one of a drive's cameras."""
    is_camera_directory = CAMERA_NAME_PATTERN.fullmatch(path.resolve().name)
    camera_directory = path.resolve() if is_camera_directory else find_child(path, *LEFT_CAMERA_NAMES)
    if camera_directory is None or not (camera_directory / "data").is_dir():
        return None
    drive = camera_directory.parent
    if drive.resolve().name.endswith("_extract"):
        raise DynaFillError(f"{drive} is neither rectified nor synchronized: use the drive whose name ends in _sync")

    calibration_path = find_calibration_file(drive, CAMERA_CALIBRATION_NAME)
    projection = read_calibration_matrix(calibration_path, f"P_rect_{camera_directory.name[-2:]}")
    sequence = open_rgb_files(list_files(camera_directory / "data"), options.bit_depth)
    times_s = _read_frame_times(camera_directory, sequence.names)
    sequence = replace(sequence, intrinsics=projection[:3, :3], times_s=times_s)

    scan_directory = find_child(drive, "velodyne_points")
    if scan_directory:
        image_from_lidar = (projection @ _read_rectified_from_lidar(drive))[:3]
        depth = open_velodyne_scans(sequence, scan_directory / "data", image_from_lidar, options.depth_scale)
        sequence = replace(sequence, depth=depth)
    oxts_directory = find_child(drive, "oxts")
    if oxts_directory and not options.has_poses:
        # The projection matrix holds this camera's offset from the rectified camera 0.
        camera_from_rectified = np.eye(4)
        camera_from_rectified[:3, 3] = np.linalg.solve(projection[:3, :3], projection[:3, 3])
        lidar_from_imu = _read_rigid_transform(find_calibration_file(drive, "calib_imu_to_velo.txt"))
        camera_from_imu = camera_from_rectified @ _read_rectified_from_lidar(drive) @ lidar_from_imu
        oxts_paths = match_files_with_gaps(sequence.names, oxts_directory / "data", (".txt",))
        sequence = replace(sequence, poses=_read_oxts_poses(oxts_paths, np.linalg.inv(camera_from_imu)))
    return OpenedSequence(sequence)


def _read_rigid_transform(path: Path) -> np.ndarray:
    transform = read_calibration_matrix(path, "R", (3, 3))
    transform[:3, 3] = read_calibration_matrix(path, "T", (3, 1))[:3, 0]
    return transform


def _read_rectified_from_lidar(drive: Path) -> np.ndarray:
    camera_from_lidar = _read_rigid_transform(find_calibration_file(drive, "calib_velo_to_cam.txt"))
    calibration_path = find_calibration_file(drive, CAMERA_CALIBRATION_NAME)
    return read_calibration_matrix(calibration_path, "R_rect_00", (3, 3)) @ camera_from_lidar


def _read_frame_times(camera_directory: Path, names: list[str]) -> np.ndarray | None:
    """Return the Unix time of each frame. The file's dates have no time zone, and are read as UTC."""
    path = find_child(camera_directory, "timestamps.txt")
    if path is None:
        return None
    times_s = []
    for line_number, line in read_text_lines(path).items():
        try:
            times_s.append(datetime.fromisoformat(line.strip()).replace(tzinfo=UTC).timestamp())
        except ValueError:
            raise DynaFillError(f"{path}, line {line_number}: expected a time such as 2011-09-26 13:02:25.96") from None
    return select_frame_times(np.array(times_s), names, path)


def _read_oxts_poses(paths: list[Path | None], imu_from_camera: np.ndarray) -> list[np.ndarray | None]:
    """Return `world_from_camera` for each of `paths`. The world's axes point east, north and up from the first."""
    # Latitude and longitude in degrees, altitude in meters, and roll, pitch and yaw in radians.
    records = np.array([read_number_table(path, OXTS_VALUE_COUNT)[0, :6] for path in paths if path])  # [N, 6]
    latitudes, longitudes = np.radians(records[:, :2]).T
    mercator_radius_m = EARTH_RADIUS_M * np.cos(latitudes[0])
    east_m = mercator_radius_m * longitudes
    north_m = mercator_radius_m * np.log(np.tan(np.pi / 4 + latitudes / 2))
    positions_m = np.column_stack([east_m, north_m, records[:, 2]])

    world_from_imu = np.tile(np.eye(4), (len(records), 1, 1))
    world_from_imu[:, :3, :3] = Rotation.from_euler("xyz", records[:, 3:]).as_matrix()
    world_from_imu[:, :3, 3] = positions_m - positions_m[0]
    poses = iter(world_from_imu @ imu_from_camera)
    return [next(poses) if path else None for path in paths]


FORMAT = FormatSpec(
    description="a KITTI raw drive",
    open_sequence=open_kitti_drive,
    open_sparse_depth=create_sparse_depth_reader(open_kitti_drive),
)
