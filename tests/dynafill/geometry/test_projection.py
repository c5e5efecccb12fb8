"""Projection, unprojection and PnP."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dynafill.geometry.projection import project_points, solve_pnp, unproject_keypoints
from dynafill.recording.poses import world_from_camera
from tests.support.strategies import DETERMINISTIC_SETTINGS, INTRINSICS, build_vector_strategy

SEEDS = st.integers(0, 99)
SMALL_MOTIONS = build_vector_strategy(2, 2, 2, 15, 15, 15)


def create_random_keypoints(seed, intrinsics):
    rng = np.random.default_rng(seed)
    pixels = rng.uniform(0, 39, (60, 2))
    return pixels, unproject_keypoints(pixels, rng.uniform(8, 30, (40, 40)), intrinsics)


@DETERMINISTIC_SETTINGS
@given(INTRINSICS, SEEDS)
def test_projection_inverts_unprojection(intrinsics, seed):
    pixels, points = create_random_keypoints(seed, intrinsics)
    assert np.allclose(project_points(points, np.eye(4), intrinsics), pixels)


@DETERMINISTIC_SETTINGS
@given(INTRINSICS, SMALL_MOTIONS, SEEDS)
def test_pnp_recovers_the_camera_motion(intrinsics, pose, seed):
    _, points = create_random_keypoints(seed, intrinsics)
    motion = np.linalg.solve(world_from_camera(np.zeros(6)), world_from_camera(pose))
    moved_pixels = project_points(points, motion, intrinsics)
    assert np.allclose(solve_pnp(points, moved_pixels, intrinsics, 0.5), motion, atol=1e-3)


def test_keypoint_on_an_occlusion_boundary_takes_the_nearer_depth():
    depth_map_m = np.array([[2, 2, 10, 10.0]] * 3)
    points = unproject_keypoints(np.array([[2, 1.0], [3, 1]]), depth_map_m, np.eye(3))
    assert points[:, 2].tolist() == [2, 10]


def test_point_behind_the_camera_projects_outside_the_image():
    assert (project_points(np.array([[0, 0, -5.0]]), np.eye(4), np.eye(3)) < -1000).all()
