"""The training stages of `paper`: each network alone, and then all of them jointly (section IV-B)."""

from collections.abc import Iterable

import torch
from torch import Tensor

from dynafill.config.training import TrainingConfig
from dynafill.tasks.inpainting.losses import VggFeatureExtractor, compute_perceptual_loss, compute_style_loss
from dynafill.tasks.inpainting.models.base import InpaintingState, compute_hole
from dynafill.tasks.inpainting.models.objective import InpaintingObjective, compute_depth_metrics, compute_rgb_metrics
from dynafill.tasks.inpainting.models.paper.ablations import ABLATIONS, AblationFlags
from dynafill.tasks.inpainting.models.paper.layers import SpectralNormDiscriminator
from dynafill.tasks.inpainting.models.paper.losses import (
    LOSS_WEIGHTS,
    TEACHER_FORCING_BATCH_COUNT,
    compute_coarse_loss,
    compute_depth_loss,
    compute_discriminator_loss,
    compute_generator_loss,
    compute_laplacian_loss,
    compute_refinement_l1_loss,
    compute_teacher_forcing_probability,
    convert_to_log_depth,
)
from dynafill.tasks.inpainting.models.paper.network import BasePaperModel
from dynafill.tasks.inpainting.models.paper.stages import PaperStage
from dynafill.training.clip_dataset import ClipBatch
from dynafill.training.objective import RecurrentState, StepOutput, TrainingStage

ADAM_BETAS = (0.5, 0.999)
COARSE_GUIDANCE_PROBABILITY = 0.5  # With prefills, this share of the depth stage's samples get inpainted colors.
WHITE_DEPTH_M = 2  # In TensorBoard's images, brightness is inverse depth, and saturates at this depth.


class PaperObjective(InpaintingObjective[BasePaperModel]):
    """Trains `network` with the stages and losses of the ablation in `config`."""

    recent_l1: Tensor  # the refinement's L1 loss in each of the recent batches, for Eq. 14

    def __init__(self, network: BasePaperModel, config: TrainingConfig) -> None:
        super().__init__(network, config)
        self.ablation = ABLATIONS[config.ablation]
        self.stages = _select_stages(self.ablation)
        # The released network and some heads copy constants from the host in each step.
        self.has_static_step = config.model == "paper" and network.depth.refiner is None
        self.loss_weights = LOSS_WEIGHTS | {"generator": config.adversarial_weight}
        self.discriminator = SpectralNormDiscriminator(config.width) if self.ablation.adversarial_loss else None
        self.vgg = VggFeatureExtractor() if self.ablation.perceptual_loss else None
        self.register_buffer("recent_l1", torch.full([TEACHER_FORCING_BATCH_COUNT], torch.nan))

    def begin_stage(self, stage: TrainingStage) -> None:
        """Freeze the networks that `stage` does not train."""
        super().begin_stage(stage)
        for name, network in self.network.named_children():
            network.requires_grad_(stage.name in (name, PaperStage.JOINT))
        if self.discriminator is not None:
            self.discriminator.requires_grad_(stage.is_recurrent)

    def finish_step(self, batch_statistic: Tensor) -> None:
        """Append `batch_statistic`, the refinement's L1 loss, to `recent_l1`."""
        if self.stage.is_recurrent:
            self.recent_l1.copy_(torch.cat([self.recent_l1[1:], batch_statistic[None]]))

    def create_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Return Adam for `parameters`."""
        return torch.optim.Adam(parameters, betas=ADAM_BETAS, fused=True)

    def forward(self, batch: ClipBatch, state: RecurrentState | None) -> StepOutput:
        """Run the networks of the current stage on `batch`, continuing from `state` if the stage is recurrent."""
        match self.stage.name:
            case PaperStage.COARSE:
                output = self._run_coarse_network(batch)
            case PaperStage.DEPTH:
                output = self._run_depth_network(batch)
            case _:
                output = self._run_all_networks(batch, self.restore_state(batch, state))
        return output._replace(losses={name: self.loss_weights[name] * loss for name, loss in output.losses.items()})

    def _run_coarse_network(self, batch: ClipBatch) -> StepOutput:
        rgb = self.network.predict_preview(batch.frame)
        images = [batch.frame.rgb, rgb, batch.target_rgb]
        return StepOutput(_compute_coarse_losses(rgb, batch), compute_rgb_metrics(rgb, batch), images)

    def _run_depth_network(self, batch: ClipBatch) -> StepOutput:
        frame = batch.frame
        guidance_rgb = batch.target_rgb
        if self.network.prefills:  # Inference provides only inpainted colors, so validation uses only those.
            is_inpainted = (batch.random_value < COARSE_GUIDANCE_PROBABILITY) | (not self.training)
            coarse_rgb = self.network.predict_preview(frame)
            guidance_rgb = torch.where(is_inpainted[:, None, None, None], coarse_rgb, guidance_rgb)
        depth_m = self.network.depth(guidance_rgb, frame.depth_m * ~frame.mask)
        images = [_visualize_depth(image) for image in (frame.depth_m, depth_m, batch.target_depth_m)]
        return StepOutput(self._compute_depth_losses(depth_m, batch), compute_depth_metrics(depth_m, batch), images)

    def _run_all_networks(self, batch: ClipBatch, state: InpaintingState) -> StepOutput:
        """With teacher forcing, the ground truth guides the depth network, and is the next frame's history."""
        forcing_probability = self._compute_forcing_probability()
        is_forced = (batch.random_value < forcing_probability)[:, None, None, None]

        def get_depth_guidance(rgb: Tensor) -> Tensor:
            if not self.ablation.teacher_forcing:
                return rgb  # The depth loss then reaches the color networks.
            return torch.where(is_forced, batch.target_rgb, rgb.detach())

        output, own_state = self.network(batch.frame, state, get_depth_guidance)
        refinement_l1 = compute_refinement_l1_loss(output.refined_rgb, batch.target_rgb)
        losses: dict[str, Tensor] = {}
        if self.ablation.refinement:
            losses["l1"] = refinement_l1
            losses |= self._compute_feature_losses(output.refined_rgb, batch)
            losses |= self._compute_adversarial_losses(output.refined_rgb, batch)
        if self.stage.name == PaperStage.JOINT:
            losses |= _compute_coarse_losses(output.coarse_rgb, batch)
            losses |= self._compute_depth_losses(output.completed_depth_m, batch)

        true_state = self.network.create_observed_state(batch.target_rgb, batch.target_depth_m)
        next_state = [torch.where(is_forced, true, own) for true, own in zip(true_state, own_state)]
        metrics = compute_rgb_metrics(output.rgb, batch) | compute_depth_metrics(output.depth_m, batch)
        if self.training:
            metrics["teacher_forcing"] = forcing_probability
        images = [batch.frame.rgb, output.rgb, batch.target_rgb]
        return StepOutput(losses, metrics, images, next_state, refinement_l1.detach())

    def _compute_forcing_probability(self) -> Tensor:
        if self.ablation.teacher_forcing and self.training:
            return compute_teacher_forcing_probability(self.recent_l1)
        return self.recent_l1.new_zeros(())

    def _compute_depth_losses(self, depth_m: Tensor, batch: ClipBatch) -> dict[str, Tensor]:
        depth = depth_m
        target_depth = batch.target_depth_m
        if self.network.prefills:
            depth = convert_to_log_depth(depth)
            target_depth = convert_to_log_depth(target_depth)
        return {
            "depth": compute_depth_loss(depth, target_depth, batch.frame.mask),
            "smoothness": compute_laplacian_loss(depth),
        }

    def _compute_feature_losses(self, rgb: Tensor, batch: ClipBatch) -> dict[str, Tensor]:
        if self.vgg is None:
            return {}
        features = self.vgg(rgb)
        target_features = self.vgg(batch.target_rgb)
        return {
            "perceptual": compute_perceptual_loss(features, target_features),
            "style": compute_style_loss(features, target_features),
        }

    def _compute_adversarial_losses(self, rgb: Tensor, batch: ClipBatch) -> dict[str, Tensor]:
        """Return both terms of Eq. 7. Each reaches only its own network, so one backward pass serves both.

        Validation omits them, because the scores of two discriminators cannot rank two checkpoints.
        """
        if self.discriminator is None or not self.training:
            return {}
        if self.config.revision > 1:  # Otherwise, a value outside the range of the real images identifies a fake one.
            rgb = rgb.clamp(0, 1)
        hole = compute_hole(batch.frame.mask)
        self.discriminator.requires_grad_(False)
        generator_loss = compute_generator_loss(self.discriminator(rgb, hole))
        self.discriminator.requires_grad_(True)
        scores = self.discriminator(torch.cat([batch.target_rgb, rgb.detach()]), torch.cat([hole, hole]))
        real_scores, fake_scores = scores.chunk(2)
        return {"generator": generator_loss, "discriminator": compute_discriminator_loss(real_scores, fake_scores)}


def _select_stages(ablation: AblationFlags) -> tuple[TrainingStage, ...]:
    stages = [
        TrainingStage(PaperStage.COARSE.value, budget_fraction=0.25, batch_size=104, is_recurrent=False),
        TrainingStage(PaperStage.DEPTH.value, budget_fraction=0.15, batch_size=24, is_recurrent=False),
    ]
    if ablation.refinement:
        stages.append(TrainingStage(PaperStage.REFINE.value, budget_fraction=0.3, batch_size=48))
    if ablation.joint_training:
        stages.append(TrainingStage(PaperStage.JOINT.value, budget_fraction=0.3, batch_size=36))
    return tuple(stages)


def _compute_coarse_losses(rgb: Tensor, batch: ClipBatch) -> dict[str, Tensor]:
    return {"coarse": compute_coarse_loss(rgb, batch.target_rgb, compute_hole(batch.frame.mask))}


def _visualize_depth(depth_m: Tensor) -> Tensor:
    return (WHITE_DEPTH_M / depth_m.clamp(min=WHITE_DEPTH_M)).expand(-1, 3, -1, -1)
