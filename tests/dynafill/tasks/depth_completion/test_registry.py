"""Properties that every registered model must have, and the validation of their settings."""

import numpy as np
import pytest
import torch

from dynafill import Completer
from dynafill.common.errors import DynaFillError
from dynafill.runs.weights import build_network
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.objective import DepthObjective
from dynafill.tasks.depth_completion.registry import MODELS, reads_intrinsics
from tests.support.depth_completion import load_batch

MODEL_OVERRIDES = {name: {"model": name} for name in MODELS} | {"nconv-with-dyspn": {"model": "nconv", "head": "dyspn"}}
STEP_COUNT = 5


@pytest.fixture(scope="module")
def batch(depth_source):
    return load_batch(depth_source, stride=32, model="semattnet", crop_placement="edges")


@pytest.fixture(scope="module", params=MODEL_OVERRIDES.values(), ids=MODEL_OVERRIDES.keys())
def training_result(request, batch):
    """A narrow network after a few steps on `batch`, and the loss of each step."""
    torch.manual_seed(0)
    spec = MODELS[request.param["model"]]
    width_override = {"width": 4} if "width" in spec.config_keys else {}
    config = load_training_config(None, request.param | width_override)
    objective = DepthObjective(build_network(spec, config), config)
    optimizer = torch.optim.Adam(objective.parameters(), 1e-3)
    losses = []
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        loss = sum(objective(batch, None).losses.values())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return objective.network.eval(), losses


def test_training_reduces_the_loss(training_result):
    _, losses = training_result
    assert losses[-1] < losses[0]


def test_every_trainable_parameter_has_a_finite_gradient(training_result):
    network, _ = training_result
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad is not None, name
            assert parameter.grad.isfinite().all(), name


def test_spec_states_whether_the_intrinsics_change_the_result(training_result, batch, request):
    network, _ = training_result
    config = load_training_config(None, request.node.callspec.params["training_result"])
    with torch.no_grad():
        depths_m = [network(batch.inputs._replace(K=scale * batch.inputs.K + 1)).depth for scale in (1, 2)]
    assert torch.equal(*depths_m) != reads_intrinsics(config)


def test_result_of_a_model_that_needs_the_image_depends_on_it(training_result, batch):
    network, _ = training_result
    with torch.no_grad():
        depths_m = [network(batch.inputs._replace(rgb=scale * batch.inputs.rgb)).depth for scale in (1, 0.5)]
    uses_rgb = network.needs_rgb or network.is_sensor_independent
    assert torch.equal(*depths_m) != uses_rgb


def test_model_completes_a_frame_of_odd_size(training_result, batch):
    network, _ = training_result
    sparse_depth_m = batch.inputs.sparse_depth[0, 0, :29, :27].numpy()
    depth_m = Completer(network).complete(sparse_depth_m, np.zeros((29, 27, 3), np.uint8), extrapolate=True)
    assert depth_m.shape == (29, 27)
    assert (depth_m > 0).all()


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"model": "cspn", "neighbours": "ring"}, "heads nl3a and nlspn"),
        ({"task": "depth", "sensor": "lidar"}, "beams:64"),
        ({"sensor": "beams:64"}, "not of fast"),
        ({"recipe": "nl3a"}, "nl3a-kitti"),
        ({"recipe": "nl3a-kitti", "width": 16}, "pretrained: false"),
        ({"model": "nl3a", "losses": {"l3": 1}}, "l3"),
        ({"model": "nl3a", "losses": {"branches": 1}}, "not for nl3a"),
        ({"model": "nl3a", "losses": {"normals": 1}}, "add it to `parts`"),
        ({"model": "early", "parts": ["normal"]}, "unknown part 'normal'"),
        ({"model": "early", "parts": ["graph", "graph"]}, "once"),
        ({"model": "anchors", "parts": ["input-confidence"]}, "prefill: smooth"),
        ({"model": "early", "crops_per_frame": 5}, "at most batch_size"),
        ({"model": "penet", "width": 64, "pretrained": True}, "no ImageNet weights"),
        ({"model": "anchors", "panoramas": "photos", "sensor": "holes"}, "--panoramas has no effect"),
        ({"model": "fast", "prefill": "smooth"}, "not of fast"),
        ({"model": "nl3a", "decays": [[0.5, 0.1]]}, "schedule: steps"),
    ],
)
def test_invalid_setting_error_names_the_cause(overrides, expected_message):
    with pytest.raises(DynaFillError, match=expected_message):
        load_training_config(None, overrides)
