"""Properties that every part must have on every kind of backbone."""

import pytest
import torch

from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.part_registry import PARTS
from dynafill.tasks.depth_completion.registry import get_loss_weights
from tests.support.depth_completion import build_perturbed_network, create_random_inputs, has_gradient


@pytest.mark.parametrize(
    ("model", "prefill", "size"),
    [("sparseconv", "nearest", (13, 19)), ("nconv", "none", (8, 24)), ("anchors", "smooth", (10, 14))],
)
def test_all_parts_contribute_to_the_depth_of_another_backbone(model, prefill, size):
    network = build_perturbed_network(model, prefill=prefill, parts=list(PARTS))
    estimate = network(create_random_inputs(*size))
    assert estimate.depth.shape == (2, 1, *size)
    assert network.needs_rgb
    contributing_parts = {name for name, part in network.parts.items() if has_gradient(estimate.depth, part)}
    assert contributing_parts == PARTS.keys() - {"uncertainty"}


@pytest.mark.parametrize("model", ["msg-chn", "rignet", "penet"])
@torch.no_grad()
def test_depth_stays_float32_under_mixed_precision(model):
    network = build_perturbed_network(model, parts=list(PARTS) if model == "msg-chn" else [])
    with torch.autocast("cpu", torch.bfloat16):
        depth_m = network(create_random_inputs()).depth
    assert depth_m.dtype == torch.float32
    assert depth_m.isfinite().all()


def test_part_adds_its_loss_unless_the_config_weights_it():
    config = load_training_config(
        None, {"model": "twise", "parts": ["normals", "two-surfaces"], "losses": {"normals": 3}}
    )
    assert get_loss_weights(config) == {"normals": 3, **PARTS["two-surfaces"].losses}
