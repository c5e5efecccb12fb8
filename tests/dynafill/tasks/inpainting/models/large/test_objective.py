import json
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map_only

from dynafill.tasks.inpainting.models.large import network as network_module
from dynafill.tasks.inpainting.models.large.objective import LargeObjective
from dynafill.training.clip_dataset import ClipBatch
from tests.support.commands import assert_command_fails, run_command
from tests.support.inpainting import create_config
from tests.support.panoramas import write_panoramas
from tests.support.training import SimulatedCrashError, crash_after_checkpoints, read_checkpoint, resume_run, start_run

pytestmark = pytest.mark.usefixtures("vgg_layers")


@pytest.fixture
def objective(network):
    return LargeObjective(network, create_config(model="large", width=4))


@pytest.fixture
def batch(frames):
    frame = frames[1]
    return ClipBatch(frame, None, frame.rgb.flip(-1), frame.depth_m * 2, torch.tensor([False, True]), None)


def test_each_loss_reaches_only_its_own_parameters(objective, batch):
    losses = objective(batch, objective(batch, None).state).losses
    parameters = {name: parameter for name, parameter in objective.named_parameters() if parameter.requires_grad}

    def find_reached_names(loss):
        gradients = torch.autograd.grad(loss, list(parameters.values()), retain_graph=True, allow_unused=True)
        return {name for name, gradient in zip(parameters, gradients) if gradient is not None and gradient.any()}

    network_names = {name for name in parameters if name.startswith("network.")}
    discriminator_names = find_reached_names(losses.pop("discriminator"))
    assert discriminator_names
    assert discriminator_names.isdisjoint(network_names)
    assert find_reached_names(sum(losses.values())) == network_names
    assert not any(name.startswith("network.unet.head") for name in find_reached_names(losses["generator"]))


def test_step_reads_no_value_of_the_device(objective, batch, monkeypatch):
    """A tensor on the meta device has a shape but no values, and cannot be combined with one on the CPU."""
    monkeypatch.setattr(network_module, "disable_autocast", nullcontext)  # Autocast does not know that device.
    batch = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), batch)
    objective.to("meta")
    state = list(objective.network.create_empty_state(batch.frame))
    sum(objective(batch, state).losses.values()).backward()
    objective.create_optimizer(objective.parameters()).step()
    assert objective.network.unet.stem.weight.grad.is_meta


@pytest.mark.slow
def test_training_step_compiles_as_one_graph(objective, batch):
    state = objective(batch, None).state
    expected = objective(batch, [tensor.clone() for tensor in state])
    actual = torch.compile(objective, fullgraph=True, backend="eager")(batch, state)
    torch.testing.assert_close((actual.losses, actual.state), (expected.losses, expected.state))


def test_run_resumes_exactly_and_is_scored(drive_path, working_directory, monkeypatch):
    write_panoramas(Path("photos"))
    config = {"model": "large", "width": 4, "max_steps": 4, "steps_per_check": 2, "panoramas": "photos", "size": 32}
    assert start_run(drive_path, "uninterrupted", **config).startswith("Training large on the CPU")
    crash_after_checkpoints(monkeypatch, [2])
    with pytest.raises(SimulatedCrashError):
        start_run(drive_path, **config)
    resume_run()
    actual = read_checkpoint()["weights"]
    torch.testing.assert_close(actual, read_checkpoint("uninterrupted")["weights"], rtol=0, atol=0)
    assert actual["network.detail_decoder.head.1.weight"].any()

    run_command("dynafill-eval", "--run", "run", "--max-frames", 4, "--out", "report")
    metrics = json.loads(Path("report/metrics.json").read_text())
    assert metrics["protocol"]["runs"]["model"]["trained_on"] == "drive.h5, with 2 panoramas from photos"
    assert "was trained with width 4" in assert_command_fails(
        "dynafill-train", "--h5", drive_path, "--init", "run", "--width", 8
    )
