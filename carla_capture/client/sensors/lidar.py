"""The ray-cast LiDAR, which has the beams of KITTI's Velodyne HDL-64E and scans the camera's field of view."""

import carla
import numpy as np

from carla_capture.client.conversions import build_pose
from carla_capture.config import TICK_INTERVAL_S, CaptureConfig
from dynafill.recording.lidar import project_lidar_points
from dynafill.recording.poses import compute_carla_intrinsics, convert_pose_to_matrix

LIDAR_BLUEPRINT = "sensor.lidar.ray_cast"
CHANNEL_COUNT = 64
AZIMUTH_STEP_DEG = 0.18
POINT_FIELD_COUNT = 4  # x, y, z and intensity
POINT_STEP = 2.0**-10  # about 1 mm; multiples of a power of two compress well

LIDAR_ATTRIBUTES = {
    "channels": CHANNEL_COUNT,
    "upper_fov": 2.0,
    "lower_fov": -24.8,
    "range": 120.0,
    "rotation_frequency": 1 / TICK_INTERVAL_S,  # a reading covers one tick, whatever `sensor_tick` is
    # The server draws these from one random sequence, once for each hit, so traffic would desynchronize the worlds.
    "dropoff_general_rate": 0.0,
    "dropoff_zero_intensity": 0.0,
    "noise_stddev": 0.0,
}


def count_lidar_rays(config: CaptureConfig) -> int:
    """Return the number of rays in one scan of the field of view of `config`."""
    return CHANNEL_COUNT * round(config.fov_deg / AZIMUTH_STEP_DEG)


def get_lidar_mount_pose(config: CaptureConfig) -> np.ndarray:
    """Return the pose [6] on the ego: at the camera of `config` and with its yaw, but level, so that it sees far."""
    _, _, yaw_deg = config.mount_deg
    return np.array([*config.mount_m, 0, 0, yaw_deg])


def build_lidar_attributes(config: CaptureConfig) -> dict[str, object]:
    """Return the blueprint attributes with which one tick scans the field of view of `config` exactly once."""
    points_per_second = round(count_lidar_rays(config) / TICK_INTERVAL_S)
    return {**LIDAR_ATTRIBUTES, "horizontal_fov": config.fov_deg, "points_per_second": points_per_second}


def decode_lidar_scan(scan: carla.LidarMeasurement, config: CaptureConfig) -> dict[str, np.ndarray]:
    """Return the points of `scan` and their depth, both in the camera of `config`, by their fields in `WorldView`."""
    points = np.frombuffer(scan.raw_data, np.float32).reshape(-1, POINT_FIELD_COUNT)  # [P, 4]
    padded_points = np.zeros((count_lidar_rays(config), POINT_FIELD_COUNT), np.float32)
    roll_deg, pitch_deg, _ = config.mount_deg
    lidar_from_camera = convert_pose_to_matrix(build_pose(roll_deg=roll_deg, pitch_deg=pitch_deg))  # [4, 4]
    camera_points = points @ lidar_from_camera  # [P, 4]; this is the inverse rotation, and keeps the intensity
    padded_points[: len(points)] = np.rint(camera_points / POINT_STEP) * POINT_STEP
    width, height = config.resolution
    K = compute_carla_intrinsics(width, height, config.fov_deg)
    return {"lidar_points": padded_points, "lidar_depth": project_lidar_points(padded_points, K, (height, width))}
