"""Compares non-local propagation with a per-pixel implementation of NL-3A's Eq. 1."""

import math
from itertools import product

import pytest
import torch

from dynafill.config.training import AffinityNormalization, NeighborLayout
from dynafill.nn.propagation.neighbors import (
    RING_OFFSETS,
    DeformableNeighborhood,
    SampledNeighborhood,
    build_neighbor_offsets,
)
from dynafill.nn.propagation.non_local import propagate_non_locally
from dynafill.nn.propagation.types import DepthEstimate
from tests.support.propagation import (
    FEATURE_CHANNELS,
    HEIGHT,
    WIDTH,
    assert_close_with_gradients,
    build_random_head,
    create_random_maps,
    create_sparse_depth,
)

STEP_COUNT = 3
PIXELS = list(product(range(HEIGHT), range(WIDTH)))


def interpolate_bilinearly(values_by_pixel, x, y):
    x = x.clamp(0, WIDTH - 1)
    y = y.clamp(0, HEIGHT - 1)
    left = min(math.floor(x.item()), WIDTH - 2)
    top = min(math.floor(y.item()), HEIGHT - 2)
    upper = torch.lerp(values_by_pixel[top, left], values_by_pixel[top, left + 1], x - left)
    lower = torch.lerp(values_by_pixel[top + 1, left], values_by_pixel[top + 1, left + 1], x - left)
    return torch.lerp(upper, lower, y - top)


def propagate_one_image(depth, sparse_depth, shifts, weights):
    current = {pixel: depth[0][pixel] for pixel in PIXELS}
    for _ in range(STEP_COUNT):
        previous = current | {pixel: sparse_depth[0][pixel] for pixel in PIXELS if sparse_depth[0][pixel] > 0}
        for y, x in PIXELS:
            current[y, x] = (1 - weights[:, y, x].sum()) * previous[y, x]
            for index, (right, down) in enumerate(RING_OFFSETS):
                neighbor_x = x + right + shifts[2 * index, y, x]
                neighbor_y = y + down + shifts[2 * index + 1, y, x]
                neighbor_depth = interpolate_bilinearly(previous, neighbor_x, neighbor_y)
                current[y, x] = current[y, x] + weights[index, y, x] * neighbor_depth
    return torch.stack(list(current.values())).view_as(depth)


def propagate_per_pixel(depth, shifts, affinities):
    images = zip(depth, create_sparse_depth(), shifts, affinities / 8)
    return torch.stack([propagate_one_image(*image) for image in images])


def propagate_with_neighborhood(neighborhood_class, depth, shifts, affinities):
    neighborhood = neighborhood_class(build_neighbor_offsets(RING_OFFSETS, shifts))
    return propagate_non_locally(depth, create_sparse_depth(), neighborhood, affinities / 8, STEP_COUNT)


def run_nl3a(**overrides):
    estimate = DepthEstimate(*create_random_maps(1, FEATURE_CHANNELS))
    return build_random_head("nl3a", **overrides)(estimate, create_sparse_depth()).depth


@pytest.mark.parametrize("neighborhood_class", [SampledNeighborhood, DeformableNeighborhood])
def test_propagation_equals_the_equation_in_values_and_gradients(neighborhood_class):
    inputs = create_random_maps(1, 16, 8)
    actual = propagate_with_neighborhood(neighborhood_class, *inputs)
    assert_close_with_gradients(actual, propagate_per_pixel(*inputs), inputs)


@torch.no_grad()
def test_propagation_in_bands_equals_the_equation(monkeypatch):
    monkeypatch.setattr("dynafill.nn.propagation.neighbors.BAND_PIXEL_COUNT", 3 * WIDTH)
    inputs = create_random_maps(1, 16, 8)
    torch.testing.assert_close(propagate_with_neighborhood(SampledNeighborhood, *inputs), propagate_per_pixel(*inputs))


def test_nl3a_ablations_give_distinct_results():
    ablations = [
        {},
        {"neighbors": NeighborLayout.RING},
        {"neighbors": NeighborLayout.WIDE},
        {"normalization": AffinityNormalization.SUM},
        {"reliability": False},
    ]
    depth_sums = {round(run_nl3a(**ablation).sum().item(), 6) for ablation in ablations}
    assert len(depth_sums) == len(ablations)


@pytest.mark.parametrize("guidance_bottleneck", [True, False])
def test_nlspn_reliability_trains_the_shifts_only_without_the_bottleneck(guidance_bottleneck):
    head = build_random_head("nlspn", guidance_bottleneck=guidance_bottleneck)
    logit, shifts = create_random_maps(1, 16)
    reliability = head._sample_reliability(logit, shifts, head._build_neighborhood(shifts))
    (gradient,) = torch.autograd.grad(reliability.sum(), shifts, materialize_grads=True)
    assert gradient.any() != guidance_bottleneck


def test_nl3a_acceleration_keeps_the_result():
    torch.testing.assert_close(run_nl3a(accelerated=False), run_nl3a())


def test_nl3a_factor_is_a_parameter_only_if_learned():
    assert "factor" in build_random_head("nl3a").state_dict()
    assert "factor" not in build_random_head("nl3a", normalization=AffinityNormalization.FIXED).state_dict()


@pytest.mark.parametrize("restore_measurements", [True, False])
def test_measurements_affect_the_propagation_only_if_they_are_restored(restore_measurements):
    head = build_random_head("nlspn", restore_measurements=restore_measurements)
    estimate = DepthEstimate(*create_random_maps(1, FEATURE_CHANNELS))
    depths = [head(estimate, scale * create_sparse_depth()).depth for scale in (1, 2)]
    assert torch.equal(*depths) != restore_measurements
