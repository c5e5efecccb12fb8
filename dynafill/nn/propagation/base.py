"""The base class of the propagation heads, and the operations that several of them use."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from dynafill.config.training import TrainingConfig
from dynafill.nn.layers import add_batch_norm
from dynafill.nn.propagation.registry import HEADS
from dynafill.nn.propagation.types import DepthEstimate
from dynafill.nn.tensors import disable_autocast

MIN_HIDDEN_CHANNELS = 16
AFFINITY_EPSILON = 1e-4  # Avoids a division by zero where all affinities are 0.
CONFIDENCE_LOGIT_BIAS = 2  # An untrained head has a confidence of 0.88 in a measurement.


class PropagationHead(nn.Module, ABC):
    """Predicts guidance maps from a network's `feature_channels` features, and refines its depth with them."""

    default_step_count: ClassVar[int]

    def __init__(self, feature_channels: int, config: TrainingConfig) -> None:
        super().__init__()
        self.step_count = config.propagation_steps or self.default_step_count
        self._guidance_channels = self.get_guidance_channels()
        self.hidden_channels = max(MIN_HIDDEN_CHANNELS, feature_channels // 2)
        hidden_layer = add_batch_norm(nn.Conv2d(feature_channels, self.hidden_channels, 3, padding=1))
        output_layer = nn.Conv2d(self.hidden_channels, sum(self._guidance_channels), 3, padding=1)
        for parameter in output_layer.parameters():
            nn.init.zeros_(parameter)
        self.predict = nn.Sequential(hidden_layer, output_layer)

    @abstractmethod
    def get_guidance_channels(self) -> list[int]:
        """Return the channel count of each guidance map that `propagate_depth` takes."""

    @abstractmethod
    def propagate_depth(
        self, depth: Tensor, sparse_depth: Tensor, guidance: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """Refine `depth` with the measurements `sparse_depth` (both [B, 1, H, W]) and the `guidance` maps [B, C, H, W].

        Returns the depth, and the neighbors' positions [B, N, 2, H, W] if they are learned.
        """

    def get_learned_scalars(self) -> dict[str, Tensor]:
        """Return the learned scalars that training logs and an evaluation reports, by their key in metrics.json."""
        return {}

    def forward(self, estimate: DepthEstimate, sparse_depth: Tensor) -> DepthEstimate:
        """Refine the depth of `estimate` with the measurements `sparse_depth` [B, 1, H, W]."""
        guidance = self.predict(estimate.features).to(sparse_depth.dtype).contiguous()
        guidance_maps = guidance.split(self._guidance_channels, dim=1)
        with disable_autocast(sparse_depth):
            depth, neighbor_positions = self.propagate_depth(estimate.depth, sparse_depth, guidance_maps)
        return estimate._replace(depth=depth, neighbor_positions=neighbor_positions)


def build_head(feature_channels: int, config: TrainingConfig) -> PropagationHead:
    """Build the head that `config.head` names, for a network with `feature_channels` features."""
    head_class = pkgutil.resolve_name(HEADS[config.head].head_class)
    return head_class(feature_channels, config)


def compute_absolute_sum(affinities: Tensor) -> Tensor:
    """Return the sum of the absolute `affinities` [B, N, H, W] over the N neighbors, kept above 0."""
    return affinities.abs().sum(1, keepdim=True) + AFFINITY_EPSILON


def normalize_by_sum(affinities: Tensor) -> Tensor:
    """Scale `affinities` [B, N, H, W] so that their absolute values sum to 1 (NL-3A, Eq. 7)."""
    return affinities / compute_absolute_sum(affinities)


def compute_measurement_confidence(sparse_depth: Tensor, logit: Tensor) -> Tensor:
    """Return the weight [B, 1, H, W] with which each step restores `sparse_depth`, from its predicted `logit`."""
    return (sparse_depth > 0) * (logit + CONFIDENCE_LOGIT_BIAS).sigmoid()
