"""What KITTI's layouts share: calibration files, Velodyne scans and directory names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_registration import project_points_to_depth
from dynafill.datasets.depth_streams import create_depth_stream
from dynafill.datasets.frame_sequence import KITTI_DEPTH_SCALE, DepthStream, FrameSequence
from dynafill.io.file_listing import find_child
from dynafill.io.file_matching import match_files_with_gaps
from dynafill.io.text_tables import parse_number_cells, read_table_rows

CAMERA_DIRECTORY_NAMES = ("image_2", "image_0")  # the left cameras, in color and in gray; the digit is the camera's id
SCAN_SUFFIXES = (".bin",)
SCAN_POINT_DTYPE = np.dtype(("<f4", 4))  # x, y, z and reflectance


def find_sequence_directory(root: Path) -> Path:
    """Return the only sequence in the sequences/ directory of `root`, or `root` itself if there is none."""
    sequences_directory = find_child(root, "sequences")
    if sequences_directory is None:
        return root
    sequence_directories = sorted(path for path in sequences_directory.iterdir() if path.is_dir())
    if len(sequence_directories) > 1:
        raise DynaFillError(
            f"{root} holds {len(sequence_directories)} sequences: specify one, such as {sequence_directories[0]}"
        )
    return sequence_directories[0] if sequence_directories else root


def read_calibration_matrix(path: Path, key: str, shape: tuple[int, int] = (3, 4)) -> np.ndarray:
    """Return the matrix `key`, of `shape`, from the calibration file `path`, in the top left of a 4 × 4 identity."""
    row_count, column_count = shape
    value_count = row_count * column_count
    for line_number, (line_key, *cells) in read_table_rows(path).items():
        if line_key.rstrip(":").lower() == key.lower() and len(cells) == value_count:
            matrix = np.eye(4)
            matrix[:row_count, :column_count] = np.reshape(parse_number_cells(cells, path, line_number), shape)
            return matrix
    raise DynaFillError(f"{path} has no line with the key {key} and {value_count} numbers")


def project_velodyne_scan(path: Path, image_from_lidar: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return the scan at `path` as sparse depth in meters, in an image of `size` (H, W).

    `image_from_lidar` [3, 4] is the projection matrix. Of several points in one pixel, the nearest is kept.
    """
    if path.stat().st_size % SCAN_POINT_DTYPE.itemsize:
        raise DynaFillError(f"{path} is not a Velodyne scan: expected x, y, z and reflectance as float32")
    points = np.fromfile(path, SCAN_POINT_DTYPE)[:, :3]  # [N, 3]
    return project_points_to_depth(points, image_from_lidar, size)


def open_velodyne_scans(
    sequence: FrameSequence, scan_directory: Path, image_from_lidar: np.ndarray, depth_scale: float | None
) -> DepthStream:
    """Return the scans in `scan_directory` as the depth of `sequence`, projected by `image_from_lidar` [3, 4].

    A frame may lack a scan. `depth_scale` is the user's option, which must be None or KITTI's.
    """
    validate_kitti_depth_scale(scan_directory, depth_scale)
    size = next(sequence.rgb.read_images()).shape[:2]
    paths = match_files_with_gaps(sequence.names, scan_directory, SCAN_SUFFIXES)
    return create_depth_stream(
        paths, lambda path: project_velodyne_scan(path, image_from_lidar, size), KITTI_DEPTH_SCALE
    )


def validate_kitti_depth_scale(path: Path, depth_scale: float | None) -> None:
    """Reject a `depth_scale` other than KITTI's, because it would have no effect on the files at `path`."""
    if depth_scale not in (None, KITTI_DEPTH_SCALE):
        raise DynaFillError(
            f"{path} is in KITTI's layout, with {KITTI_DEPTH_SCALE:g} units per meter: "
            f"omit --depth-scale {depth_scale:g}"
        )


def find_calibration_file(drive: Path, file_name: str) -> Path:
    """Return the file `file_name` in the directory `drive` or in its parent."""
    path = find_child(drive, file_name) or find_child(drive.resolve().parent, file_name)
    if path is None:
        raise DynaFillError(f"{file_name} is neither in {drive} nor in its parent directory")
    return path


def select_frame_times(times_s: np.ndarray, names: Sequence[str], times_path: Path) -> np.ndarray:
    """Return the time of each frame, whose entry in `names` is its index in the `times_s` of `times_path`."""
    if not all(name.isdecimal() and int(name) < len(times_s) for name in names):
        raise DynaFillError(
            f"{times_path} needs a line for each frame number up to {names[-1]}, but has {len(times_s)}"
        )
    return times_s[[int(name) for name in names]]
