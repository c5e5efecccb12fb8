"""Reads, interpolates and formats camera trajectories. Each pose is world_from_camera [4, 4].

A TUM line holds a time, a position and a quaternion. A KITTI line holds a 3 × 4 matrix, and a Replica line a 4 × 4
one. A matrix may also have a line for each row. A pose with NaN or infinity marks lost tracking.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from dynafill.common.errors import DynaFillError
from dynafill.io.pose_tables import TUM_COLUMN_COUNT, TUM_COLUMNS, read_pose_rows
from dynafill.io.timestamps import match_timestamps

MATRIX_VALUE_COUNTS = (12, 16)  # 3 × 4 and 4 × 4
TIMED_MATRIX_VALUE_COUNTS = (13, 17)  # a time or a frame number, and then the matrix
MATRIX_SIZE = 4
HOMOGENEOUS_ROW = (0, 0, 0, 1)
REDWOOD_METADATA_COUNT = 3  # the integers on the line before each matrix of a Redwood or Open3D .log file
ROTATION_TOLERANCE = 0.01  # Allows for rounded digits in a quaternion's norm and a matrix's orthogonality.
MAX_INTERPOLATION_GAP_S = 0.25


class Trajectory(NamedTuple):
    """The contents of a trajectory file."""

    times: np.ndarray | None  # [N] in the file's unit, or None if the file has no times
    poses: np.ndarray  # [N, 4, 4]; NaN where tracking was lost
    time_units_per_second: float | None = None  # None unless the file's header names the unit


def read_trajectory(path: Path) -> Trajectory:
    """Read the trajectory at `path`. Its header, or else its number of columns, determines the format."""
    pose_table = read_pose_rows(path)
    rows = _join_matrix_rows(pose_table.rows, path)
    table = _stack_rows(rows, path)  # [N, C]
    column_count = table.shape[1]
    if column_count in MATRIX_VALUE_COUNTS:
        return Trajectory(None, _parse_matrices(table, path))

    times = table[:, 0]
    if not np.isfinite(times).all():
        line_number = list(rows)[np.isfinite(times).argmin()]
        raise DynaFillError(f"{path}, line {line_number} has no finite time")
    parse_poses = _parse_quaternion_poses if column_count == TUM_COLUMN_COUNT else _parse_matrices
    poses = parse_poses(table[:, 1:], path)
    return Trajectory(times if pose_table.has_times else None, poses, pose_table.time_units_per_second)


def read_pose_matrix(path: Path) -> np.ndarray | None:
    """Return the pose [4, 4] in the file `path`, which holds one 3 × 4 or 4 × 4 matrix, or None if it is not finite."""
    values = [value for row in read_pose_rows(path).rows.values() for value in row]
    if len(values) not in MATRIX_VALUE_COUNTS:
        raise DynaFillError(f"{path} has {len(values)} numbers, not the 12 or 16 of a pose matrix")
    (pose,) = _parse_matrices(np.array([values]), path)
    return pose if np.isfinite(pose).all() else None


def interpolate_poses(
    pose_times_s: np.ndarray, poses: np.ndarray, query_times_s: np.ndarray
) -> list[np.ndarray | None]:
    """Interpolate `poses` [N, 4, 4], taken at `pose_times_s` [N], to each of `query_times_s` [M].

    A query outside the trajectory, or in a gap of over `MAX_INTERPOLATION_GAP_S`, gives None unless a pose is
    simultaneous with it. So does a query next to a pose that is NaN. With fewer than two distinct times, every query
    gives None.
    """
    pose_times_s, unique_indices = np.unique(pose_times_s, return_index=True)
    if len(pose_times_s) < 2:
        return [None] * len(query_times_s)
    poses = poses[unique_indices]
    is_tracked = np.isfinite(poses).all(axis=(1, 2))
    if not is_tracked.all():
        return _interpolate_tracked_poses(pose_times_s, poses, is_tracked, query_times_s)
    clipped_times_s = query_times_s.clip(pose_times_s[0], pose_times_s[-1])

    interpolated_poses = _create_identity_poses(len(query_times_s))
    slerp = Slerp(pose_times_s, Rotation.from_matrix(poses[:, :3, :3]))
    interpolated_poses[:, :3, :3] = slerp(clipped_times_s).as_matrix()
    for axis in range(3):
        interpolated_poses[:, axis, 3] = np.interp(clipped_times_s, pose_times_s, poses[:, axis, 3])

    next_indices = np.searchsorted(pose_times_s, clipped_times_s).clip(1)
    gaps_s = pose_times_s[next_indices] - pose_times_s[next_indices - 1]
    is_covered = (clipped_times_s == query_times_s) & (gaps_s <= MAX_INTERPOLATION_GAP_S)
    is_covered |= [index is not None for index in match_timestamps(pose_times_s, query_times_s)]
    return [pose if is_valid else None for pose, is_valid in zip(interpolated_poses, is_covered)]


def format_pose_cells(world_from_camera: np.ndarray) -> list[str]:
    """Return x, y, z, qx, qy, qz and qw of `world_from_camera` [4, 4] as text."""
    position = world_from_camera[:3, 3]
    quaternion = Rotation.from_matrix(world_from_camera[:3, :3]).as_quat()
    return [f"{value:.8f}" for value in (*position, *quaternion)]


def format_tum_pose(time_s: float, world_from_camera: np.ndarray) -> str:
    """Return the line of a TUM trajectory for `world_from_camera` [4, 4] at `time_s`, without a newline."""
    return " ".join([f"{time_s:.6f}", *format_pose_cells(world_from_camera)])


def _interpolate_tracked_poses(
    pose_times_s: np.ndarray, poses: np.ndarray, is_tracked: np.ndarray, query_times_s: np.ndarray
) -> list[np.ndarray | None]:
    """Interpolate the `poses` that `is_tracked` [N] selects. A query whose nearest pose is another one gives None."""
    interpolated_poses = interpolate_poses(pose_times_s[is_tracked], poses[is_tracked], query_times_s)
    midpoints_s = (pose_times_s[1:] + pose_times_s[:-1]) / 2
    nearest_indices = np.searchsorted(midpoints_s, query_times_s)
    return [pose if is_tracked[index] else None for pose, index in zip(interpolated_poses, nearest_indices)]


def _join_matrix_rows(rows: dict[int, list[float]], path: Path) -> dict[int, list[float]]:
    """Return `rows` with each 4 × 4 matrix on the line of its first row, if the file has a line for each row."""
    if not {len(row) for row in rows.values()} <= {MATRIX_SIZE, REDWOOD_METADATA_COUNT}:
        return rows
    line_numbers = [line_number for line_number, row in rows.items() if len(row) == MATRIX_SIZE]
    if not line_numbers or len(line_numbers) % MATRIX_SIZE:
        raise DynaFillError(f"{path} has {len(line_numbers)} lines of 4 numbers, not 4 for each 4×4 matrix")
    matrices = np.reshape([rows[line_number] for line_number in line_numbers], (-1, MATRIX_SIZE**2))
    return dict(zip(line_numbers[::MATRIX_SIZE], matrices.tolist()))


def _stack_rows(rows: dict[int, list[float]], path: Path) -> np.ndarray:
    """Return `rows` as an array [N, C], where C is the same supported count in every row."""
    allowed_counts = sorted((TUM_COLUMN_COUNT, *MATRIX_VALUE_COUNTS, *TIMED_MATRIX_VALUE_COUNTS))
    for line_number, row in rows.items():
        if len(row) not in allowed_counts:
            expected_counts = " or ".join(map(str, allowed_counts))
            raise DynaFillError(
                f"{path}, line {line_number} has {len(row)} numbers, not {expected_counts}; "
                f"other columns need a header that names {TUM_COLUMNS}"
            )
        allowed_counts = [len(row)]
    return np.array(list(rows.values()))


def _parse_quaternion_poses(table: np.ndarray, path: Path) -> np.ndarray:
    """Return the poses [N, 4, 4] of `table` [N, 7], whose rows are a position and a quaternion."""
    is_tracked = np.isfinite(table).all(axis=1)
    quaternions = np.where(is_tracked[:, None], table[:, 3:], Rotation.identity().as_quat())
    norm_errors = np.abs(np.linalg.norm(quaternions, axis=1) - 1)
    _validate_rotations(norm_errors > ROTATION_TOLERANCE, path, TUM_COLUMNS)

    poses = _create_identity_poses(len(table))
    poses[:, :3, :3] = Rotation.from_quat(quaternions).as_matrix()
    poses[:, :3, 3] = table[:, :3]
    poses[~is_tracked] = np.nan
    return poses


def _parse_matrices(table: np.ndarray, path: Path) -> np.ndarray:
    """Return the poses [N, 4, 4] of `table` [N, 12] or [N, 16], whose rows are matrices in row-major order."""
    is_tracked = np.isfinite(table).all(axis=1)
    row_count = table.shape[1] // MATRIX_SIZE
    poses = _create_identity_poses(len(table))
    poses[is_tracked, :row_count] = table[is_tracked].reshape(-1, row_count, MATRIX_SIZE)

    rotations = poses[:, :3, :3]
    orthogonality_errors = np.abs(rotations @ rotations.mT - np.eye(3)).max(axis=(1, 2))
    last_row_errors = np.abs(poses[:, 3] - HOMOGENEOUS_ROW).max(axis=1)
    is_reflection = np.linalg.det(rotations) < 0
    is_invalid = (np.maximum(orthogonality_errors, last_row_errors) > ROTATION_TOLERANCE) | is_reflection
    _validate_rotations(is_invalid, path, f"a right-handed {row_count}×4 matrix, row by row")
    poses[:, 3] = HOMOGENEOUS_ROW
    poses[~is_tracked] = np.nan
    return poses


def _validate_rotations(is_invalid: np.ndarray, path: Path, line_format: str) -> None:
    if is_invalid.any():
        pose_number = is_invalid.argmax() + 1
        raise DynaFillError(f"pose {pose_number} of {path} has no proper rotation: each pose must be {line_format}")


def _create_identity_poses(count: int) -> np.ndarray:
    return np.tile(np.eye(4), (count, 1, 1))
