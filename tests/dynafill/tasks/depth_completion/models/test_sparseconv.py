import torch

from dynafill.tasks.depth_completion.models.sparseconv import SparseConv


def test_sparse_conv_output_is_independent_of_the_density():
    valid_mask = torch.rand(2, 1, 9, 9) < 0.5
    layer = SparseConv(1, 1, kernel_size=7)
    torch.nn.init.ones_(layer.weight)
    depth, _ = layer(torch.where(valid_mask, 4.0, 99.0), valid_mask.float())
    torch.testing.assert_close(depth, torch.full_like(depth, 4.0))
