from operator import itemgetter

import pytest
import torch
from torch.utils.data import DataLoader

from dynafill.augmentation.color import COLOR_SAMPLERS, sample_jitter_transform, sample_strong_transform
from dynafill.datasets.depth_dataset import RecordedDepthDataset
from dynafill.datasets.paired_frames import Clip
from dynafill.nn.warp import forward_warp
from dynafill.recording.labels import compute_dynamic_mask
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.data import DepthClip, DepthTrainingData
from dynafill.training.clip_dataset import ClipBatchDataset

MIRROR = torch.diag(torch.tensor([-1.0, 1, 1, 1]))


def create_batch_dataset(paired_dataset, batch_size, sample_color_transform, use_degradation):
    return ClipBatchDataset(
        [Clip(paired_dataset, frame_indices) for frame_indices in paired_dataset.recording.sequences],
        batch_size=batch_size,
        group_count=1,
        clip_length=12,
        crop_sizes=[(64, 96)],
        sample_color_transform=sample_color_transform,
        seed=0,
        use_degradation=use_degradation,
    )


def find_unchanged_pixels(batch):
    """Return where the input's color equals the target's, [B, 1, H, W]."""
    return (batch.frame.rgb == batch.target_rgb).all(1, keepdim=True)


@pytest.fixture(scope="module")
def jittered_dataset(paired_dataset):
    return create_batch_dataset(paired_dataset, 48, sample_jitter_transform, use_degradation=False)


@pytest.fixture(scope="module")
def first_batch(jittered_dataset):
    return jittered_dataset[0, range(48)]


@pytest.fixture(scope="module")
def second_batch(jittered_dataset):
    return jittered_dataset[1, range(48)]


@pytest.fixture(scope="module")
def degraded_dataset(paired_dataset):
    return create_batch_dataset(paired_dataset, 96, sample_strong_transform, use_degradation=True)


@pytest.fixture(scope="module")
def degraded_batch(degraded_dataset):
    return degraded_dataset[0, range(96)]


def test_clip_starts_are_staggered(second_batch):
    assert second_batch.is_clip_start.sum() == 48 / 12


def test_augmented_motion_warps_a_frame_onto_the_next(first_batch, second_batch):
    def compute_warp_errors(motion):
        warped = forward_warp(first_batch.target_rgb, first_batch.target_depth_m, first_batch.frame.K, motion)
        errors = ((warped.image - second_batch.target_rgb).abs() * warped.valid).mean((1, 2, 3))
        return errors[~second_batch.is_clip_start]

    motion = second_batch.frame.current_from_previous
    errors = compute_warp_errors(motion)
    mirrored_errors = compute_warp_errors(MIRROR @ motion @ MIRROR)
    assert errors.mean() < compute_warp_errors(motion @ motion).mean() / 2
    assert (errors < mirrored_errors + 0.002).all()
    assert (errors < mirrored_errors / 2).sum() >= 3


def test_crop_applies_to_both_worlds(first_batch):
    is_static = ~first_batch.frame.mask
    assert torch.equal(first_batch.frame.depth_m[is_static], first_batch.target_depth_m[is_static])


def test_color_transform_applies_to_both_worlds(first_batch):
    assert find_unchanged_pixels(first_batch).float().mean((1, 2, 3)).min() > 0.1


def test_rows_do_not_depend_on_the_rest_of_the_batch(jittered_dataset, second_batch):
    assert torch.equal(jittered_dataset[1, range(5, 7)].target_rgb, second_batch.target_rgb[5:7])


def test_degradation_applies_to_both_worlds(degraded_batch):
    assert find_unchanged_pixels(degraded_batch).float().mean((1, 2, 3)).min() > 0.05


def test_occluders_hide_the_ground_truth(degraded_batch):
    is_traffic = torch.tensor(compute_dynamic_mask(degraded_batch.classes.numpy()))
    is_occluded = degraded_batch.frame.mask & ~is_traffic
    assert (is_occluded.sum((1, 2, 3)) > 100).sum() > 10
    # The ground truth shows only where a mask is too wide.
    assert (find_unchanged_pixels(degraded_batch) & is_occluded).sum() < 0.3 * is_occluded.sum()


def test_clips_without_input_depth_have_no_target_depth(degraded_batch):
    lacks_depth = ~degraded_batch.frame.depth_m.flatten(1).any(1)
    assert 5 < lacks_depth.sum() < 35
    assert not degraded_batch.target_depth_m[lacks_depth].any()


def test_degraded_rows_do_not_depend_on_the_rest_of_the_batch(degraded_dataset, degraded_batch):
    assert torch.equal(degraded_dataset[0, range(40, 44)].frame.rgb, degraded_batch.frame.rgb[40:44])


def test_worker_process_loads_the_same_batches(paired_dataset):
    """Training on a GPU uses workers. From Python 3.14 on they are not forked, so the datasets must pickle."""
    datasets = [
        create_batch_dataset(paired_dataset, 2, sampler, use_degradation=True) for sampler in COLOR_SAMPLERS.values()
    ]
    recording = paired_dataset.recording
    depth_clips = [DepthClip(RecordedDepthDataset(recording, None), recording.sequences[0])]
    depth_config = load_training_config(None, {"model": "anchors"})
    datasets.append(DepthTrainingData(depth_clips, depth_clips, depth_config, stride=16))

    index = (3, range(2))
    worker_batches = DataLoader(datasets, batch_size=None, num_workers=1, collate_fn=itemgetter(index))
    for worker_batch, dataset in zip(worker_batches, datasets, strict=True):
        torch.testing.assert_close(worker_batch, dataset[index], rtol=0, atol=0)
