import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dynafill.common.errors import DynaFillError
from dynafill.datasets.formats.tum_rgbd import format_tum_timestamp, write_tum_camera, write_tum_lists
from dynafill.datasets.registry import open_sequence
from dynafill.geometry.camera import build_intrinsics
from tests.support.kitti import save_image
from tests.support.reprojection import compute_reprojection_errors

HEADER_LINE_COUNT = 3


@pytest.fixture(scope="module")
def tum_directory(samples_directory):
    return samples_directory / "tum_rgbd/rgbd_dataset_freiburg1_rpy"


@pytest.fixture(scope="module")
def tum_frames(tum_directory):
    return list(open_sequence(tum_directory))


@pytest.fixture(scope="module")
def edited_sequence(tum_directory, tmp_path_factory):
    """A renamed copy whose depth.txt is saved as on Windows, in reverse order and without the last frame."""
    directory = shutil.copytree(tum_directory, tmp_path_factory.mktemp("tum") / "my é data")
    lines = (directory / "depth.txt").read_text().replace("/", "\\").splitlines()
    kept_lines = lines[HEADER_LINE_COUNT:-1]
    (directory / "depth.txt").write_bytes("\r\n".join(reversed(kept_lines)).encode("utf-8-sig"))
    return open_sequence(directory)


def test_real_sequence_is_continuous(tum_frames):
    assert len(tum_frames) == 12
    assert not any(frame.is_sequence_start for frame in tum_frames[1:])


def test_real_depth_poses_and_intrinsics_are_consistent(tum_directory, tum_frames):
    intrinsics = open_sequence(tum_directory).intrinsics
    moving_error, stationary_error = compute_reprojection_errors(tum_frames[0], tum_frames[2], intrinsics)
    assert moving_error < 0.6 * stationary_error


def test_camera_is_identified_from_the_list_header(edited_sequence):
    assert edited_sequence.intrinsics[0, 0] == 517.3
    assert edited_sequence.depth_scale == 5000


def test_edited_depth_list_matches_frames_by_time(edited_sequence, tum_frames):
    *frames, last_frame = edited_sequence
    assert last_frame.depth_m is None
    for frame, expected in zip(frames, tum_frames[:-1], strict=True):
        assert np.array_equal(frame.depth_m, expected.depth_m)


def test_written_sequence_is_read_back(tmp_path):
    timestamps = [format_tum_timestamp(time_s) for time_s in (9.9, 10.0)]
    intrinsics = build_intrinsics(5, 5, 2.5, 1.5)
    poses = np.tile(np.eye(4), (2, 1, 1))
    poses[1, :3, :3] = Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix()
    poses[1, :3, 3] = (1, 2, 3)
    for timestamp in timestamps:
        save_image(tmp_path / f"rgb/{timestamp}.png", np.zeros((4, 6, 3), np.uint8))
        save_image(tmp_path / f"depth/{timestamp}.png", np.full((4, 6), 200, np.uint16))
    write_tum_lists(tmp_path, timestamps, poses, depth_scale=100)
    write_tum_camera(tmp_path, intrinsics, (4, 6), fps=10, depth_scale=100)

    sequence = open_sequence(tmp_path)
    assert sequence.names == timestamps
    assert np.array_equal(sequence.intrinsics, intrinsics)
    assert np.allclose(sequence.poses, poses, atol=1e-6)
    assert [frame.depth_m.mean() for frame in sequence] == [2, 2]


def test_lists_in_nanoseconds_are_matched_in_seconds(tmp_path):
    for index in range(2):
        save_image(tmp_path / f"rgb/{index}.png", np.zeros((4, 6, 3), np.uint8))
    save_image(tmp_path / "depth/0.png", np.ones((4, 6), np.uint16))
    (tmp_path / "rgb.txt").write_text("1700000000000000000 rgb/0.png\n1700000000050000000 rgb/1.png")
    (tmp_path / "depth.txt").write_text("1700000000052000000 depth/0.png")
    sequence = open_sequence(tmp_path, depth_scale=1000)
    assert round(sequence.fps) == 20
    assert [frame.depth_m is None for frame in sequence] == [True, False]


def test_timestamps_that_a_spreadsheet_rounded_are_rejected(tmp_path):
    for index in range(2):
        save_image(tmp_path / f"rgb/{index}.png", np.zeros((4, 6, 3), np.uint8))
    (tmp_path / "rgb.txt").write_text("1.31E+09,rgb/0.png\n1.31E+09,rgb/1.png")
    with pytest.raises(DynaFillError, match="all their digits"):
        open_sequence(tmp_path)
