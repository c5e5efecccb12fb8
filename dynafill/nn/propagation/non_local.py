"""Non-local spatial propagation: NL-3A and NLSPN. Equation numbers are those of NL-3A (Optics Express 31, 22012)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dynafill.config.training import AffinityNormalization, NeighborLayout, TrainingConfig
from dynafill.nn.propagation.base import PropagationHead, compute_absolute_sum, normalize_by_sum
from dynafill.nn.propagation.neighbors import (
    RING_OFFSETS,
    DeformableNeighborhood,
    SampledNeighborhood,
    build_neighbor_offsets,
)

WIDE_RING_OFFSETS = [(-2, -2), (0, -3), (2, -2), (-3, 0), (3, 0), (-2, 2), (0, 3), (2, 2)]  # Eq. 3


def propagate_non_locally(
    depth: Tensor, sparse_depth: Tensor, neighborhood: SampledNeighborhood, weights: Tensor, step_count: int
) -> Tensor:
    """Apply Eq. 1 to `depth` [B, 1, H, W] `step_count` times, with `weights` [B, N, H, W] on `neighborhood`.

    Each step starts from the measurements of `sparse_depth` [B, 1, H, W], wherever there is one.
    """
    center_weight = 1 - weights.sum(1, keepdim=True)
    is_unmeasured = (sparse_depth == 0).to(depth.dtype)
    for _ in range(step_count):
        depth = sparse_depth.addcmul(is_unmeasured, depth)
        depth = neighborhood.compute_weighted_sum(depth, weights).addcmul_(center_weight, depth)
    return depth


class Nl3aHead(PropagationHead):
    """The prediction and propagation layers of NL-3A, with the ablations that `config` selects."""

    default_step_count = 18
    initial_factor = 8.0  # the normalization factor η of Eq. 8

    def __init__(self, feature_channels: int, config: TrainingConfig) -> None:
        super().__init__(feature_channels, config)
        self._config = config
        self.factor: nn.Parameter | float = self.initial_factor
        if config.normalization == AffinityNormalization.LEARNED:
            self.factor = nn.Parameter(torch.tensor([self.initial_factor]))

    def get_guidance_channels(self) -> list[int]:
        """Return the channel counts of the shifts, the affinities and the reliability logit."""
        return [2 * len(RING_OFFSETS), len(RING_OFFSETS), 1]

    def get_learned_scalars(self) -> dict[str, Tensor]:
        """Return the normalization factor, if it is learned."""
        return {"factor": self.factor.detach()[0]} if isinstance(self.factor, nn.Parameter) else {}

    def propagate_depth(self, depth: Tensor, sparse_depth: Tensor, guidance: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Propagate `depth` and `sparse_depth` with the neighbors, affinities and reliability in `guidance`."""
        shifts, affinities, reliability_logit = guidance
        neighborhood = self._build_neighborhood(shifts)
        weights = self._compute_weights(affinities, self._sample_reliability(reliability_logit, shifts, neighborhood))
        restored_depth = sparse_depth if self._config.restore_measurements else torch.zeros_like(sparse_depth)
        depth = propagate_non_locally(depth, restored_depth, neighborhood, weights, self.step_count)
        return depth, neighborhood.positions

    def _build_neighborhood(self, shifts: Tensor) -> SampledNeighborhood:
        """Place the neighbors by Eq. 2 to 4. Only learned neighbors use `shifts` [B, 16, H, W]."""
        layout = self._config.neighbors
        if layout != NeighborLayout.LEARNED:
            shifts = torch.zeros_like(shifts)
        offsets = build_neighbor_offsets(WIDE_RING_OFFSETS if layout == NeighborLayout.WIDE else RING_OFFSETS, shifts)
        return SampledNeighborhood(offsets) if self._config.accelerated else DeformableNeighborhood(offsets)

    def _sample_reliability(self, logit: Tensor, _shifts: Tensor, neighborhood: SampledNeighborhood) -> Tensor:
        """Return the reliability [B, 8, H, W] of each neighbor in `neighborhood`, from each pixel's `logit`."""
        return neighborhood.sample_neighbors(logit.sigmoid())

    def _compute_weights(self, affinities: Tensor, reliability: Tensor) -> Tensor:
        """Turn `affinities` and `reliability` [B, 8, H, W] into weights whose absolute values sum to at most 1."""
        is_normalized_by_sum = self._config.normalization == AffinityNormalization.SUM
        weights = affinities + 1 if is_normalized_by_sum else affinities.tanh() / self.factor  # Eq. 8
        if self._config.reliability:
            weights = weights * reliability  # Eq. 9
        if is_normalized_by_sum:
            return normalize_by_sum(weights)
        # Once the factor is below 8, only this division keeps the sum within 1 (Eq. 6).
        return weights / compute_absolute_sum(weights).clamp(min=1)


class GuidanceBottleneck(nn.Module):
    """NLSPN's output layers on `in_channels` features: shifts and affinities pass through one channel per neighbor."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        neighbor_count = len(RING_OFFSETS)
        self.guidance = nn.Conv2d(in_channels, neighbor_count, 3, padding=1)
        self.neighbors = nn.Conv2d(neighbor_count, 3 * neighbor_count, 3, padding=1)  # two shifts and an affinity each
        self.reliability = nn.Conv2d(in_channels, 1, 3, padding=1)
        for parameter in self.neighbors.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        """Return the shifts, the affinities and the reliability logit [B, 25, H, W] for `features`."""
        return torch.cat([self.neighbors(self.guidance(features)), self.reliability(features)], dim=1)


class NlspnHead(Nl3aHead):
    """NLSPN, whose normalization factor starts at half the neighbor count.

    With `config.guidance_bottleneck`, it has the authors' output layers, and reliability does not train the shifts.
    """

    initial_factor = 4.0

    def __init__(self, feature_channels: int, config: TrainingConfig) -> None:
        super().__init__(feature_channels, config)
        if config.guidance_bottleneck:
            self.predict[-1] = GuidanceBottleneck(self.hidden_channels)

    def _sample_reliability(self, logit: Tensor, shifts: Tensor, neighborhood: SampledNeighborhood) -> Tensor:
        if self._config.guidance_bottleneck:
            neighborhood = self._build_neighborhood(shifts.detach())
        return super()._sample_reliability(logit, shifts, neighborhood)
