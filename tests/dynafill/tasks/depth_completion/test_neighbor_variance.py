import numpy as np
import pytest
import torch

from dynafill.nn.propagation.types import DepthEstimate
from dynafill.tasks.depth_completion.neighbor_variance import compute_neighbor_variances

TARGET_DEPTH_M = np.tile(np.repeat(np.float32([10, 20]), 4), (8, 1))  # a vertical edge


def compute_variances(offsets):
    """Return the variances for neighbors at `offsets` (right, down) from every pixel."""
    pixels = torch.stack(torch.meshgrid(torch.arange(8.0), torch.arange(8.0), indexing="xy"))
    positions = pixels + torch.tensor(offsets)[..., None, None]
    return compute_neighbor_variances(DepthEstimate(None, None, neighbor_positions=positions[None]), TARGET_DEPTH_M)


def test_neighbors_along_an_edge_have_no_variance():
    variances = compute_variances([(0, -2), (0, 2)])
    assert variances["neighbor_variance"] == 0
    # Two of the four boundary columns have 3 of their 8 adjacent pixels on the other surface.
    assert variances["window_variance"] == pytest.approx(10**2 * (3 / 8) * (5 / 8) / 2)


def test_neighbors_across_an_edge_have_its_variance():
    assert compute_variances([(-3, 0), (3, 0)])["neighbor_variance"] == pytest.approx(5**2)


def test_estimate_without_learned_neighbors_has_no_variances():
    assert compute_neighbor_variances(DepthEstimate(None, None), TARGET_DEPTH_M) == {}
