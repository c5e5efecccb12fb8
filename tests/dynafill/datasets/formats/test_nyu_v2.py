import h5py
import numpy as np
import pytest
from PIL import Image

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_dataset import DepthDataset


@pytest.fixture(scope="module")
def nyu_directory(samples_directory):
    return samples_directory / "nyu_v2"


def test_real_frames_get_the_standard_crop(nyu_directory):
    dataset = DepthDataset(nyu_directory)
    sample = dataset.read_sample(0)
    assert len(dataset) == 2
    assert sample.target_depth_m.shape == (228, 304)
    assert sample.intrinsics[0, 2] == pytest.approx(154.54, abs=0.01)


def test_hdf5_frame_equals_the_same_frame_as_images(nyu_directory, tmp_path):
    (tmp_path / "official").mkdir()
    with h5py.File(tmp_path / "official/00001.h5", "w") as file:
        file["rgb"] = np.array(Image.open(nyu_directory / "rgb/rgb_00000.jpg")).transpose(2, 0, 1)
        file["depth"] = np.array(Image.open(nyu_directory / "depth/sync_depth_00000.png")) / 1000
    sample = DepthDataset(tmp_path).read_sample(0)
    expected = DepthDataset(nyu_directory).read_sample(0)
    assert np.array_equal(sample.rgb, expected.rgb)
    assert np.array_equal(sample.target_depth_m, expected.target_depth_m)


def test_other_hdf5_file_is_rejected(tmp_path):
    h5py.File(tmp_path / "other.h5", "w").close()
    with pytest.raises(DynaFillError, match="not a frame of NYUv2"):
        DepthDataset(tmp_path).read_sample(0)


def test_depth_image_without_a_color_image_is_rejected(tmp_path):
    (tmp_path / "00003_depth.png").touch()
    with pytest.raises(DynaFillError, match="no color image named 00003_colors"):
        DepthDataset(tmp_path)
