import shutil

import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.registry import open_sequence
from tests.support.reprojection import compute_reprojection_errors

FIRST_FRAME_NUMBER = 168


@pytest.fixture
def kitti_root(samples_directory, tmp_path):
    """A copy of the sample, which has three frames of sequence 07."""
    return shutil.copytree(samples_directory / "kitti_odometry", tmp_path / "kitti")


def read_calibration(path):
    """Return the 3 × 4 matrices in `path` by key, each extended to 4 × 4."""
    rows = [line.split() for line in path.read_text().splitlines()]
    return {key.rstrip(":"): np.array([*values, 0, 0, 0, 1], float).reshape(4, 4) for key, *values in rows}


def test_real_sequence_is_continuous(samples_directory):
    frames = list(open_sequence(samples_directory / "kitti_odometry"))
    assert [frame.is_sequence_start for frame in frames] == [True, False, False]


def test_real_depth_poses_and_intrinsics_are_consistent(samples_directory):
    sequence = open_sequence(samples_directory / "kitti_odometry")
    first_frame, _, last_frame = sequence
    moving_error, stationary_error = compute_reprojection_errors(first_frame, last_frame, sequence.intrinsics)
    assert moving_error < 0.6 * stationary_error


def test_color_camera_is_left_of_the_reference_camera(kitti_root, tmp_path):
    pose_path = (kitti_root / "poses/07.txt").rename(tmp_path / "07.txt")
    frame = next(iter(open_sequence(kitti_root, pose_path=pose_path)))
    world_from_reference = np.vstack([np.loadtxt(pose_path)[FIRST_FRAME_NUMBER].reshape(3, 4), [0, 0, 0, 1]])
    reference_from_camera = np.linalg.solve(world_from_reference, frame.world_from_camera)
    assert reference_from_camera[:3, 3] == pytest.approx([-0.06, 0, 0], abs=0.01)


def test_frame_may_lack_depth(kitti_root):
    (kitti_root / f"sequences/07/image_depth_annotated/{FIRST_FRAME_NUMBER:06d}.png").unlink()
    first_frame, second_frame, _ = open_sequence(kitti_root)
    assert first_frame.depth_m is None
    assert second_frame.depth_m.any()


def test_velodyne_scan_projects_to_its_nearest_points_in_front(kitti_root):
    directory = kitti_root / "sequences/07"
    sequence = open_sequence(directory)
    expected_depth_m = next(iter(sequence)).depth_m
    calibration = read_calibration(directory / "calib.txt")
    image_from_lidar = (calibration["P2"] @ calibration["Tr"])[:3]

    # Each pixel gets its own point, one behind that, and one behind the camera.
    rows, columns = np.nonzero(expected_depth_m)
    visible = np.column_stack([columns, rows, np.ones_like(rows)]) * expected_depth_m[rows, columns, None]
    homogeneous_pixels = np.vstack([visible, 2 * visible, -visible])
    points = (homogeneous_pixels - image_from_lidar[:, 3]) @ np.linalg.inv(image_from_lidar[:, :3]).T
    scan = np.pad(points, ((0, 0), (0, 1))).astype("<f4")
    shutil.rmtree(directory / "image_depth_annotated")
    (directory / "velodyne").mkdir()
    for name in sequence.names:
        scan.tofile(directory / "velodyne" / f"{name}.bin")

    assert np.allclose(next(iter(open_sequence(directory))).depth_m, expected_depth_m, atol=1e-3)


def test_root_with_several_sequences_is_rejected(tmp_path):
    (tmp_path / "sequences/00").mkdir(parents=True)
    (tmp_path / "sequences/01").mkdir()
    with pytest.raises(DynaFillError, match="2 sequences: specify one"):
        open_sequence(tmp_path)
