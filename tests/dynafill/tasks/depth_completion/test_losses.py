import pkgutil

import pytest
import torch

from dynafill.nn.propagation.types import DepthEstimate
from dynafill.tasks.depth_completion.losses import compute_smoothness_loss
from dynafill.tasks.depth_completion.registry import LOSSES
from tests.support.depth_completion import load_batch

SLOPE_M = torch.arange(8.0).expand(1, 1, 8, 8)


@pytest.mark.parametrize("name", ["l1", "l2", "rmse", "relative_l1", "log_rmse", "ssim", "readings", "photometric"])
def test_loss_is_lowest_for_the_ground_truth(depth_source, name):
    batch = load_batch(depth_source, crops=[[128, 128]], losses={name: 1}, range_m=2000)
    compute_loss = pkgutil.resolve_name(LOSSES[name].function)
    loss_by_scale = {
        scale: compute_loss(DepthEstimate(scale * batch.target_depth_m, None), batch).mean() for scale in (0.7, 1, 1.4)
    }
    assert loss_by_scale[1] < loss_by_scale[0.7]
    assert loss_by_scale[1] < loss_by_scale[1.4]


def test_smoothness_loss_is_zero_on_a_slope():
    assert compute_smoothness_loss(DepthEstimate(SLOPE_M, None), None).item() == 0


def test_smoothness_loss_is_positive_on_a_ridge():
    assert compute_smoothness_loss(DepthEstimate(abs(SLOPE_M - 3), None), None).item() > 0
