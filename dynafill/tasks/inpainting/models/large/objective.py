"""The losses and the optimizer of `large`."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from dynafill.config.training import TrainingConfig
from dynafill.tasks.inpainting.models.base import compute_hole
from dynafill.tasks.inpainting.models.large.memory import LargeState
from dynafill.tasks.inpainting.models.large.network import LargeModel
from dynafill.tasks.inpainting.models.large.perceptual_losses import PerceptualLosses
from dynafill.tasks.inpainting.models.objective import InpaintingObjective, compute_depth_metrics, compute_rgb_metrics
from dynafill.tasks.inpainting.models.reconstruction_losses import average_with_damping, compute_reconstruction_losses
from dynafill.training.clip_dataset import ClipBatch
from dynafill.training.muon import Muon
from dynafill.training.objective import LEARNING_RATE_SCALE_KEY, RecurrentState, StepOutput

LOSS_WEIGHTS = {
    # These train `mean_rgb` and the depth.
    "hole": 0.03,
    "frame": 0.02,
    "change": 0.1,
    "depth": 0.1,
    "metres": 0.004,
    # These train the texture.
    "detail": 0.15,
    "perceptual": 0.02,
    "generator": 0.002,
    "discriminator": 0.25,
}
MOMENTUM = 0.93
WEIGHT_DECAY = 0.05
DISCRIMINATOR_LEARNING_RATE_SCALE = 15  # Its weights have unit variance, far above that of the network's.


class LargeObjective(InpaintingObjective[LargeModel]):
    """Trains `network` in one stage, with discriminators of the width in `config`."""

    max_gradient_norm = 1.0
    has_static_step = True

    def __init__(self, network: LargeModel, config: TrainingConfig) -> None:
        super().__init__(network, config)
        self.perceptual_losses = PerceptualLosses(config.width)
        self.loss_weights = LOSS_WEIGHTS | {"generator": config.adversarial_weight * LOSS_WEIGHTS["generator"]}

    def forward(self, batch: ClipBatch, state: RecurrentState | None) -> StepOutput:
        """Run the network on `batch`, continuing from `state`."""
        memory = LargeState(*self.restore_state(batch, state))
        memory = memory._replace(keyframes=memory.keyframes.half())  # They dominate the size of a checkpoint.
        output, next_memory = self.network(batch.frame, memory)

        hole = compute_hole(batch.frame.mask)
        losses = compute_reconstruction_losses(output.mean_rgb, output.depth_m, output.change_logit, batch)
        absolute_error = (output.rgb - batch.target_rgb).abs().mean(1, keepdim=True)
        losses["detail"] = average_with_damping(absolute_error, hole).mean()
        losses |= self.perceptual_losses(output.rgb, batch.target_rgb, hole)
        weighted_losses = {name: self.loss_weights[name] * loss for name, loss in losses.items()}

        metrics = {}
        images = []
        if not self.training:
            metrics = compute_rgb_metrics(output.rgb, batch) | compute_depth_metrics(output.depth_m, batch)
            images = [batch.frame.rgb, output.rgb, batch.target_rgb]
        # Other strides than those of the empty state would compile the network again.
        return StepOutput(weighted_losses, metrics, images, [tensor.contiguous() for tensor in next_memory])

    def create_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Return Muon with `parameters` in two groups: the network's, and the discriminators' without momentum."""
        discriminator_group: dict[str, Any] = {
            "params": self.perceptual_losses.discriminators.parameters(),
            "momentum": 0.0,
            "weight_decay": 0.0,
            LEARNING_RATE_SCALE_KEY: DISCRIMINATOR_LEARNING_RATE_SCALE,
        }
        return Muon([{"params": self.network.parameters()}, discriminator_group], MOMENTUM, WEIGHT_DECAY)
