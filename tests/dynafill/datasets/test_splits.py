import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.spatial import KDTree

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_dataset import DepthDataset
from dynafill.datasets.splits import (
    EVALUATION_SPLITS,
    TRAINING_SPLITS,
    find_split_directory,
    split_by_sequence,
    split_by_street,
    split_by_time,
)
from dynafill.recording import Recording


@pytest.fixture(scope="module")
def street_split(paired_dataset):
    """The training and validation frame indices of the drive."""
    split, _ = split_by_street([paired_dataset.recording] * 2)
    return np.concatenate(split.training), np.concatenate(split.validation)


def create_depth_dataset(directory, names):
    """Return a dataset in KITTI's layout whose files are empty, since splitting does not read them."""
    for subdirectory in ("image", "velodyne_raw", "groundtruth_depth"):
        (directory / subdirectory).mkdir()
        for name in names:
            (directory / subdirectory / f"{name}.png").touch()
    return DepthDataset(directory)


def test_street_split_is_the_same_in_every_recording_of_a_town(paired_dataset):
    first_split, second_split = split_by_street([paired_dataset.recording] * 2)
    assert first_split == second_split


def test_street_split_holds_out_whole_streets(paired_dataset, street_split):
    _, validation = street_split
    street_ids = paired_dataset.recording["street"][:]
    assert np.array_equal(np.flatnonzero(np.isin(street_ids, street_ids[validation])), validation)


def test_street_split_separates_training_from_validation(paired_dataset, street_split):
    training, validation = street_split
    positions = paired_dataset.recording["dynamic/pose"][:, :3]
    distances_m, _ = KDTree(positions[validation]).query(positions[training])
    assert distances_m.min() > 15


def test_street_split_trains_on_most_frames(street_split):
    training, validation = street_split
    assert len(training) > 2 * len(validation) > 0


def test_street_split_rejects_a_single_street(drive_path, tmp_path):
    path = shutil.copy(drive_path, tmp_path)
    with h5py.File(path, "r+") as file:
        file["street"][:] = 4
    with pytest.raises(DynaFillError, match="--val-h5"):
        split_by_street([Recording(path)])


def test_time_split_holds_out_the_last_tenth_after_a_gap(paired_dataset):
    split = split_by_time(paired_dataset.recording)
    assert np.concatenate(split.training).tolist() == list(range(442))
    assert np.concatenate(split.validation).tolist() == list(range(468, 520))


def test_sequence_split_holds_out_the_end_of_a_single_sequence(tmp_path):
    dataset = create_depth_dataset(tmp_path, [f"{index:06d}" for index in range(10)])
    assert split_by_sequence(dataset) == ([range(9)], [range(9, 10)])


def test_sequence_split_holds_out_every_tenth_sequence(tmp_path):
    dataset = create_depth_dataset(tmp_path, [f"drive_{index}_sync_0" for index in range(12)])
    split = split_by_sequence(dataset)
    assert split.validation == [range(1, 2), range(11, 12)]
    assert [clip.start for clip in split.training] == [0, *range(2, 11)]


def test_sequence_split_rejects_too_few_frames(tmp_path):
    with pytest.raises(DynaFillError, match="at least 10, got 2"):
        split_by_sequence(create_depth_dataset(tmp_path, ["0", "1"]))


def test_dataset_root_resolves_to_the_requested_split(working_directory):
    Path("nyu2_train/scene").mkdir(parents=True)
    Path("NYU2_Test/scene").mkdir(parents=True)
    assert find_split_directory(working_directory, TRAINING_SPLITS).name == "nyu2_train"
    assert find_split_directory(working_directory, EVALUATION_SPLITS).name == "NYU2_Test"


def test_dataset_root_without_the_requested_split_is_rejected(tmp_path):
    (tmp_path / "train/scene").mkdir(parents=True)
    with pytest.raises(DynaFillError, match="specify the split to use"):
        find_split_directory(tmp_path, EVALUATION_SPLITS)
