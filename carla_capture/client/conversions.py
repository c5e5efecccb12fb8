"""Converts between CARLA's geometry types and arrays. A pose is x, y, z in meters and roll, pitch, yaw in degrees."""

import carla
import numpy as np
from numpy.typing import ArrayLike


def build_pose(
    *,
    x_m: float = 0.0,
    y_m: float = 0.0,
    z_m: float = 0.0,
    roll_deg: float = 0.0,
    pitch_deg: float = 0.0,
    yaw_deg: float = 0.0,
) -> np.ndarray:
    """Return the pose [6] at (`x_m`, `y_m`, `z_m`) with the angles `roll_deg`, `pitch_deg` and `yaw_deg`."""
    return np.array([x_m, y_m, z_m, roll_deg, pitch_deg, yaw_deg], float)


def convert_transform_to_pose(transform: carla.Transform) -> np.ndarray:
    """Return `transform` as a pose [6]."""
    location = transform.location
    rotation = transform.rotation
    return np.array([location.x, location.y, location.z, rotation.roll, rotation.pitch, rotation.yaw])


def convert_pose_to_transform(pose: np.ndarray) -> carla.Transform:
    """Return `pose` [6] as a transform."""
    x, y, z, roll, pitch, yaw = map(float, pose)
    return carla.Transform(carla.Location(x, y, z), carla.Rotation(pitch=pitch, yaw=yaw, roll=roll))


def convert_point_to_location(point_m: ArrayLike) -> carla.Location:
    """Return `point_m` [3] as a location."""
    x, y, z = np.asarray(point_m, float).tolist()
    return carla.Location(x, y, z)


def convert_vector_to_tuple(vector: carla.Vector3D) -> tuple[float, float, float]:
    """Return the x, y and z of `vector`."""
    return vector.x, vector.y, vector.z
