"""Small inputs for the tests of the propagation heads."""

import torch

from dynafill.config.training import TrainingConfig
from dynafill.nn.propagation.base import build_head

BATCH_SIZE = 2
HEIGHT = 4
WIDTH = 5
FEATURE_CHANNELS = 4


def create_random_maps(*channel_counts):
    """Return one float64 tensor [B, C, H, W] that requires gradients for each of `channel_counts`."""
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(BATCH_SIZE, channels, HEIGHT, WIDTH, dtype=torch.float64, generator=generator, requires_grad=True)
        for channels in channel_counts
    ]


def create_sparse_depth():
    """Return depth [B, 1, H, W] with a measurement of 2 in each image, and one of 3 in the first."""
    sparse_depth = torch.zeros(BATCH_SIZE, 1, HEIGHT, WIDTH, dtype=torch.float64)
    sparse_depth[:, 0, 1, 2] = 2.0
    sparse_depth[0, 0, 3, 0] = 3.0
    return sparse_depth


def build_random_head(name, **overrides):
    """Return the float64 head `name` with a random output layer. `overrides` are fields of `TrainingConfig`."""
    torch.manual_seed(0)
    head = build_head(FEATURE_CHANNELS, TrainingConfig(head=name, **overrides)).double()
    for layer in head.predict[-1].modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.normal_(layer.weight, std=0.3)
    return head


def assert_close_with_gradients(actual, expected, inputs):
    """Assert that `actual` and `expected` are close, as are their gradients with respect to `inputs`."""
    torch.testing.assert_close(actual, expected)
    output_gradient = torch.arange(actual.numel(), dtype=actual.dtype).view_as(actual)
    actual_gradients = torch.autograd.grad(actual, inputs, output_gradient)
    expected_gradients = torch.autograd.grad(expected, inputs, output_gradient)
    torch.testing.assert_close(actual_gradients, expected_gradients)
