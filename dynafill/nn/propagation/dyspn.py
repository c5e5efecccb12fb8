"""Dynamic spatial propagation (DySPN)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dynafill.nn.propagation.base import AFFINITY_EPSILON, PropagationHead, compute_measurement_confidence
from dynafill.nn.propagation.neighbors import RING_OFFSETS, SampledNeighborhood, build_neighbor_offsets

RING_RADII = (1, 2, 3)  # pixels; the innermost ring is fixed
RING_COUNT = len(RING_RADII)
RING_SIZE = len(RING_OFFSETS)
BASE_OFFSETS = [(x * radius, y * radius) for radius in RING_RADII for x, y in RING_OFFSETS]
ATTENTION_CHANNELS = RING_COUNT + 1  # one per ring, and one for the pixel itself
INITIAL_AFFINITY = 0.1


class DyspnHead(PropagationHead):
    """DySPN: one fixed and two learned rings. Each step has its own attention to them and to the pixel itself."""

    default_step_count = 6

    def get_guidance_channels(self) -> list[int]:
        """Return the channel counts of the shifts, the affinities, the attention logits and the confidence logit."""
        learned_neighbor_count = len(BASE_OFFSETS) - RING_SIZE
        return [2 * learned_neighbor_count, len(BASE_OFFSETS), ATTENTION_CHANNELS * self.step_count, 1]

    def propagate_depth(self, depth: Tensor, sparse_depth: Tensor, guidance: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Propagate `depth` with the rings and attention in `guidance`, moving toward `sparse_depth` at each step."""
        learned_shifts, affinities, attention_logits, confidence_logit = guidance
        fixed_shifts = torch.zeros_like(learned_shifts[:, : 2 * RING_SIZE])
        shifts = torch.cat([fixed_shifts, learned_shifts], dim=1)
        neighborhood = SampledNeighborhood(build_neighbor_offsets(BASE_OFFSETS, shifts))
        affinities = (affinities + INITIAL_AFFINITY).unflatten(1, (RING_COUNT, RING_SIZE))  # [B, 3, 8, H, W]
        confidence = compute_measurement_confidence(sparse_depth, confidence_logit)
        signed_ring_sums = affinities.sum(2)  # [B, 3, H, W]
        absolute_ring_sums = affinities.abs().sum(2)

        initial_depth = depth
        for attention in attention_logits.sigmoid().split(ATTENTION_CHANNELS, dim=1):
            ring_attention, center_attention = attention.split([RING_COUNT, 1], dim=1)
            absolute_sum = (ring_attention * absolute_ring_sums).sum(1, keepdim=True) + center_attention
            signed_sum = (ring_attention * signed_ring_sums).sum(1, keepdim=True) + center_attention
            weights = (ring_attention[:, :, None] * affinities).flatten(1, 2)  # [B, 24, H, W]
            weighted_sum = neighborhood.compute_weighted_sum(depth, weights) + center_attention * depth
            # The weight that remains after normalization goes to the initial depth.
            update = (weighted_sum - signed_sum * initial_depth) / (absolute_sum + AFFINITY_EPSILON)
            depth = torch.lerp(initial_depth + update, sparse_depth, confidence)
        return depth, neighborhood.positions
