from types import SimpleNamespace

import pytest
import torch

from dynafill.tasks.depth_completion.parts.losses import compute_uncertainty_loss
from tests.support.depth_completion import (
    build_narrow_network,
    build_perturbed_network,
    create_random_inputs,
    has_gradient,
    minimize_loss,
)


def test_uncertainty_learns_the_absolute_error_in_meters():
    inputs = create_random_inputs(16, 16)
    inputs = inputs._replace(sparse_depth=inputs.sparse_depth * torch.tensor([1, 3]).view(2, 1, 1, 1))
    network = build_narrow_network("pncnn", parts=["uncertainty"])
    errors_m = [0.5, 4.0]  # of the near and the far frame
    batch = SimpleNamespace(target_depth_m=network(inputs).depth.detach() + torch.tensor(errors_m).view(2, 1, 1, 1))

    minimize_loss(network.parts.parameters(), lambda: compute_uncertainty_loss(network(inputs), batch), 60, 0.005)

    assert network(inputs).uncertainty.mean((1, 2, 3)).tolist() == pytest.approx(errors_m, rel=0.35)


def test_uncertainty_loss_does_not_train_the_depth():
    network = build_perturbed_network("pncnn")
    inputs = create_random_inputs(16, 16)
    loss = compute_uncertainty_loss(network(inputs), SimpleNamespace(target_depth_m=inputs.sparse_depth))
    assert not has_gradient(loss, network.backbone)
