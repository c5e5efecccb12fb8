import pickle
import shutil

import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_dataset import DepthDataset
from dynafill.datasets.depth_samples import DepthSample
from dynafill.datasets.registry import open_sparse_depth
from dynafill.geometry.camera import build_intrinsics
from tests.support.kitti import (
    DATE,
    DRIVE_NAMES,
    TEST_SELECTION,
    VALIDATION_SELECTION,
    encode_depth,
    format_matrix,
    save_text,
    write_kitti_dataset,
)

SIZE = (8, 12)
REAL_POINT_COUNT = 17_238  # of the sample scan, within the image


@pytest.fixture(scope="module")
def random_samples():
    rng = np.random.default_rng(0)
    samples = []
    for _ in range(2):
        rgb = rng.integers(0, 256, (*SIZE, 3), np.uint8)
        depth_m = rng.uniform(1, 80, SIZE)
        sparse_depth_m = depth_m * (rng.random(SIZE) < 0.3)
        samples.append(DepthSample("", rgb, depth_m, sparse_depth_m, build_intrinsics(10, 11, 5.5, 3.5)))
    return samples


@pytest.fixture(scope="module")
def kitti_root(random_samples, tmp_path_factory):
    return write_kitti_dataset(tmp_path_factory.mktemp("kitti"), random_samples)


@pytest.fixture(scope="module")
def object_directory(samples_directory):
    return samples_directory / "kitti_lidar/training"


@pytest.mark.parametrize(("split", "expected_count"), [("train", 8), ("val", 4), (VALIDATION_SELECTION, 2)])
def test_files_of_a_frame_are_matched(kitti_root, random_samples, split, expected_count):
    dataset = pickle.loads(pickle.dumps(DepthDataset(kitti_root / split)))  # as a data loader's worker receives it
    assert len(dataset) == expected_count
    for index, expected in enumerate(random_samples):
        sample = dataset.read_sample(index)
        assert np.array_equal(sample.rgb, expected.rgb)
        assert np.array_equal(sample.intrinsics, expected.intrinsics)
        assert np.array_equal(sample.target_depth_m * 256, encode_depth(expected.target_depth_m))
        assert np.array_equal(sample.sparse_depth_m * 256, encode_depth(expected.sparse_depth_m))


def test_each_drive_is_one_sequence(kitti_root):
    assert DepthDataset(kitti_root / "train").sequences == [range(4), range(4, 8)]


def test_frame_names_are_unique_across_drives_and_cameras(kitti_root):
    assert len({frame.name for frame in open_sparse_depth(kitti_root / "train")}) == 8


def test_test_set_is_rejected_as_a_dataset(kitti_root):
    with pytest.raises(DynaFillError, match="lacks ground truth"):
        DepthDataset(kitti_root / TEST_SELECTION)


def test_only_the_test_set_has_a_submission(kitti_root):
    assert open_sparse_depth(kitti_root / TEST_SELECTION).write_submission is not None
    assert open_sparse_depth(kitti_root / VALIDATION_SELECTION).write_submission is None


def test_another_depth_scale_is_rejected(kitti_root):
    with pytest.raises(DynaFillError, match="omit --depth-scale 1000"):
        open_sparse_depth(kitti_root / "val", depth_scale=1000)


def test_real_object_frame_has_the_points_of_its_scan(object_directory):
    frame = next(iter(open_sparse_depth(object_directory)))
    assert 17_000 < np.count_nonzero(frame.sparse_depth_m) <= REAL_POINT_COUNT + 50


def test_real_scan_projects_identically_in_a_raw_drive(object_directory, tmp_path):
    lines = (object_directory / "calib/000008.txt").read_text().splitlines()
    calibration = dict(line.split(":") for line in lines if line)
    camera_from_lidar = np.reshape(calibration["Tr_velo_to_cam"].split(), (3, 4))
    rotation = format_matrix(camera_from_lidar[:, :3])
    translation = format_matrix(camera_from_lidar[:, 3])
    camera_calibration = f"R_rect_00: {calibration['R0_rect']}\nP_rect_02: {calibration['P2']}"
    save_text(tmp_path / DATE / "calib_cam_to_cam.txt", camera_calibration)
    save_text(tmp_path / DATE / "calib_velo_to_cam.txt", f"R: {rotation}\nT: {translation}")
    drive = tmp_path / DATE / DRIVE_NAMES[0]
    shutil.copytree(object_directory / "image_2", drive / "image_02/data")
    shutil.copytree(object_directory / "velodyne", drive / "velodyne_points/data")

    drive_frame = next(iter(open_sparse_depth(drive)))
    object_frame = next(iter(open_sparse_depth(object_directory)))
    assert np.array_equal(drive_frame.sparse_depth_m, object_frame.sparse_depth_m)
