from itertools import product

import pytest
import torch

from dynafill.nn.propagation.cspn import diffuse_depth
from dynafill.nn.propagation.neighbors import WindowNeighborhood
from tests.support.propagation import (
    BATCH_SIZE,
    HEIGHT,
    WIDTH,
    assert_close_with_gradients,
    create_random_maps,
    create_sparse_depth,
)


def diffuse_per_pixel(depth, sparse_depth, affinities, window_size, dilation):
    taps = range(-(window_size // 2), window_size // 2 + 1)
    offsets = torch.tensor([offset for offset in product(taps, taps) if offset != (0, 0)])
    row_offsets, column_offsets = dilation * offsets.T
    values = []
    for index, y, x in product(range(BATCH_SIZE), range(HEIGHT), range(WIDTH)):
        if sparse_depth[index, 0, y, x] > 0:
            values.append(sparse_depth[index, 0, y, x])
            continue
        raw_weights = affinities[index, :, y, x] + 1
        weights = raw_weights / (raw_weights.abs().sum() + 1e-4)
        rows = (y + row_offsets).clamp(0, HEIGHT - 1)
        columns = (x + column_offsets).clamp(0, WIDTH - 1)
        values.append((1 - weights.sum()) * depth[index, 0, y, x] + (weights * depth[index, 0, rows, columns]).sum())
    return torch.stack(values).view_as(depth)


@pytest.mark.parametrize(("window_size", "dilation"), [(3, 1), (5, 2)])
def test_diffusion_step_equals_the_equation_in_values_and_gradients(window_size, dilation):
    window = WindowNeighborhood(window_size, dilation)
    depth, affinities = create_random_maps(1, window.neighbor_count)
    sparse_depth = create_sparse_depth()
    (actual,) = diffuse_depth(depth, sparse_depth, (sparse_depth > 0).double(), window, affinities, step_count=1)
    expected = diffuse_per_pixel(depth, sparse_depth, affinities, window_size, dilation)
    assert_close_with_gradients(actual, expected, [depth, affinities])
