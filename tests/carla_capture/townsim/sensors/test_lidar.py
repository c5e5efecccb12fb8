"""townsim's LiDAR and instance segmentation camera, through the real client."""

import queue

import carla
import numpy as np
import pytest

from tests.support.townsim import CLIENT_TIMEOUT_S, get_lane_transform, spawn_actor

LIDAR = "sensor.lidar.ray_cast"
LOSSLESS = {"dropoff_general_rate": 0, "dropoff_zero_intensity": 0}
HEIGHT_M = 2.0


def read_sensor(world, blueprint_id, tick_count=1, **attributes):
    """Return the readings of `tick_count` ticks from a new sensor above the first spawn point."""
    sensor = spawn_actor(world, blueprint_id, get_lane_transform(world, 0, HEIGHT_M), **attributes)
    readings = queue.SimpleQueue()
    sensor.listen(readings.put)
    results = []
    for _ in range(tick_count):
        world.tick()
        results.append(readings.get(timeout=CLIENT_TIMEOUT_S))
    sensor.stop()
    return results


def get_points(scan):
    return np.frombuffer(scan.raw_data, np.float32).reshape(-1, 4)


def test_each_tick_sweeps_a_sector_and_hits_the_road_exactly(world):
    attributes = {"channels": 3, "upper_fov": -60, "lower_fov": -80, "points_per_second": 3 * 18 * 20, **LOSSLESS}
    for scan, start_deg in zip(read_sensor(world, LIDAR, tick_count=2, **attributes), (-180, 0)):
        assert [scan.get_point_count(channel) for channel in range(scan.channels)] == [18, 18, 18]
        x_m, y_m, z_m, intensities = get_points(scan).T
        azimuth_errors_deg = np.degrees(np.arctan2(y_m, x_m)) - np.tile(start_deg + 10 * np.arange(18), 3)
        assert np.cos(np.radians(azimuth_errors_deg)) == pytest.approx(1)
        assert z_m == pytest.approx(-HEIGHT_M, abs=0.02)
        ranges_m = HEIGHT_M / np.sin(np.radians([60, 70, 80])).repeat(18)
        assert intensities == pytest.approx(np.exp(-0.004 * ranges_m), abs=1e-4)


def test_vehicle_behind_the_sensor_is_hit(world):
    vehicle = spawn_actor(world, "vehicle.tesla.model3", get_lane_transform(world, -20))
    attributes = {"channels": 1, "upper_fov": -4, "range": 50, "rotation_frequency": 20, **LOSSLESS}
    (scan,) = read_sensor(world, LIDAR, **attributes)
    assert get_points(scan)[0, 0] == pytest.approx(vehicle.bounding_box.extent.x - 20, abs=0.3)


def test_default_attributes_drop_points_and_limit_the_range(world):
    (lossless_scan,) = read_sensor(world, LIDAR, **LOSSLESS)
    (scan,) = read_sensor(world, LIDAR)
    assert len(scan) / len(lossless_scan) == pytest.approx(0.55, abs=0.05)
    assert 9 < np.linalg.norm(get_points(scan)[:, :3], axis=1).max() <= 10


def test_invalid_attribute_is_rejected(world):
    with pytest.raises(RuntimeError):
        spawn_actor(world, LIDAR, carla.Transform(), channels=0)


def test_only_the_instance_camera_shows_actor_ids(world):
    vehicle = spawn_actor(world, "vehicle.tesla.model3", get_lane_transform(world, 5))
    for name, actor_id in {"instance": vehicle.id, "semantic": 0}.items():
        (image,) = read_sensor(world, f"sensor.camera.{name}_segmentation", image_size_x=32, image_size_y=32)
        color = image[20 * 32 + 16]
        assert (color.r, color.g + 256 * color.b) == (carla.CityObjectLabel.Car, actor_id)
