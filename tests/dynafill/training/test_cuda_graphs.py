import pkgutil

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from dynafill.nn.frame import FrameBatch
from dynafill.runs.weights import build_network
from dynafill.tasks.inpainting.registry import MODELS
from dynafill.training.clip_dataset import ClipBatch
from dynafill.training.cuda_graphs import CudaGraphCache
from dynafill.training.data_loading import MicroBatch
from dynafill.training.distributed import launch_fabric
from dynafill.training.optimizer_step import OptimizerStep
from tests.support.inpainting import SMALL_INTRINSICS, create_config, create_translation

ROW_COUNT = 2
GROUP_WIDTHS_PX = (32, 48)
HOST_TRANSFER_OPERATORS = {"aten::_local_scalar_dense", "aten::nonzero", "aten::lift_fresh"}
CAPTURED_SETTINGS = [{"model": "large"}, {"model": "paper"}, {"model": "paper", "residual": True}]

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and DYNAFILL_TEST_GPU=1")


def create_objective(**settings):
    torch.manual_seed(0)
    config = create_config(width=4, precision="fp32", **settings)
    model_spec = MODELS[config.model]
    objective = pkgutil.resolve_name(model_spec.objective)(build_network(model_spec, config), config)
    objective.begin_stage(objective.stages[-1])
    return objective


def create_batch(width_px):
    rgb = torch.rand(ROW_COUNT, 3, 32, width_px)
    depth_m = 8 + torch.rand(ROW_COUNT, 1, 32, width_px)
    mask = torch.zeros_like(depth_m, dtype=torch.bool)
    mask[..., 8:24, 8:24] = True
    K = SMALL_INTRINSICS.repeat(ROW_COUNT, 1, 1)
    frame = FrameBatch(rgb, depth_m, mask, K, create_translation(x=0.3).repeat(ROW_COUNT, 1, 1))
    return ClipBatch(frame, mask.byte(), rgb / 2, depth_m + 1, torch.tensor([False, True]), torch.rand(ROW_COUNT))


def train_objective(objective, step_count):
    """Return the losses and the change of the weights, with two crop shapes, two micro-batches and a varying rate."""
    fabric = launch_fabric()
    optimizer_step = OptimizerStep(objective, objective.config, 2 * ROW_COUNT, fabric)
    initial_weights = torch.cat([parameter.detach().flatten() for parameter in objective.parameters()])
    losses = []
    for step in range(step_count):
        group = step % len(GROUP_WIDTHS_PX)
        batches = fabric.to_device([create_batch(GROUP_WIDTHS_PX[group]) for _ in range(2)])
        micro_batches = [MicroBatch(batch, ROW_COUNT, (group, index, 0)) for index, batch in enumerate(batches)]
        losses.append(optimizer_step.update_weights(micro_batches, learning_rate=1e-5 * step).losses)
    return losses, torch.cat([parameter.detach().flatten() for parameter in objective.parameters()]) - initial_weights


@pytest.mark.usefixtures("vgg_layers")
@pytest.mark.parametrize("settings", [*CAPTURED_SETTINGS, {"model": "paper", "head": "nlspn"}], ids=str)
def test_only_objectives_without_host_transfers_are_captured(settings):
    objective = create_objective(**settings)
    batch = create_batch(32)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        objective(batch, objective(batch, None).state)
    operators = {event.name for event in profiler.events()}
    assert objective.has_static_step == operators.isdisjoint(HOST_TRANSFER_OPERATORS)


@requires_gpu
def test_replays_use_new_arguments_and_keep_earlier_results():
    graphs = CudaGraphCache()
    eager_sizes = []

    def double_values(values):
        eager_sizes.append(len(values))
        return 2 * values

    arguments = [torch.rand(size, device="cuda") for size in [3, 5] * 4]
    results = [graphs.call_function(double_values, values) for values in arguments]
    torch.testing.assert_close(results, [2 * values for values in arguments])
    assert eager_sizes == [3, 5, 3, 5]


@requires_gpu
@pytest.mark.usefixtures("vgg_layers")
@pytest.mark.parametrize("settings", CAPTURED_SETTINGS, ids=str)
def test_captured_training_equals_eager_training(settings):
    with torch.compiler.set_stance("force_eager"):
        expected_losses, expected_change = train_objective(create_objective(**settings), step_count=12)
        losses, change = train_objective(create_objective(**settings, compile=True), step_count=12)
    torch.testing.assert_close(losses, expected_losses, rtol=0.02, atol=1e-4)
    assert (change - expected_change).norm() < 0.1 * expected_change.norm()  # Atomic additions are not deterministic.
