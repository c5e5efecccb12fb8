"""`carla-capture export` to KITTI's depth completion."""

from pathlib import Path

import numpy as np
import pytest

from dynafill.datasets.depth_dataset import DepthDataset
from tests.support.recording_tools import run_tool
from tests.support.recordings import read_datasets
from tests.support.synthetic_recordings import write_straight_drive


@pytest.mark.parametrize(("options", "world"), [((), "dynamic"), (("--world", "static"), "static")])
def test_export_opens_as_a_depth_dataset(options, world):
    path = write_straight_drive(Path("a.h5"), size=(48, 20), sensors=("lidar",))
    assert "simulated" not in run_tool("export", path, "--out", "a", "--format", "kitti", *options)
    dataset = DepthDataset(Path("a"))
    sample = dataset.read_sample(4)
    stored = {name: values[4] for name, values in read_datasets(path).items() if name.startswith(world)}
    depth_m = stored[f"{world}/depth"]
    lidar_depth_m = stored[f"{world}/lidar_depth"]

    assert dataset.sequences == [range(3), range(3, 5)]
    np.testing.assert_array_equal(sample.rgb, stored[f"{world}/rgb"])
    assert sample.target_depth_m[1:14] == pytest.approx((depth_m * (depth_m <= 80))[1:14], abs=1 / 511)
    assert not sample.target_depth_m[17:, 16:32].any()  # The lowest beam is in row 16.
    assert sample.sparse_depth_m == pytest.approx(lidar_depth_m * (lidar_depth_m < 256), abs=1 / 511)
    assert sample.intrinsics == pytest.approx(np.array([[24, 0, 23.5], [0, 24, 9.5], [0, 0, 1]]))


def test_recording_without_lidar_gets_a_simulated_one(original_path):
    assert "simulated beams:64" in run_tool("export", original_path, "--out", "a", "--format", "kitti")
    assert 0 < np.count_nonzero(DepthDataset(Path("a")).read_sample(0).sparse_depth_m) < 32 * 32
