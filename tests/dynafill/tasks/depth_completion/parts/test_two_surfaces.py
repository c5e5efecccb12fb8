from types import SimpleNamespace

import pytest
import torch

from dynafill.nn.propagation.types import DepthEstimate
from dynafill.tasks.depth_completion.parts.losses import compute_surface_loss
from tests.support.depth_completion import build_perturbed_network, create_random_inputs, minimize_loss


def test_loss_separates_the_surfaces_of_an_ambiguous_pixel():
    batch = SimpleNamespace(target_depth_m=torch.tensor([10.0, 10, 14, 14, 14]).view(5, 1, 1, 1))
    surfaces = torch.full((1, 2, 1, 1), 12.0, requires_grad=True)
    estimate = DepthEstimate(None, None, surfaces=surfaces)
    minimize_loss([surfaces], lambda: compute_surface_loss(estimate, batch), 60, 0.1)
    assert surfaces.flatten().tolist() == pytest.approx([10, 14], abs=0.3)


@pytest.mark.parametrize(("logit", "surface_index"), [(10, 0), (-10, 1)])
@torch.no_grad()
def test_depth_is_the_selected_surface(logit, surface_index):
    network = build_perturbed_network("twise")
    network.parts["two-surfaces"].output.bias[-1] = logit
    estimate = network(create_random_inputs())
    assert not torch.allclose(*estimate.surfaces.unbind(1))
    torch.testing.assert_close(estimate.depth[:, 0], estimate.surfaces[:, surface_index])
