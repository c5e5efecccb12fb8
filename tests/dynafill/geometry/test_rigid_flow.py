import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dynafill.geometry.camera import SKY_DEPTH_M, build_intrinsics
from dynafill.geometry.rigid_flow import compute_rigid_flow

INTRINSICS = build_intrinsics(20, 20, 19.5, 11.5)
SIZE = (24, 40)


def create_translation(x=0.0, z=0.0):
    matrix = np.eye(4)
    matrix[:3, 3] = (x, 0, z)
    return matrix


def create_wall(depth_m, panel_columns=slice(0)):
    """Return the depth of a wall at `depth_m`, with a panel at 2 m in `panel_columns`."""
    depth_map_m = np.full(SIZE, depth_m, np.float32)
    depth_map_m[:, panel_columns] = 2
    return depth_map_m


def test_parallax_occludes_the_wall_beside_a_panel():
    source_depth_m = create_wall(10, slice(10, 20))
    target_depth_m = create_wall(10, slice(15, 25))
    flow = compute_rigid_flow(source_depth_m, target_depth_m, create_translation(x=0.5), INTRINSICS)
    assert flow.flow_px[..., 0] == pytest.approx(np.where(source_depth_m == 2, 5, 1), abs=1e-4)
    assert flow.flow_px[..., 1] == pytest.approx(0, abs=1e-4)
    assert np.flatnonzero(~flow.is_valid[7]).tolist() == [20, 21, 22, 23, 39]


def test_stationary_camera_has_valid_flow_wherever_there_is_depth():
    depth_m = np.random.default_rng(0).uniform(5, 100, SIZE).astype(np.float32)
    depth_m[3, 4] = 0
    flow = compute_rigid_flow(depth_m, depth_m, np.eye(4), INTRINSICS)
    assert flow.flow_px == pytest.approx(0, abs=1e-4)
    np.testing.assert_array_equal(flow.is_valid, depth_m > 0)


def test_sky_moves_with_the_rotation_only():
    sky_m = create_wall(SKY_DEPTH_M)
    motion = create_translation(x=50)
    motion[:3, :3] = Rotation.from_euler("z", 180, degrees=True).as_matrix()
    flow = compute_rigid_flow(sky_m, sky_m, motion, INTRINSICS)
    assert flow.flow_px[0, 0] == pytest.approx([39, 23])
    assert flow.is_valid.all()


def test_point_behind_the_target_camera_has_no_flow():
    flow = compute_rigid_flow(create_wall(3), create_wall(3), create_translation(z=-4), INTRINSICS)
    assert not flow.flow_px.any()
    assert not flow.is_valid.any()
