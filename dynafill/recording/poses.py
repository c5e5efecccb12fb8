"""Converts between CARLA's poses and matrices.

A pose is [x, y, z, roll, pitch, yaw] in meters and degrees, in CARLA's left-handed axes.
"""

from typing import NamedTuple

import numpy as np

from dynafill.geometry.camera import build_intrinsics

# The columns of a pose.
POSITION = slice(0, 3)
ANGLES = slice(3, 6)
ROLL = 3
PITCH = 4
YAW = 5

# Optical axes are x right, y down, z forward. The axes of a CARLA body are x forward, y right, z up.
BODY_FROM_OPTICAL = np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
RIGHT_HANDED_FROM_CARLA = np.diag([1, -1, 1, 1.0])


class PoseDifference(NamedTuple):
    """How far two poses are apart."""

    distance_m: float  # The L1 distance between the positions.
    angle_deg: float  # The largest difference in roll, pitch or yaw.


def convert_pose_to_matrix(pose: np.ndarray) -> np.ndarray:
    """Return world_from_body [..., 4, 4] for `pose` [..., 6].

    The rotation is Rz(yaw) Ry(-pitch) Rx(-roll), as in `carla.Transform.get_matrix()`.
    """
    pose = np.asarray(pose, float)
    angles_rad = np.moveaxis(np.radians(pose[..., ANGLES]), -1, 0)  # [3, ...]
    cos_roll, cos_pitch, cos_yaw = np.cos(angles_rad)
    sin_roll, sin_pitch, sin_yaw = np.sin(angles_rad)

    matrix = np.zeros((*pose.shape[:-1], 4, 4))
    matrix[..., 0, 0] = cos_pitch * cos_yaw
    matrix[..., 0, 1] = cos_yaw * sin_pitch * sin_roll - sin_yaw * cos_roll
    matrix[..., 0, 2] = -cos_yaw * sin_pitch * cos_roll - sin_yaw * sin_roll
    matrix[..., 1, 0] = cos_pitch * sin_yaw
    matrix[..., 1, 1] = sin_yaw * sin_pitch * sin_roll + cos_yaw * cos_roll
    matrix[..., 1, 2] = -sin_yaw * sin_pitch * cos_roll + cos_yaw * sin_roll
    matrix[..., 2, 0] = sin_pitch
    matrix[..., 2, 1] = -cos_pitch * sin_roll
    matrix[..., 2, 2] = cos_pitch * cos_roll
    matrix[..., :3, 3] = pose[..., POSITION]
    matrix[..., 3, 3] = 1
    return matrix


def convert_matrix_to_pose(matrix: np.ndarray) -> np.ndarray:
    """Return the pose [6] for one world_from_body `matrix` [4, 4]. This inverts `convert_pose_to_matrix`."""
    roll_rad = np.arctan2(-matrix[2, 1], matrix[2, 2])
    pitch_rad = np.arcsin(np.clip(matrix[2, 0], -1, 1))
    yaw_rad = np.arctan2(matrix[1, 0], matrix[0, 0])
    angles_deg = np.degrees([roll_rad, pitch_rad, yaw_rad])
    return np.concatenate([matrix[:3, 3], angles_deg])


def world_from_camera(pose: np.ndarray) -> np.ndarray:
    """Return the right-handed matrix [..., 4, 4] for a camera's `pose` [..., 6].

    It maps optical axes to CARLA's world with y negated.
    """
    return RIGHT_HANDED_FROM_CARLA @ convert_pose_to_matrix(pose) @ BODY_FROM_OPTICAL


def convert_camera_matrix_to_pose(matrix: np.ndarray) -> np.ndarray:
    """Return the pose [6] for one right-handed `matrix` [4, 4]. This inverts `world_from_camera`."""
    return convert_matrix_to_pose(RIGHT_HANDED_FROM_CARLA @ matrix @ BODY_FROM_OPTICAL.T)


def compute_mounted_pose(pose: np.ndarray, offset_m: np.ndarray) -> np.ndarray:
    """Return the pose [..., 6] of a sensor fixed without rotation at `offset_m` [3] on a body at `pose` [..., 6]."""
    world_from_body = convert_pose_to_matrix(pose)
    position_m = world_from_body[..., :3, :] @ np.array([*offset_m, 1])
    return np.concatenate([position_m, pose[..., ANGLES]], axis=-1)


def compute_pose_difference(first_pose: np.ndarray, second_pose: np.ndarray) -> PoseDifference:
    """Return the distance and the angle between `first_pose` [6] and `second_pose` [6]."""
    difference = first_pose - second_pose
    wrapped_angles_deg = (difference[ANGLES] + 180) % 360 - 180
    distance_m = np.abs(difference[POSITION]).sum()
    angle_deg = np.abs(wrapped_angles_deg).max()
    return PoseDifference(float(distance_m), float(angle_deg))


def compute_carla_intrinsics(width: int, height: int, fov_deg: float) -> np.ndarray:
    """Return the intrinsics [3, 3] of a camera of `width` × `height` pixels and a horizontal `fov_deg`.

    The center of pixel i has coordinate i + 0.5, as in CARLA and in a recording's `K`.
    """
    focal_length_px = width / (2 * np.tan(np.radians(fov_deg) / 2))
    return build_intrinsics(focal_length_px, focal_length_px, width / 2, height / 2)
