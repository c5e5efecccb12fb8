"""Pose conversions. tests/carla_capture/client/test_carla_conventions.py compares them with CARLA's own."""

import numpy as np
import pytest
from hypothesis import given

from dynafill.recording.poses import (
    compute_mounted_pose,
    compute_pose_difference,
    convert_camera_matrix_to_pose,
    convert_matrix_to_pose,
    convert_pose_to_matrix,
    world_from_camera,
)
from tests.support.strategies import DETERMINISTIC_SETTINGS, POSES


def test_pose_survives_a_round_trip_through_its_matrix():
    poses = np.random.default_rng(0).uniform(-1, 1, (200, 6)) * (300, 300, 10, 180, 89, 180)
    for pose, matrix in zip(poses, convert_pose_to_matrix(poses)):
        assert convert_matrix_to_pose(matrix) == pytest.approx(pose)


@DETERMINISTIC_SETTINGS
@given(POSES)
def test_camera_matrix_is_a_right_handed_rigid_transform(pose):
    matrix = world_from_camera(pose)
    rotation = matrix[:3, :3]
    assert np.allclose(rotation @ rotation.T, np.eye(3))
    assert np.linalg.det(matrix) == pytest.approx(1)


@DETERMINISTIC_SETTINGS
@given(POSES)
def test_camera_matrix_survives_a_round_trip_through_carla_axes(pose):
    matrix = world_from_camera(pose)
    assert np.allclose(world_from_camera(convert_camera_matrix_to_pose(matrix)), matrix)


def test_pose_difference_is_an_l1_distance_with_a_wrapped_angle():
    first_pose = np.array([0.002, -0.002, 0.002, 0, 0, 179.999])
    second_pose = np.array([0, 0, 0, 0, 0, -179.998])
    difference = compute_pose_difference(first_pose, second_pose)
    assert difference.distance_m == pytest.approx(0.006)
    assert difference.angle_deg == pytest.approx(0.003)


def test_mount_rotates_with_its_vehicle():
    ego_pose = np.array([10, 20, 0, 0, 0, 90.0])
    assert compute_mounted_pose(ego_pose, np.array([2, 0, 1.8])) == pytest.approx([10, 22, 1.8, 0, 0, 90])
