from types import SimpleNamespace

import pytest
import torch

from dynafill.nn.projection import compute_pixel_rays
from dynafill.nn.propagation.types import DepthEstimate
from dynafill.tasks.depth_completion.parts.losses import compute_normal_loss
from tests.support.depth_completion import build_perturbed_network, create_random_inputs, has_gradient

PLANE_NORMAL = torch.tensor([0.48, -0.6, -0.64])[:, None, None]


@pytest.mark.parametrize(("sign", "expected_loss"), [(1, 0), (-1, 2)])
def test_loss_compares_with_the_normals_of_parallel_planes(sign, expected_loss):
    inputs = create_random_inputs()
    rays = compute_pixel_rays(inputs.K, 32, 32)
    depth_m = -5 / ((PLANE_NORMAL[:2] * rays).sum(1, keepdim=True) + PLANE_NORMAL[2])
    depth_m[..., :8] *= 2  # Neither this edge nor the hole has a normal.
    depth_m[..., 20:24, 20:24] = 0
    estimate = DepthEstimate(None, None, normals=sign * PLANE_NORMAL.expand(2, 3, 32, 32))
    losses = compute_normal_loss(estimate, SimpleNamespace(inputs=inputs, target_depth_m=depth_m))
    assert losses.tolist() == pytest.approx([expected_loss] * 2, abs=1e-4)


def test_depth_depends_on_the_supervised_normals():
    network = build_perturbed_network("deeplidar")
    estimate = network(create_random_inputs())
    (gradient,) = torch.autograd.grad(estimate.depth.sum(), estimate.normals, retain_graph=True)
    assert gradient.any()
    assert has_gradient(estimate.depth, network.backbone)
