"""Times non-local propagation in tensor form beside the same sums through `torchvision.ops.deform_conv2d`.

The two alternate. Both take 18 steps over 8 learned neighbors, and their times include preparing the neighbors.
"""

from typing import NamedTuple

import click
import numpy as np
import torch
from torch import Tensor

from common import time_call
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.nn.propagation.neighbors import (
    RING_OFFSETS,
    DeformableNeighborhood,
    SampledNeighborhood,
    build_neighbor_offsets,
)
from dynafill.nn.propagation.non_local import propagate_non_locally
from dynafill.nn.tensors import get_default_device

IMAGE_SIZES = {"NYUv2": (228, 304), "KITTI": (352, 1216)}  # height, width
STEP_COUNT = 18
NEIGHBOR_COUNT = len(RING_OFFSETS)
MAX_SHIFT_PX = 4
MEASURED_FRACTION = 0.05  # of the pixels
MEASURED_DEPTH = 1.5  # the middle of the initial depth's range


class PropagationInput(NamedTuple):
    """The inputs of propagation. All but `sparse_depth` stand for the outputs of a network."""

    depth: Tensor  # [1, 1, H, W]
    shifts: Tensor  # [1, 2 × neighbors, H, W]
    weights: Tensor  # [1, neighbors, H, W]
    sparse_depth: Tensor  # [1, 1, H, W]


def create_random_input(size: tuple[int, int], requires_grad: bool) -> PropagationInput:
    """Return random inputs of `size` (height, width). `requires_grad` applies to all but the sparse depth."""

    def sample_uniform(channel_count: int) -> Tensor:
        return torch.rand(1, channel_count, *size, device=get_default_device())

    depth = 1 + sample_uniform(1)
    shifts = MAX_SHIFT_PX * (2 * sample_uniform(2 * NEIGHBOR_COUNT) - 1)
    weights = sample_uniform(NEIGHBOR_COUNT) / NEIGHBOR_COUNT
    sparse_depth = torch.where(sample_uniform(1) < MEASURED_FRACTION, MEASURED_DEPTH, 0.0)
    for tensor in (depth, shifts, weights):
        tensor.requires_grad_(requires_grad)
    return PropagationInput(depth, shifts, weights, sparse_depth)


def run_propagation(neighborhood_class: type[SampledNeighborhood], inputs: PropagationInput) -> Tensor:
    """Propagate `inputs` through `neighborhood_class`, with gradients if they require them. Return the depth."""
    neighborhood = neighborhood_class(build_neighbor_offsets(RING_OFFSETS, inputs.shifts))
    depth = propagate_non_locally(inputs.depth, inputs.sparse_depth, neighborhood, inputs.weights, STEP_COUNT)
    if depth.requires_grad:
        torch.autograd.grad(depth.sum(), (inputs.depth, inputs.shifts, inputs.weights))
    return depth.detach().cpu()  # The copy waits for a GPU to finish.


def compare_implementations(inputs: PropagationInput, round_count: int) -> str:
    """Describe the median times of both implementations on `inputs` over `round_count` rounds, and their difference."""
    sampled_durations_ms = []
    deformable_durations_ms = []
    differences = []
    for _ in range(round_count):
        sampled_depth, duration_ms = time_call(run_propagation, SampledNeighborhood, inputs)
        sampled_durations_ms.append(duration_ms)
        deformable_depth, duration_ms = time_call(run_propagation, DeformableNeighborhood, inputs)
        deformable_durations_ms.append(duration_ms)
        differences.append(float((sampled_depth - deformable_depth).abs().max()))

    sampled_ms = np.median(sampled_durations_ms)
    deformable_ms = np.median(deformable_durations_ms)
    return (
        f"{sampled_ms:.0f} ms against {deformable_ms:.0f} ms, {deformable_ms / sampled_ms:.1f} times; "
        f"equal to {max(differences):.0e}"
    )


@click.command(help=__doc__)
@click.option("--rounds", "round_count", type=click.IntRange(1), default=5, help="Their median is printed.")
@click.option("--only", "name_filter", default="", help="Run the image sizes with this text in their name.")
def main(round_count: int, name_filter: str) -> None:
    """Print one line for each image size, without and with gradients."""
    raise_mmap_threshold()  # as training and the predictors do
    for name, size in IMAGE_SIZES.items():
        if name_filter not in name:
            continue
        for mode, requires_grad in {"forward": False, "with gradients": True}.items():
            inputs = create_random_input(size, requires_grad)
            click.echo(f"{name}, {mode}: {compare_implementations(inputs, round_count)}")


if __name__ == "__main__":
    main()
