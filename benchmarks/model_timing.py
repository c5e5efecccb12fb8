"""Builds and times inpainting models, for fast_speed.py and paper_speed.py."""

import pkgutil
from collections.abc import Callable
from typing import cast

import torch

from common import time_call
from dynafill import Inpainter
from dynafill.config.training import TrainingConfig
from dynafill.datasets.paired_frames import PairedFrame
from dynafill.runs.weights import build_network
from dynafill.tasks.inpainting.models.base import InpaintingModel
from dynafill.tasks.inpainting.registry import MODELS
from dynafill.training.objective import Objective


def build_untrained_network(config: TrainingConfig) -> InpaintingModel:
    """Return the network that `config` describes, on the CPU. Its random weights take as long as trained ones."""
    return cast(InpaintingModel, build_network(MODELS[config.model], config))


def build_objective(config: TrainingConfig) -> Objective:
    """Return the training objective that `config` describes, with an untrained network."""
    objective_class = pkgutil.resolve_name(MODELS[config.model].objective)
    return objective_class(build_untrained_network(config), config)


def time_device_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `function`, and the milliseconds until it and the GPU kernels that it queued finish."""

    def call_and_synchronize() -> Result:
        result = function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    return time_call(call_and_synchronize)


def time_inpainter_step(inpainter: Inpainter, frame: PairedFrame) -> float:
    """Return the milliseconds that `inpainter` takes for `frame`, with its depth and its pose."""
    _, duration_ms = time_device_call(
        lambda: inpainter.step(frame.rgb, frame.mask, frame.depth_m, frame.world_from_camera)
    )
    return duration_ms
