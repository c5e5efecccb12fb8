"""The training objective of every depth completion model."""

import pkgutil
from collections.abc import Iterable, Mapping
from typing import ClassVar

import torch
from torch import Tensor

from dynafill.config.training import OptimizerType, TrainingConfig
from dynafill.nn.propagation.types import DepthEstimate
from dynafill.nn.tensors import disable_autocast
from dynafill.tasks.depth_completion.data import DepthBatch
from dynafill.tasks.depth_completion.losses import MIN_DIVISOR_M, DepthLoss, compute_l1_loss, compute_l2_loss
from dynafill.tasks.depth_completion.models.base import DepthCompletionModel
from dynafill.tasks.depth_completion.registry import LOSSES, get_loss_weights
from dynafill.training.muon import Muon
from dynafill.training.objective import Objective, StepOutput, TrainingStage

MUON_MAX_GRADIENT_NORM = 1.0  # With the other optimizers, gradients are not clipped.
SGD_MOMENTUM = 0.9


class DepthObjective(Objective[DepthCompletionModel]):
    """Trains `network` on the weighted sum of the losses of `config`, and selects its weights by validation RMSE."""

    stages = (TrainingStage("training", is_recurrent=False),)
    score_formats: ClassVar[Mapping[str, str]] = {"depth_rmse": "RMSE {:.3f} m"}

    def __init__(self, network: DepthCompletionModel, config: TrainingConfig) -> None:
        super().__init__(network, config)
        self._loss_weights = get_loss_weights(config)
        self._loss_functions: dict[str, DepthLoss] = {
            name: pkgutil.resolve_name(LOSSES[name].function) for name in self._loss_weights
        }
        if config.optimizer == OptimizerType.MUON:
            self.max_gradient_norm = MUON_MAX_GRADIENT_NORM
        if config.pretrained:
            network.backbone.load_imagenet_weights()

    def forward(self, batch: DepthBatch, _state: None) -> StepOutput:
        """Return the losses on `batch`, and in validation also its metrics and images."""
        estimate = self.network(batch.inputs)
        losses = {}
        with disable_autocast(estimate.depth):
            for name, weight in self._loss_weights.items():
                losses[name] = weight * self._loss_functions[name](estimate, batch).mean()
        if self.training:
            return StepOutput(losses, self.network.get_learned_scalars(), images=[])

        metrics = {
            "depth_rmse": compute_l2_loss(estimate, batch).sqrt().mean(),
            "mae": compute_l1_loss(estimate, batch).mean(),
        }
        return StepOutput(losses, metrics, _render_images(estimate, batch))

    def create_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Return the optimizer that the config names, for `parameters`."""
        weight_decay = self.config.weight_decay
        match self.config.optimizer:
            case OptimizerType.MUON:
                return Muon(parameters, weight_decay=weight_decay)
            case OptimizerType.SGD:
                return torch.optim.SGD(parameters, momentum=SGD_MOMENTUM, weight_decay=weight_decay, nesterov=True)
            case OptimizerType.ADAM:
                return torch.optim.Adam(parameters, weight_decay=weight_decay, fused=True)
            case OptimizerType.ADAMW:
                return torch.optim.AdamW(parameters, weight_decay=weight_decay, fused=True)

    def compute_scores(self, mean_loss: float, mean_metrics: dict[str, float]) -> dict[str, float]:
        """Return `mean_metrics` with the negated RMSE as the score. `mean_loss` is not used."""
        return {"score": -mean_metrics["depth_rmse"]} | mean_metrics


def _render_images(estimate: DepthEstimate, batch: DepthBatch) -> list[Tensor]:
    """Return the RGB image, and the input, output and target depth in gray: near is bright, and missing is black."""
    min_depth_m = estimate.depth.min()
    images = [batch.inputs.rgb]
    for depth_m in (batch.inputs.sparse_depth, estimate.depth, batch.target_depth_m):
        brightness = (min_depth_m / depth_m.clamp(min=MIN_DIVISOR_M)).sqrt()
        images.append(torch.where(depth_m > 0, brightness, 0).expand(-1, 3, -1, -1))
    return images
