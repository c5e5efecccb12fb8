"""`Localizer`, on the frames of a capture."""

import shutil

import numpy as np
import pytest
from PIL import Image

from dynafill import Localizer
from dynafill.common.errors import DynaFillError
from dynafill.io.trajectories import format_tum_pose
from dynafill.tasks.localization.evaluation.ground_truth import compute_pose_errors
from tests.support.localization import write_image_directory

DATABASE_FRAME_INDICES = range(100, 300, 4)
QUERY_FRAME_INDICES = range(102, 290, 16)


@pytest.fixture(scope="module")
def index_directory(paired_dataset, tmp_path_factory):
    """The index of a database with depth and poses. The database itself is deleted."""
    directory = tmp_path_factory.mktemp("localizer")
    database_directory = directory / "database"
    frames = {index: paired_dataset[index] for index in DATABASE_FRAME_INDICES}
    images = {f"{index}.png": frame.target_rgb for index, frame in frames.items()}
    write_image_directory(database_directory / "rgb", images)
    (database_directory / "depth").mkdir()
    for index, frame in frames.items():
        np.save(database_directory / "depth" / f"{index}.npy", frame.target_depth_m)
    pose_lines = [format_tum_pose(index, paired_dataset.get_pose(index)) for index in frames]
    (database_directory / "poses.txt").write_text("\n".join(pose_lines))
    intrinsics = paired_dataset.intrinsics
    Localizer.build(database_directory, directory / "index", "densevlad", intrinsics=intrinsics, depth_scale=1)
    shutil.rmtree(database_directory)
    return directory / "index"


@pytest.fixture(scope="module")
def localizer(index_directory, paired_dataset):
    """It takes its descriptor from the index."""
    return Localizer.load(index_directory, intrinsics=paired_dataset.intrinsics)


def test_locate_estimates_poses_between_database_frames(localizer, paired_dataset):
    poses = {index: localizer.locate(paired_dataset[index].rgb).pose for index in QUERY_FRAME_INDICES}
    localized_indices = [index for index, pose in poses.items() if pose is not None]
    assert len(localized_indices) >= 9
    for index in localized_indices:
        distance_m, angle_deg = compute_pose_errors(poses[index], paired_dataset.get_pose(index))
        assert distance_m < 0.25
        assert angle_deg < 2


def test_locate_returns_no_pose_for_mirrored_images(localizer, paired_dataset):
    for index in QUERY_FRAME_INDICES:
        assert localizer.locate(paired_dataset[index].rgb[:, ::-1]).pose is None


def test_locate_has_no_confidence_in_a_blank_image(localizer):
    assert localizer.locate(np.zeros((5, 7, 3), np.uint8)).confidence == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"rgb": np.zeros((5, 7, 3))}, "rgb must have dtype uint8, got float64"),
        ({"rgb": np.zeros((5, 7), np.uint8)}, r"rgb must have shape .* got \(5, 7\)"),
        ({"mask": np.zeros((7, 5), bool)}, r"mask must have shape \(5, 7\) to match rgb, got \(7, 5\)"),
        ({"rgb": None}, "rgb must be an array of numbers, got None"),
        ({"depth": np.ones((5, 7), np.uint16)}, "float array in meters, got dtype uint16"),
        ({"odometry": [0, 0, 0]}, r"odometry must have shape \(4, 4\)"),
        ({"top": 0}, "top must be at least 1, got 0"),
    ],
)
def test_locate_rejects_invalid_arguments(localizer, arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        localizer.locate(**{"rgb": np.zeros((5, 7, 3), np.uint8)} | arguments)


def test_locate_returns_no_pose_without_intrinsics(index_directory, paired_dataset):
    assert Localizer.load(index_directory, "densevlad").locate(paired_dataset[104].rgb).pose is None


def test_load_rejects_a_removal_that_the_index_lacks(index_directory):
    with pytest.raises(DynaFillError, match="no index for the removal telea, only for none"):
        Localizer.load(index_directory, "densevlad", "telea")


def test_removal_raises_the_score_of_the_correct_match(paired_dataset, tmp_path):
    frames = [paired_dataset[index] for index in range(0, 520, 10)]
    frames = sorted(frames, key=lambda frame: frame.mask.sum())[-6:]
    query = frames[-1]
    images = {f"{frame.frame_index}.png": frame.target_rgb for frame in frames}
    database_directory = write_image_directory(tmp_path / "database", images)
    empty_mask_path = tmp_path / "empty.png"
    Image.new("L", paired_dataset.size).save(empty_mask_path)

    scores = {}
    for removal in ("none", "drop", "fast:hole", "fast"):
        localizer = Localizer.build(database_directory, tmp_path / "index", "densevlad", removal, masks=empty_mask_path)
        scores_by_name = dict(localizer.locate(query.rgb, query.mask, top=len(frames)).matches)
        scores[removal] = scores_by_name[f"{query.frame_index}.png"]

    assert scores["none"] < scores["drop"]
    assert scores["none"] < scores["fast:hole"] < scores["fast"]


def test_database_of_identical_frames_is_indexed_without_whitening(paired_dataset, tmp_path):
    rgb = paired_dataset[0].rgb
    database_directory = write_image_directory(tmp_path / "database", {f"{index}.png": rgb for index in range(10)})
    localizer = Localizer.build(database_directory, tmp_path / "index", "densevlad-paper")
    assert localizer.locate(rgb).matches[0].score > 0.5
