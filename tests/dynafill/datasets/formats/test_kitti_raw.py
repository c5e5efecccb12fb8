import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.registry import open_sequence, open_sparse_depth
from tests.support.kitti import DATE, DRIVE_NAMES, save_image, save_text

PROJECTION = "10 0 4 -5 0 10 3 0 0 0 1 0"  # The camera is 0.5 m to the right of camera 0.
METERS_PER_DEGREE = 111_319.49  # of latitude


def write_scan(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.array([[5, -0.5, 0, 1]], "<f4").tofile(path)


@pytest.fixture
def drive(tmp_path):
    """Three frames of a car that drives north at 1 m per frame. The second has no scan."""
    save_text(tmp_path / DATE / "calib_cam_to_cam.txt", f"R_rect_00: 1 0 0 0 1 0 0 0 1\nP_rect_02: {PROJECTION}")
    save_text(tmp_path / DATE / "calib_velo_to_cam.txt", "R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 0")
    save_text(tmp_path / DATE / "calib_imu_to_velo.txt", "R: 1 0 0 0 1 0 0 0 1\nT: -2 0 0")
    drive = tmp_path / DATE / DRIVE_NAMES[0]
    for index in range(3):
        save_image(drive / f"image_02/data/{index:010d}.png", np.zeros((6, 8, 3), np.uint8))
        record = f"{49 + index / METERS_PER_DEGREE:.12f} 8.4 110 0 0 {np.pi / 2}" + " 0" * 24
        save_text(drive / f"oxts/data/{index:010d}.txt", record)
    for index in (0, 2):
        write_scan(drive / f"velodyne_points/data/{index:010d}.bin")
    save_text(drive / "image_02/timestamps.txt", "".join(f"2011-09-26 13:02:25.{2 * i}00000001\n" for i in range(3)))
    return drive


@pytest.mark.parametrize("subdirectory", [".", "image_02"])
def test_drive_has_depth_and_times(drive, subdirectory):
    sequence = open_sequence(drive / subdirectory)
    assert next(iter(sequence)).depth_m[3, 4] == 5
    assert sequence.fps == pytest.approx(5, abs=1e-3)


def test_oxts_records_give_the_poses_of_the_camera(drive):
    last_pose = open_sequence(drive).poses[-1]
    assert np.allclose(last_pose[:3, 3], [0.5, 4, 0], atol=1e-3)
    assert np.allclose(last_pose[:3, :3], [[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@pytest.mark.parametrize(("open_input", "field"), [(open_sequence, "depth_m"), (open_sparse_depth, "sparse_depth_m")])
def test_frame_without_a_scan_is_kept(drive, open_input, field):
    assert [getattr(frame, field) is None for frame in open_input(drive)] == [False, True, False]


def test_depth_scale_is_rejected_for_a_drive(drive):
    with pytest.raises(DynaFillError, match="omit --depth-scale 1000"):
        open_sparse_depth(drive, depth_scale=1000)


def test_depth_scale_is_rejected_for_odometry_scans(tmp_path):
    save_text(tmp_path / "calib.txt", f"P2: {PROJECTION}\nTr: 0 -1 0 0 0 0 -1 0 1 0 0 0")
    save_image(tmp_path / "image_2/000000.png", np.zeros((6, 8, 3), np.uint8))
    write_scan(tmp_path / "velodyne/000000.bin")
    with pytest.raises(DynaFillError, match="omit --depth-scale 1000"):
        open_sequence(tmp_path, depth_scale=1000)
