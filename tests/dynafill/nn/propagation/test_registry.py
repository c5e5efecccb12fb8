"""Properties that every registered head must have."""

import pytest
import torch

from dynafill.nn.propagation.registry import HEADS
from dynafill.nn.propagation.types import DepthEstimate
from tests.support.propagation import FEATURE_CHANNELS, build_random_head, create_random_maps, create_sparse_depth

CONSTANT_DEPTH = 2.0


def refine_constant_depth(head_name, sparse_depth):
    (features,) = create_random_maps(FEATURE_CHANNELS)
    estimate = DepthEstimate(torch.full_like(sparse_depth, CONSTANT_DEPTH), features)
    return build_random_head(head_name)(estimate, sparse_depth).depth


@pytest.mark.parametrize("head_name", HEADS)
def test_head_keeps_constant_depth_constant(head_name):
    depth = refine_constant_depth(head_name, create_sparse_depth().clamp(max=CONSTANT_DEPTH))
    torch.testing.assert_close(depth, torch.full_like(depth, CONSTANT_DEPTH))


@pytest.mark.parametrize("head_name", HEADS)
def test_head_spreads_a_measurement_within_its_image(head_name):
    changes = (refine_constant_depth(head_name, create_sparse_depth()) - CONSTANT_DEPTH).abs()
    assert (changes[0] > 1e-3).sum() > 2  # Only the first image has a measurement of another depth.
    assert changes[1].max() < 1e-9
