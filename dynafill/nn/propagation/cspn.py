"""Convolutional spatial propagation over fixed windows: CSPN, CSPN++ and PENet's dilated CSPN++."""

import math
from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor

from dynafill.nn.propagation.base import PropagationHead, compute_measurement_confidence, normalize_by_sum
from dynafill.nn.propagation.neighbors import WindowNeighborhood

CSPN_WINDOW = WindowNeighborhood(3)
WINDOW_SIZES = (3, 5, 7)  # CSPN++ blends these windows,
SNAPSHOT_COUNT = 4  # and this many evenly spaced steps of each.


def diffuse_depth(
    initial_depth: Tensor,
    sparse_depth: Tensor,
    confidence: Tensor,
    window: WindowNeighborhood,
    affinities: Tensor,
    step_count: int,
) -> list[Tensor]:
    """Run CSPN on `initial_depth` [B, 1, H, W], and return the depth after each of `step_count` steps.

    `affinities` [B, N, H, W] weight the neighbors in `window`, and the remaining weight goes to `initial_depth`. Each
    step ends by moving toward `sparse_depth` by `confidence` (both [B, 1, H, W]).
    """
    weights = window.insert_center_weight(normalize_by_sum(affinities + 1))  # Untrained, they are uniform.
    initial_term = (1 - weights.sum(1, keepdim=True)) * initial_depth
    depth = initial_depth
    history = []
    for _ in range(step_count):
        depth = torch.lerp(initial_term + window.compute_weighted_sum(depth, weights), sparse_depth, confidence)
        history.append(depth)
    return history


class CspnHead(PropagationHead):
    """CSPN: a 3 × 3 window, with the measurements restored after each step."""

    default_step_count = 24

    def get_guidance_channels(self) -> list[int]:
        """Return the channel count of the affinities."""
        return [CSPN_WINDOW.neighbor_count]

    def propagate_depth(self, depth: Tensor, sparse_depth: Tensor, guidance: Sequence[Tensor]) -> tuple[Tensor, None]:
        """Diffuse `depth` with the affinities in `guidance`, keeping the measurements of `sparse_depth`."""
        (affinities,) = guidance
        confidence = (sparse_depth > 0).to(depth.dtype)
        history = diffuse_depth(depth, sparse_depth, confidence, CSPN_WINDOW, affinities, self.step_count)
        return history[-1], None


class CspnPlusPlusHead(PropagationHead):
    """CSPN++: each pixel blends three window sizes, and four snapshots of the diffusion in each."""

    default_step_count = 12
    dilations: tuple[int, ...] = (1,)  # The steps are divided into one round per dilation.

    def get_guidance_channels(self) -> list[int]:
        """Return, for each round, the channel counts of confidence, window logits, snapshot logits and affinities."""
        affinity_channels = [WindowNeighborhood(size).neighbor_count for size in WINDOW_SIZES]
        round_channels = [1, len(WINDOW_SIZES), len(WINDOW_SIZES) * SNAPSHOT_COUNT, *affinity_channels]
        return round_channels * len(self.dilations)

    def propagate_depth(self, depth: Tensor, sparse_depth: Tensor, guidance: Sequence[Tensor]) -> tuple[Tensor, None]:
        """Refine `depth` with `sparse_depth` in one round per dilation, each with its own part of `guidance`."""
        maps_per_round = len(guidance) // len(self.dilations)
        for dilation, round_guidance in zip(self.dilations, batched(guidance, maps_per_round)):
            depth = self._run_round(depth, sparse_depth, round_guidance, dilation)
        return depth, None

    def _run_round(self, depth: Tensor, sparse_depth: Tensor, guidance: Sequence[Tensor], dilation: int) -> Tensor:
        confidence_logit, window_logits, snapshot_logits, *window_affinities = guidance
        step_count = max(1, self.step_count // len(self.dilations))
        snapshot_steps = [math.ceil(step_count * (index + 1) / SNAPSHOT_COUNT) - 1 for index in range(SNAPSHOT_COUNT)]

        snapshots = []
        for size, affinities in zip(WINDOW_SIZES, window_affinities):
            confidence = compute_measurement_confidence(sparse_depth, confidence_logit)
            window = WindowNeighborhood(size, dilation)
            history = diffuse_depth(depth, sparse_depth, confidence, window, affinities, step_count)
            snapshots += [history[step] for step in snapshot_steps]

        window_weights = window_logits.softmax(1)[:, :, None]  # [B, 3, 1, H, W]
        snapshot_weights = snapshot_logits.unflatten(1, (-1, SNAPSHOT_COUNT)).softmax(2)  # [B, 3, 4, H, W]
        weights = (window_weights * snapshot_weights).flatten(1, 2)
        return (weights * torch.cat(snapshots, dim=1)).sum(1, keepdim=True)


class DilatedCspnPlusPlusHead(CspnPlusPlusHead):
    """PENet's CSPN++, which takes the first half of its steps at dilation 2."""

    dilations = (2, 1)
