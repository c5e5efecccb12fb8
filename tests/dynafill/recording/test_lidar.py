"""The projection of LiDAR points, and the optional datasets of a recording."""

import h5py
import numpy as np
import pytest

from dynafill.recording import Recording, RecordingError
from dynafill.recording.lidar import project_lidar_points
from dynafill.recording.poses import compute_carla_intrinsics
from tests.support.synthetic_recordings import VEHICLE_ID, write_straight_drive


def test_each_pixel_gets_its_nearest_point():
    near_and_far = [[4, 2.5, 1.5, 1], [8, 5, 3, 1]]
    ignored = [[0, 0, 0, 0], [-4, 0, 0, 1], [1, -1.1, 0, 1], [1, 0, 0.6, 1]]
    points = np.array([*near_and_far, *ignored], np.float32)
    expected_depth_m = np.zeros((4, 8))
    expected_depth_m[0, 6] = 4
    assert np.array_equal(project_lidar_points(points, compute_carla_intrinsics(8, 4, 90), (4, 8)), expected_depth_m)


def test_optional_datasets_are_stored(tmp_path):
    path = write_straight_drive(tmp_path / "a.h5", size=(48, 20), sensors=("instances", "lidar"))
    with Recording(path) as recording:
        assert recording.sensors == ["instances", "lidar"]
        assert recording.size == (20, 48)
        assert "static/instances" not in recording.file
        assert np.unique(recording.read("dynamic/instances", 4)).tolist() == [0, VEHICLE_ID]
        lidar_depth_m = recording.read("static/lidar_depth", 4)
        has_return = lidar_depth_m > 0
        assert np.array_equal(lidar_depth_m[has_return], recording.read("static/depth", 4)[has_return])
        assert 0 < len(recording.read_lidar_points("static", 4)) == has_return.sum() < 5 * 48


def test_recording_without_optional_datasets_has_no_sensors(tmp_path):
    with Recording(write_straight_drive(tmp_path / "a.h5")) as recording:
        assert recording.sensors == []


def test_truncated_or_missing_optional_dataset_is_reported(tmp_path):
    path = write_straight_drive(tmp_path / "a.h5", sensors=("instances", "lidar"))
    with h5py.File(path, "r+") as file:
        del file["static/lidar_points"]
    with pytest.raises(RecordingError, match="it has no static/lidar_points"):
        Recording(path)

    path = write_straight_drive(tmp_path / "b.h5", sensors=("instances",))
    with h5py.File(path, "r+") as file:
        file["dynamic/instances"].resize(4, axis=0)
    with pytest.raises(RecordingError, match="dynamic/instances has 4 frames of 5"):
        Recording(path)
