import cv2
import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.config.training import TrainingConfig
from dynafill.runs.run_directory import RunManifest
from dynafill.training.data_split import relocate_data, select_data
from tests.support.synthetic_recordings import write_random_recording


@pytest.mark.parametrize(("training_name", "validation_name"), [("both.h5", "b.h5"), ("b.h5", "both.h5")])
def test_validation_sequence_that_is_trained_on_is_rejected(tmp_path, training_name, validation_name):
    write_random_recording(tmp_path / "both.h5", [3], seed=0)
    write_random_recording(tmp_path / "both.h5", [3], seed=1)
    write_random_recording(tmp_path / "b.h5", [3], seed=1)
    with pytest.raises(DynaFillError, match=f"{validation_name} .* trained on too, in .*{training_name}"):
        select_data([tmp_path / training_name], [tmp_path / validation_name])


def write_depth_split(directory, seed):
    """Write one random sample in the layout of KITTI's selections into `directory`."""
    rng = np.random.default_rng(seed)
    depth = rng.integers(256, 9000, (6, 8), np.uint16)
    images = {"image": rng.integers(0, 256, (6, 8, 3), np.uint8), "velodyne_raw": depth, "groundtruth_depth": depth}
    for name, image in images.items():
        (directory / name).mkdir(parents=True)
        cv2.imwrite(str(directory / name / "0000000000.png"), image)


def test_moved_dataset_root_relocates_the_validation_split(tmp_path):
    write_depth_split(tmp_path / "first/train", seed=0)
    write_depth_split(tmp_path / "second/val", seed=1)
    manifest = RunManifest(2, TrainingConfig(), *select_data([tmp_path / "first"], [tmp_path / "second"]))
    moved_root = (tmp_path / "second").rename(tmp_path / "moved")
    assert relocate_data(manifest, [moved_root]).validation[0].path == str(moved_root / "val")
