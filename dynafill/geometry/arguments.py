"""Validates the matrices that a caller passes to the Python API, as arrays or as nested lists."""

import numpy as np
from numpy.typing import ArrayLike

from dynafill.common.arrays import convert_numeric_array

POSE_DETERMINANT_TOLERANCE = 0.1
LAST_ROW_TOLERANCE = 1e-3


def convert_pose_argument(value: ArrayLike, name: str = "pose") -> np.ndarray:
    """Return `value` as a float64 rigid transform [4, 4], or raise a `ValueError` that names the parameter `name`."""
    pose = _convert_homogeneous_matrix(value, name, 4, "a rigid transform")
    determinant = np.linalg.det(pose)
    if abs(determinant - 1) >= POSE_DETERMINANT_TOLERANCE:
        raise ValueError(f"{name} must be a right-handed rigid transform with determinant 1, got {determinant:.3g}")
    return pose


def convert_intrinsics_argument(value: ArrayLike | None) -> np.ndarray | None:
    """Return `value` as a float64 camera matrix [3, 3], or None if it is None, or raise `ValueError`."""
    if value is None:
        return None
    intrinsics = _convert_homogeneous_matrix(value, "intrinsics", 3, "the 3 × 3 matrix K")
    fx = intrinsics[0, 0]
    fy = intrinsics[1, 1]
    if min(fx, fy) <= 0:
        raise ValueError(f"intrinsics must have positive focal lengths, got fx={fx:g} and fy={fy:g}")
    return intrinsics


def _convert_homogeneous_matrix(value: ArrayLike, name: str, size: int, description: str) -> np.ndarray:
    matrix = convert_numeric_array(value, name).astype(float)
    if matrix.shape != (size, size):
        raise ValueError(f"{name} must have shape {(size, size)}, got {matrix.shape}: expected {description}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be {description}, got one with NaN or infinite elements")
    expected_row = np.eye(size)[-1]
    if np.abs(matrix[-1] - expected_row).max() > LAST_ROW_TOLERANCE:
        raise ValueError(
            f"{name} must have the last row {expected_row.tolist()}, got {matrix[-1].tolist()}: it may be transposed"
        )
    return matrix
