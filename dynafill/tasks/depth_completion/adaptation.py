"""Adapts a model to a sensor and a scene without ground truth, by training it to predict held-out measurements."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from dynafill.common.errors import DynaFillError
from dynafill.common.progress import create_progress_bar
from dynafill.nn.tensors import autocast_to_bfloat16
from dynafill.tasks.depth_completion.adaptation_batches import AdaptationBatch, AdaptationFrame, BatchSampler
from dynafill.tasks.depth_completion.models.base import DepthCompletionModel

logger = logging.getLogger(__name__)

STEP_COUNT = 100
WARMUP_STEP_COUNT = 5
DECAY_FRACTION = 0.5  # The learning rate falls linearly to 0 over this last part of the steps.
LEARNING_RATE = 1e-3
MAX_GRADIENT_NORM = 1.0
LOSS_EPSILON = 1e-12  # Keeps the logarithm of a zero error finite.

MIN_MEASUREMENT_COUNT = 100  # per frame


def adapt_network(network: DepthCompletionModel, frames: Sequence[AdaptationFrame]) -> None:
    """Fine-tune `network` in place on the measurements of `frames`, skipping frames with too few of them.

    The initial weights are restored unless the error falls at the measurements that were never a training target.
    """
    device = next(network.parameters()).device
    stride = network.stride
    samplers = [BatchSampler(frame, stride, device) for frame in frames if _is_usable(frame.sparse_depth_m, stride)]
    if not samplers:
        raise DynaFillError(
            f"adaptation needs a frame with at least {MIN_MEASUREMENT_COUNT} measurements and {stride} pixels "
            f"a side, got none among {len(frames)}"
        )
    initial_weights = deepcopy(network.state_dict())
    initial_loss = _compute_validation_loss(network, samplers)
    _train_network(network, samplers)
    if _compute_validation_loss(network, samplers) < initial_loss:
        logger.info("Adaptation lowered the RMSE at held-out measurements.")
    else:
        network.load_state_dict(initial_weights)
        logger.info("Adaptation did not lower the RMSE at held-out measurements, so the initial weights are kept.")


def _is_usable(sparse_depth_m: np.ndarray, stride: int) -> bool:
    measurement_count = int(np.count_nonzero(sparse_depth_m))
    return measurement_count >= MIN_MEASUREMENT_COUNT and min(sparse_depth_m.shape) >= stride


@torch.enable_grad()
def _train_network(network: DepthCompletionModel, samplers: Sequence[BatchSampler]) -> None:
    rng = np.random.default_rng(0)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for step in create_progress_bar(range(STEP_COUNT), "Adapting", unit="steps", leave=False):
        loss = _compute_loss(network, samplers[step % len(samplers)].sample_training_batch(rng))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimizer.param_groups[0]["lr"] = _compute_learning_rate(step)
        optimizer.step()


@torch.no_grad()
def _compute_validation_loss(network: DepthCompletionModel, samplers: Sequence[BatchSampler]) -> float:
    return fmean(_compute_loss(network, sampler.create_validation_batch()).item() for sampler in samplers)


def _compute_loss(network: DepthCompletionModel, batch: AdaptationBatch) -> Tensor:
    """Return the logarithm of the squared error on `batch`, whose gradient does not depend on the depth unit."""
    with autocast_to_bfloat16(batch.target_depth_m.device):
        depth_m = network(batch.inputs).depth
    errors_m = (depth_m - batch.target_depth_m) * (batch.target_depth_m > 0)
    return (errors_m.square().sum() + LOSS_EPSILON).log()


def _compute_learning_rate(step: int) -> float:
    warmup_factor = (step + 1) / WARMUP_STEP_COUNT
    decay_factor = (1 - step / STEP_COUNT) / DECAY_FRACTION
    return LEARNING_RATE * min(warmup_factor, decay_factor, 1)
