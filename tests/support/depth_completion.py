"""Configurations and batches for the tests of depth completion."""

import json
from pathlib import Path

import numpy as np
import torch

from dynafill.nn.propagation.types import SparseDepthInput
from dynafill.runs.weights import build_network
from dynafill.sensors.registry import simulate_sensor
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.data import DepthClip, DepthTrainingData
from dynafill.tasks.depth_completion.registry import MODELS

SMALL_CONFIG = {"crops": [[32, 48]], "batch_size": 2, "validation_frames": 2}


def write_small_config(path, **overrides):
    """Write `SMALL_CONFIG` with `overrides` to `path`, and return the options that select it."""
    Path(path).write_text(json.dumps(SMALL_CONFIG | overrides))
    return "--config", path


def create_training_data(source, frame_indices, stride=16, **overrides):
    """Return training data that trains and validates on `frame_indices` of `source`."""
    clips = [DepthClip(source, frame_indices)]
    return DepthTrainingData(clips, clips, load_training_config(None, SMALL_CONFIG | overrides), stride)


def build_narrow_network(model, **overrides):
    """Return the untrained, seeded network of `model`, at a width of 4 if it has that setting."""
    torch.manual_seed(0)
    width_override = {"width": 4} if "width" in MODELS[model].config_keys else {}
    return build_network(MODELS[model], load_training_config(None, {"model": model, **width_override, **overrides}))


def build_perturbed_network(model, **overrides):
    """Return a narrow network in eval mode, with random values in the layers that are initialized to 0."""
    network = build_narrow_network(model, **overrides).eval()
    for parameter in network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return network


def create_random_inputs(height=32, width=32):
    """Return two seeded random frames, in which a quarter of the pixels have a depth of 10 to 20 m."""
    generator = torch.Generator().manual_seed(0)
    rgb, depth_noise, mask_noise = torch.rand(2, 5, height, width, generator=generator).split([3, 1, 1], dim=1)
    intrinsics = torch.tensor([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
    return SparseDepthInput(rgb, (10 + 10 * depth_noise) * (mask_noise < 0.25), intrinsics.expand(2, -1, -1))


def has_gradient(output, module):
    """Return whether `output` depends on the parameters of `module`."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(output.square().sum(), parameters, retain_graph=True, materialize_grads=True)
    return any(gradient.any() for gradient in gradients)


def capture_inputs(module):
    """Return a list that receives the positional arguments of each later call of `module`."""
    calls = []
    module.register_forward_pre_hook(lambda _module, arguments: calls.append(arguments))
    return calls


def minimize_loss(parameters, compute_loss, step_count, learning_rate):
    """Take `step_count` steps of Adam on `parameters`, to reduce `compute_loss()`."""
    optimizer = torch.optim.Adam(parameters, learning_rate)
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss().mean().backward()
        optimizer.step()


def load_batch(source, stride=16, **overrides):
    """Return a training batch of two crops of `source`, with a simulated LiDAR."""
    return create_training_data(source, range(200, 240), stride, **{"model": "nl3a", **overrides})[0, range(2)]


def read_lidar_sample(source, frame_index):
    """Return frame `frame_index` of `source`, with the sparse depth of a 32-beam LiDAR."""
    sample = source.read_sample(frame_index)
    return sample._replace(sparse_depth_m=simulate_sensor(sample, "beams:32", np.random.default_rng(0)))
