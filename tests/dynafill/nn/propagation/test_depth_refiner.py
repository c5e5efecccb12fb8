import torch

from dynafill.config.training import TrainingConfig
from dynafill.nn.propagation.depth_refiner import DepthRefiner
from tests.support.propagation import create_sparse_depth


def test_refiner_changes_exactly_the_masked_pixels():
    mask = create_sparse_depth() == 0
    depth_m = 1 + torch.rand(mask.shape)
    rgb = torch.rand(mask.shape).repeat(1, 3, 1, 1)
    refined_m = DepthRefiner(TrainingConfig(head="cspn"))(rgb, depth_m, mask)
    assert torch.equal(refined_m != depth_m, mask)
