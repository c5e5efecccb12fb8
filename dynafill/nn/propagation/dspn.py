"""Deformable spatial propagation (DSPN)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dynafill.nn.propagation.base import PropagationHead, compute_measurement_confidence
from dynafill.nn.propagation.neighbors import RING_OFFSETS, SampledNeighborhood, build_neighbor_offsets

BASE_OFFSETS = [(0, 0), *RING_OFFSETS]


class DspnHead(PropagationHead):
    """DSPN: nine learned neighbors, weighted by a softmax."""

    default_step_count = 12

    def get_guidance_channels(self) -> list[int]:
        """Return the channel counts of the shifts, the affinity logits and the confidence logit."""
        return [2 * len(BASE_OFFSETS), len(BASE_OFFSETS), 1]

    def propagate_depth(self, depth: Tensor, sparse_depth: Tensor, guidance: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Average `depth` over the neighbors that `guidance` selects, moving toward `sparse_depth` after each step."""
        shifts, affinity_logits, confidence_logit = guidance
        neighborhood = SampledNeighborhood(build_neighbor_offsets(BASE_OFFSETS, shifts))
        weights = affinity_logits.softmax(1)
        confidence = compute_measurement_confidence(sparse_depth, confidence_logit)
        for _ in range(self.step_count):
            depth = torch.lerp(neighborhood.compute_weighted_sum(depth, weights), sparse_depth, confidence)
        return depth, neighborhood.positions
