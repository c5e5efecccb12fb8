import torch

from dynafill.tasks.depth_completion.models.nconv import NormalizedConv


def test_normalized_conv_output_is_independent_of_the_density():
    valid_mask = torch.rand(2, 1, 9, 9) < 0.5
    depth, _ = NormalizedConv(1, 1, kernel_size=7)(torch.where(valid_mask, 4.0, 99.0), valid_mask.float())
    torch.testing.assert_close(depth, torch.full_like(depth, 4.0))
