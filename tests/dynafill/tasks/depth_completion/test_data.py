from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_dataset import DepthDataset
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.data import load_training_data
from tests.support.commands import run_command
from tests.support.depth_completion import create_training_data
from tests.support.kitti import encode_depth, save_image


@pytest.fixture(scope="module")
def randomized_inputs(depth_source):
    """The inputs of 40 batches for `anchors`, [40, B, C, H, W] each."""
    training_data = create_training_data(depth_source, range(500), stride=2, task="depth")
    return default_collate([training_data[step, range(2)] for step in range(40)]).inputs


def test_randomized_batches_range_from_sparse_to_dense(randomized_inputs):
    densities = (randomized_inputs.sparse_depth > 0).float().mean((2, 3, 4))
    assert 0 < densities.min() < 0.02
    assert densities.max() > 0.5


def test_randomized_batches_have_finite_rgb(randomized_inputs):
    assert randomized_inputs.rgb.isfinite().all()


def test_crops_of_one_frame_do_not_depend_on_the_micro_batches(depth_source):
    training_data = create_training_data(depth_source, range(500), model="early", batch_size=6, crops_per_frame=3)
    whole_batch = training_data[0, range(6)].inputs.rgb
    micro_batches = [training_data[0, rows].inputs.rgb for rows in (range(2), range(2, 4), range(4, 6))]
    assert torch.equal(torch.cat(micro_batches), whole_batch)
    assert len(whole_batch.unique(dim=0)) == 6


def test_fixed_crop_keeps_all_its_rows(depth_source):
    training_data = create_training_data(depth_source, range(500), recipe="nl3a-kitti", crops=[[20, 32]])
    target_depth_m = training_data[0, range(2)].target_depth_m
    assert target_depth_m.shape[-2:] == (32, 32)
    assert target_depth_m[..., :20, :].all()
    assert not target_depth_m[..., 20:, :].any()


def test_panoramas_without_a_randomized_recording_are_an_error(kitti_root):
    selection = SimpleNamespace(open_dataset=lambda: DepthDataset(kitti_root / "val"), clips=[range(2)])
    config = load_training_config(None, {"model": "anchors", "panoramas": "photos"})
    with pytest.raises(DynaFillError, match="only on a recording without LiDAR"):
        load_training_data([selection], [selection], config, stride=2)


def test_motion_to_the_nearby_frame_is_estimated_without_poses(kitti_root, depth_source):
    dataset = DepthDataset(kitti_root / "val")
    training_data = create_training_data(dataset, range(2), recipe="self-supervised-kitti", crops=[[64, 64]])
    translations_m = training_data[0, range(4)].nearby_from_camera[:, :3, 3]
    expected_distance_m = np.linalg.norm(depth_source.get_pose(205)[:3, 3] - depth_source.get_pose(206)[:3, 3])
    assert expected_distance_m > 0.2
    assert translations_m.norm(dim=1).numpy() == pytest.approx(expected_distance_m, rel=0.3)


def test_training_skips_a_frame_without_depth(working_directory, lidar_samples):
    sample = lidar_samples[0]
    depth_units = encode_depth(sample.target_depth_m)
    for index in range(10):
        save_image(f"data/image/{index:06d}.png", sample.rgb)
        save_image(f"data/velodyne_raw/{index:06d}.png", depth_units)
        save_image(f"data/groundtruth_depth/{index:06d}.png", depth_units)
    save_image("data/velodyne_raw/000003.png", np.zeros_like(depth_units))
    (working_directory / "a.yaml").write_text("{crops: [[16, 16]], epochs: 3}")

    stdout = run_command("dynafill-train", "--data", "data", "--model", "nconv", "--config", "a.yaml")

    assert "Skipped: the depth of frame 000003" in stdout
    assert "after 9 steps" in stdout
