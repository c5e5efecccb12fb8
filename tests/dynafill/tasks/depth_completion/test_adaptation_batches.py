import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dynafill.tasks.depth_completion.adaptation_batches import AdaptationFrame, BatchSampler

UNIQUE_DEPTHS_M = np.arange(1, 1 + 121 * 151, dtype=np.float32).reshape(121, 151)


def create_sampler(measured_pixels):
    """Return a sampler of a frame in which the depth, and the descriptor too, identifies each pixel."""
    sparse_depth_m = np.zeros_like(UNIQUE_DEPTHS_M)
    sparse_depth_m[measured_pixels] = UNIQUE_DEPTHS_M[measured_pixels]
    frame = AdaptationFrame(sparse_depth_m, np.zeros((121, 151, 3), np.uint8), UNIQUE_DEPTHS_M[..., None])
    return BatchSampler(frame, stride=2, device=torch.device("cpu"))


def test_no_target_of_a_scan_has_an_input_beside_it():
    batch = create_sampler(np.s_[::8, ::2]).sample_training_batch(np.random.default_rng(0))
    is_near_input = F.max_pool2d(batch.inputs.sparse_depth, 15, stride=1, padding=7) > 0
    assert batch.target_depth_m.any()
    assert not batch.target_depth_m[is_near_input].any()


def test_validation_targets_are_never_training_targets():
    sampler = create_sampler(np.s_[::3, ::3])
    validation_depths_m = sampler.create_validation_batch().target_depth_m.unique()[1:]
    training_depths_m = sampler.sample_training_batch(np.random.default_rng(0)).target_depth_m
    assert len(validation_depths_m) > 300
    assert not torch.isin(validation_depths_m, training_depths_m).any()


def test_descriptors_are_cropped_and_flipped_with_the_depth():
    batch = create_sampler(np.s_[:, :]).sample_training_batch(np.random.default_rng(0))
    assert torch.equal(batch.inputs.descriptors, batch.inputs.sparse_depth + batch.target_depth_m)


@pytest.mark.parametrize("row", [0, 30, 120])
def test_every_crop_of_a_single_beam_has_an_input(row):
    sampler = create_sampler(np.s_[row])
    for batch in (sampler.sample_training_batch(np.random.default_rng(0)), sampler.create_validation_batch()):
        assert batch.inputs.sparse_depth.flatten(1).any(1).all()
