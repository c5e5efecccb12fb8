"""The interface between a model and the trainer."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from dynafill.config.training import TrainingConfig

LEARNING_RATE_SCALE_KEY = "lr_scale"  # In a parameter group, this optional factor multiplies the learning rate.

type RecurrentState = list[Tensor]


class TrainingStage(NamedTuple):
    """A phase of training with its own optimizer, learning rate schedule and best weights."""

    name: str
    budget_fraction: float = 1.0
    batch_size: int = 8  # unless the config sets one
    is_recurrent: bool = True  # If false, each training clip has one frame.


class StepOutput(NamedTuple):
    """The result of an objective on one batch."""

    losses: dict[str, Tensor]  # weighted scalars, which the trainer sums
    metrics: dict[str, Tensor]  # scalars; NaN if the batch has no value
    images: list[Tensor]  # for TensorBoard, each [B, 3, H, W] in [0, 1]; used only in validation
    state: RecurrentState | None = None  # for the next frame of the same clips
    batch_statistic: Tensor | float = 0.0  # `Objective.finish_step` receives its mean over the whole batch.


class Objective[NetworkT: nn.Module](nn.Module):
    """A network with its losses, optimizer and stages. Only `network` is needed after training.

    A subclass implements `create_optimizer` and `forward(batch, state) -> StepOutput`. The `state` is the one that
    it returned for the previous frame of the same clips, or None.
    """

    stages: tuple[TrainingStage, ...] = (TrainingStage("training"),)
    stage: TrainingStage
    max_gradient_norm: float | None = None
    # Whether a step has static shapes and no transfer to or from the host, so `compile` can capture it as a CUDA graph
    has_static_step = False
    score_formats: ClassVar[Mapping[str, str]] = {}  # for the progress line, such as {"depth_rmse": "RMSE {:.3f} m"}

    def __init__(self, network: NetworkT, config: TrainingConfig) -> None:
        super().__init__()
        self.network = network
        self.config = config

    def begin_stage(self, stage: TrainingStage) -> None:
        """Enter `stage`. A subclass sets `requires_grad` here, to select the parameters that the stage trains."""
        self.stage = stage

    def finish_step(self, batch_statistic: Tensor) -> None:
        """Receive the mean `batch_statistic` of a whole batch, which is the same in every process."""

    def create_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Return the optimizer of the stage's trainable `parameters`. The trainer sets its learning rate."""
        raise NotImplementedError

    def compute_scores(self, mean_loss: float, mean_metrics: dict[str, float]) -> dict[str, float]:
        """Return the validation scores, from `mean_loss` and `mean_metrics` over the validation frames.

        The weights with the highest "score" are kept.
        """
        return {"score": -mean_loss} | mean_metrics

    def format_scores(self, scores: Mapping[str, float]) -> str:
        """Return the `scores` that `score_formats` lists, as a phrase."""
        phrases = [template.format(scores[key]) for key, template in self.score_formats.items() if key in scores]
        return ", ".join(phrases) or "no traffic"

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. Frozen children of `network` stay in eval mode, to keep their batch statistics."""
        super().train(mode)
        for child in self.network.children():
            if not any(parameter.requires_grad for parameter in child.parameters()):
                child.eval()
        return self
