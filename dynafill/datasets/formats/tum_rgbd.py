"""TUM RGB-D: text files that list the color images, the depth images and the poses, each with its own timestamps."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from dynafill.common.errors import DynaFillError
from dynafill.datasets.cameras import find_camera
from dynafill.datasets.depth_streams import attach_depth_files
from dynafill.datasets.formats.base import FormatSpec, OpenedSequence, ReadOptions, create_sparse_depth_reader
from dynafill.datasets.streams import open_rgb_files
from dynafill.geometry.camera import build_intrinsics
from dynafill.io.camera_files import CameraCalibration
from dynafill.io.file_listing import find_child, validate_unique_stems
from dynafill.io.images import read_image_header
from dynafill.io.text_tables import parse_number_cells, read_table_rows
from dynafill.io.timestamps import (
    MAX_TIME_DIFFERENCE_S,
    are_decimal_seconds,
    compute_median_interval,
    convert_times_to_seconds,
    match_timestamps,
)
from dynafill.io.trajectories import format_tum_pose

RGB_LIST_NAME = "rgb.txt"
DEPTH_LIST_NAME = "depth.txt"
POSE_FILE_NAME = "groundtruth.txt"
ASSOCIATIONS_FILE_NAME = "associations.txt"
CAMERA_FILE_NAME = "camera.yaml"
TUM_DEPTH_SCALE = 5000.0  # units per meter
TIMESTAMP_OFFSET_S = 1e9  # gives all exported timestamps one width, so that file names sort by time, as TUM's do


# The published calibrations, by the digit in a sequence name such as rgbd_dataset_freiburg1_xyz.
FREIBURG_INTRINSICS = {
    "1": build_intrinsics(517.3, 516.5, 318.6, 255.3),
    "2": build_intrinsics(520.9, 521.0, 325.1, 249.7),
    "3": build_intrinsics(535.4, 539.2, 320.1, 247.6),
}
FREIBURG_SIZE = (480, 640)
HEADER_LENGTH = 200  # characters at the start of rgb.txt, whose comments name the sequence


def open_tum_sequence(path: Path, options: ReadOptions) -> OpenedSequence | None:
    """Open the directory `path`. Its depth has `options.depth_scale` units per meter, or else its camera's."""
    rgb_list_path = find_child(path, RGB_LIST_NAME)
    if rgb_list_path is None:
        return None
    times_s, rgb_paths = _read_file_list(rgb_list_path)
    validate_unique_stems(rgb_paths, rgb_list_path)
    sequence = replace(open_rgb_files(rgb_paths, options.bit_depth), times_s=times_s)

    freiburg_camera = _find_freiburg_camera(rgb_list_path, rgb_paths[0])
    camera = find_camera(path, options.has_intrinsics) or freiburg_camera
    depth_scale = options.depth_scale or (camera.depth_scale if camera else None)
    if freiburg_camera is not None:
        depth_scale = depth_scale or freiburg_camera.depth_scale

    depth_list_path = find_child(path, DEPTH_LIST_NAME)
    if depth_list_path is not None:
        depth_paths = _match_depth_files(depth_list_path, times_s)
        sequence = attach_depth_files(sequence, depth_paths, depth_scale)
    return OpenedSequence(sequence, pose_path=find_child(path, POSE_FILE_NAME), camera=camera)


def _read_file_list(list_path: Path) -> tuple[np.ndarray, list[Path]]:
    """Return the timestamps in seconds and the paths of the listed files, sorted by time."""
    times_by_path = {}
    timestamps = []
    for line_number, (timestamp, *file_name) in read_table_rows(list_path, column_count=2).items():
        (time,) = parse_number_cells([timestamp], list_path, line_number)
        path = list_path.parent / "".join(file_name).replace("\\", "/")
        if not path.is_file():
            raise DynaFillError(
                f"{list_path}, line {line_number} must hold a timestamp and a file name, but there is no file {path}"
            )
        times_by_path[path] = time
        timestamps.append(timestamp)
    sorted_paths = sorted(times_by_path, key=lambda path: times_by_path[path])
    times = np.array([times_by_path[path] for path in sorted_paths])
    if len(times) > 1 and compute_median_interval(times) == 0:
        raise DynaFillError(f"most timestamps in {list_path} are equal: save the file with all their digits")
    times_s = times if are_decimal_seconds(timestamps) else convert_times_to_seconds(times, list_path)
    return times_s, sorted_paths


def _match_depth_files(depth_list_path: Path, frame_times_s: np.ndarray) -> list[Path | None]:
    """Return for each frame the depth file that is nearest in time, or None if none is near enough."""
    depth_times_s, depth_paths = _read_file_list(depth_list_path)
    depth_indices = match_timestamps(depth_times_s, frame_times_s)
    if all(index is None for index in depth_indices):
        raise DynaFillError(
            f"no timestamp in {depth_list_path} is within {MAX_TIME_DIFFERENCE_S} s of one in {RGB_LIST_NAME}"
        )
    return [None if index is None else depth_paths[index] for index in depth_indices]


def _find_freiburg_camera(rgb_list_path: Path, first_rgb_path: Path) -> CameraCalibration | None:
    """Return the Freiburg camera that the sequence names, if its size matches."""
    directory_name = rgb_list_path.resolve().parent.name.lower()
    header = rgb_list_path.read_text("utf-8-sig")[:HEADER_LENGTH]
    match = re.search("freiburg([123])", directory_name + header)
    if match and read_image_header(first_rgb_path).size == FREIBURG_SIZE:
        return CameraCalibration(match[0], FREIBURG_INTRINSICS[match[1]], depth_scale=TUM_DEPTH_SCALE)
    return None


def format_tum_timestamp(time_s: float) -> str:
    """Return the timestamp, which is also the file stem, of an exported frame at the simulated time `time_s`."""
    return f"{TIMESTAMP_OFFSET_S + time_s:.6f}"


def write_tum_lists(
    directory: Path, timestamps: Sequence[str], world_from_camera: np.ndarray, depth_scale: float
) -> None:
    """Write the lists of the images rgb/<timestamp>.png and depth/<timestamp>.png, and of their poses.

    Args:
        directory: The sequence's directory.
        timestamps: The result of `format_tum_timestamp` for each frame.
        world_from_camera: The pose of each frame, [N, 4, 4].
        depth_scale: The units per meter of the depth images, which a comment states.
    """
    rgb_lines = [f"{timestamp} rgb/{timestamp}.png" for timestamp in timestamps]
    depth_lines = [f"{timestamp} depth/{timestamp}.png" for timestamp in timestamps]
    pose_lines = [format_tum_pose(float(timestamp), pose) for timestamp, pose in zip(timestamps, world_from_camera)]
    _write_list(directory / RGB_LIST_NAME, "colour images", "filename", rgb_lines)
    _write_list(directory / DEPTH_LIST_NAME, f"depth maps, {depth_scale:g} units a metre", "filename", depth_lines)
    _write_list(directory / POSE_FILE_NAME, "world from camera", "tx ty tz qx qy qz qw", pose_lines)
    associations = [f"{rgb_line} {depth_line}" for rgb_line, depth_line in zip(rgb_lines, depth_lines)]
    _write_lines(directory / ASSOCIATIONS_FILE_NAME, associations)


def _write_list(path: Path, title: str, column_names: str, lines: list[str]) -> None:
    # Some tools skip exactly three header lines.
    header = [f"# {title}", f"# sequence: {path.parent.name}", f"# timestamp {column_names}"]
    _write_lines(path, header + lines)


def _write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), newline="\n")


def write_tum_camera(
    directory: Path, intrinsics: np.ndarray, size: tuple[int, int], fps: float, depth_scale: float
) -> None:
    """Write camera.yaml in `directory`, with `intrinsics` [3, 3], `size` (H, W), `fps` and `depth_scale`."""
    height, width = size
    (fx, _, cx), (_, fy, cy), _ = intrinsics.round(6).tolist()
    camera = {
        "width": width,
        "height": height,
        "fx": fx,
        "fy": fy,
        "cx": cx,
        "cy": cy,
        "fps": fps,
        "depth_scale": depth_scale,
    }
    (directory / CAMERA_FILE_NAME).write_text(yaml.safe_dump(camera, sort_keys=False))


FORMAT = FormatSpec(
    description="a TUM RGB-D directory",
    open_sequence=open_tum_sequence,
    open_sparse_depth=create_sparse_depth_reader(open_tum_sequence),
)
