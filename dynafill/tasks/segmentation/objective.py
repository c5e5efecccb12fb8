"""The training objective of every segmentation model: class-weighted cross-entropy."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.config.training import TrainingConfig
from dynafill.recording.labels import CLASS_COLORS, CLASSES, compute_dynamic_mask
from dynafill.tasks.segmentation.models.base import SegmentationModel
from dynafill.training.clip_dataset import ClipBatch
from dynafill.training.objective import Objective, StepOutput, TrainingStage

# The name and weight of the loss on each output of the network: the prediction, then any auxiliary heads.
OUTPUT_LOSS_WEIGHTS = {"classes": 1.0, "stride 8": 0.5, "stride 4": 0.6}
WEIGHT_DECAY = 5e-4


class SegmentationObjective(Objective[SegmentationModel]):
    """Cross-entropy of `network` on single frames, with `config.traffic_weight` on vehicles and pedestrians."""

    stages = (TrainingStage("training", is_recurrent=False),)
    score_formats: ClassVar[Mapping[str, str]] = {"dynamic_iou": "IoU {:.3f} for traffic"}
    is_traffic_class: Tensor  # [13] bool
    class_weights: Tensor  # [13]

    def __init__(self, network: SegmentationModel, config: TrainingConfig) -> None:
        super().__init__(network, config)
        is_traffic_class = torch.tensor(compute_dynamic_mask(np.arange(len(CLASSES))))
        class_weights = torch.where(is_traffic_class, config.traffic_weight, 1)
        self.register_buffer("is_traffic_class", is_traffic_class, persistent=False)
        self.register_buffer("class_weights", class_weights, persistent=False)

    def forward(self, batch: ClipBatch, _state: None) -> StepOutput:
        """Return the losses on `batch`, and in validation also the overlap of the traffic masks and some images."""
        outputs = self.network(batch.frame.rgb)  # each [B, 13, H, W]
        target_classes = batch.classes[:, 0].long()  # [B, H, W]
        losses = {
            name: weight * F.cross_entropy(logits, target_classes, self.class_weights)
            for (name, weight), logits in zip(OUTPUT_LOSS_WEIGHTS.items(), outputs)
        }
        if self.training:
            return StepOutput(losses, metrics={}, images=[])

        predicted_classes = outputs[0].argmax(1)  # [B, H, W]
        predicted_mask = self.is_traffic_class[predicted_classes]
        target_mask = self.is_traffic_class[target_classes]
        metrics = {
            "intersection": (predicted_mask & target_mask).float().mean(),
            "union": (predicted_mask | target_mask).float().mean(),
        }
        images = [batch.frame.rgb, _colorize_classes(predicted_classes), _colorize_classes(target_classes)]
        return StepOutput(losses, metrics, images)

    def create_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Return AdamW on `parameters`."""
        return torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY, fused=True)

    def compute_scores(self, mean_loss: float, mean_metrics: dict[str, float]) -> dict[str, float]:
        """Return the negative `mean_loss` as the score, and the IoU of traffic from the areas in `mean_metrics`."""
        dynamic_iou = mean_metrics["intersection"] / max(mean_metrics["union"], 1e-12)
        return {"score": -mean_loss, "dynamic_iou": dynamic_iou}


def _colorize_classes(classes: Tensor) -> Tensor:
    """Map class ids [B, H, W] to their colors [B, 3, H, W] in [0, 1]."""
    palette = torch.tensor(list(CLASS_COLORS.values()), device=classes.device) / 255  # [13, 3]
    return palette[classes].movedim(-1, 1)
