"""Accumulating and rendering point clouds."""

import numpy as np
import pytest

from dynafill.geometry.point_cloud import PointCloud, VoxelAccumulator, render_point_cloud
from dynafill.recording.labels import CLASSES


def add_road_pixels(accumulator, frames):
    for frame in frames:
        road_depth_m = np.where(frame.classes == CLASSES.index("road"), frame.depth_m, 0)
        accumulator.add_frame(frame.target_rgb, road_depth_m, frame.world_from_camera)


@pytest.fixture
def road_accumulator(paired_dataset, turn_frames):
    accumulator = VoxelAccumulator(paired_dataset.intrinsics)
    add_road_pixels(accumulator, turn_frames)
    return accumulator


def test_accumulated_road_is_level(road_accumulator):
    heights_m = road_accumulator.build_point_cloud().points[:, 2]
    assert len(heights_m) > 5000
    assert np.percentile(np.abs(heights_m), 99) < 0.01


def test_repeated_frames_add_no_points(road_accumulator, turn_frames):
    point_count = len(road_accumulator.build_point_cloud().points)
    add_road_pixels(road_accumulator, turn_frames)
    assert len(road_accumulator.build_point_cloud().points) == point_count


def test_render_shows_the_nearest_point_in_front_of_the_camera():
    points = np.array([[0, 0, 9.0], [0, 0, 3], [0, 0, -1]])
    colors = np.array([[10] * 3, [20] * 3, [30] * 3], np.uint8)
    expected = np.full((6, 8, 3), 255, np.uint8)
    expected[3:5, 4:6] = 20
    np.testing.assert_array_equal(render_point_cloud(PointCloud(points, colors), np.eye(4), 6, 8), expected)
