import pytest
import torch

from dynafill.nn.frame import FrameBatch
from dynafill.tasks.inpainting.models.fast.network import FastModel
from dynafill.tasks.inpainting.models.fast.objective import compute_losses
from dynafill.training.clip_dataset import ClipBatch
from tests.support.inpainting import SMALL_INTRINSICS, create_config


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_losses_give_every_parameter_a_gradient(random_rgb, mixed_precision):
    mask = torch.zeros(1, 1, 64, 64, dtype=torch.bool)
    mask[..., 30:45, 20:40] = True
    frame = FrameBatch(random_rgb[None], torch.where(mask, 3.0, 8.0), mask, SMALL_INTRINSICS[None], torch.eye(4)[None])
    batch = ClipBatch(frame, None, frame.rgb.flip(-1), frame.depth_m + 1, None, None)
    network = FastModel(create_config()).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    state = network.create_empty_state(frame)
    for _ in range(2):  # The output layers start at zero, so the first step reaches only them.
        with torch.autocast("cpu", enabled=mixed_precision):
            output, state = network(frame, state)
            loss = sum(compute_losses(output, batch).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any(), name
