import numpy as np
import pytest
import torch

from dynafill.config.training import Prefill
from dynafill.nn.tensors import convert_to_tensor
from dynafill.tasks.depth_completion.baselines import complete_nearest
from dynafill.tasks.depth_completion.encoding import encode_inputs, interpolate_nearest, interpolate_smoothly
from dynafill.tasks.depth_completion.registry import MODELS
from tests.support.depth_completion import build_narrow_network, create_random_inputs

HEADLESS_MODELS = [name for name, spec in MODELS.items() if "head" not in spec.defaults]


def interpolate_measurements(sparse_depth):
    return interpolate_smoothly(sparse_depth, (sparse_depth > 0).float())


def test_smooth_prefill_spreads_one_measurement_over_a_frame_of_odd_size():
    sparse_depth = torch.zeros(1, 1, 37, 301)
    sparse_depth[..., -1, 0] = 7
    torch.testing.assert_close(interpolate_measurements(sparse_depth), torch.full_like(sparse_depth, 7))


def test_smooth_prefill_has_a_lower_rmse_than_nearest(lidar_samples):
    sample = lidar_samples[0]
    smooth_m = interpolate_measurements(convert_to_tensor(sample.sparse_depth_m)[None])[0, 0].numpy()
    is_scored = sample.target_depth_m < 80
    smooth_error = np.linalg.norm((smooth_m - sample.target_depth_m)[is_scored])
    nearest_error = np.linalg.norm((complete_nearest(sample.sparse_depth_m) - sample.target_depth_m)[is_scored])
    assert smooth_error < 0.95 * nearest_error


@pytest.mark.parametrize("model", [*HEADLESS_MODELS, "penet"])
@torch.no_grad()
def test_untrained_backbone_returns_the_prefill(model):
    inputs = create_random_inputs()
    head_override = {"head": "none"} if model == "penet" else {}
    network = build_narrow_network(model, prefill="smooth", **head_override)
    torch.testing.assert_close(network(inputs).depth, interpolate_measurements(inputs.sparse_depth))


@torch.no_grad()
def test_nearest_prefill_keeps_the_measurements():
    inputs = create_random_inputs()
    depth_m = build_narrow_network("early", prefill="nearest")(inputs).depth
    torch.testing.assert_close(depth_m, interpolate_nearest(inputs.sparse_depth))
    torch.testing.assert_close(depth_m * (inputs.sparse_depth > 0), inputs.sparse_depth)


def test_residual_unit_is_larger_at_an_edge():
    inputs = create_random_inputs()
    is_measured = (inputs.sparse_depth > 0).float()
    step_depth = torch.where(torch.arange(32) < 16, 1.0, 2.0)
    encoding = encode_inputs(inputs._replace(sparse_depth=is_measured * step_depth), is_measured, Prefill.SMOOTH)
    assert encoding.scale[..., 15].mean() > 5 * encoding.scale[..., 0].mean()
