import pytest
import torch

from dynafill.tasks.inpainting.models.paper import losses

IMAGE = torch.tensor([[0.5, 0.9], [0.1, 0.0]]).repeat(1, 1, 8, 8)
HOLE = torch.tensor([[True, False], [True, False]]).repeat(1, 1, 8, 8)
REAL_SCORES = torch.tensor([2.0, 0.5])
FAKE_SCORES = torch.tensor([-3.0, 0.2])


def test_coarse_loss_averages_over_the_hole():
    assert losses.compute_coarse_loss(IMAGE, torch.tensor(0.2), HOLE) == pytest.approx((0.6 + 0.2) / 2)


def test_depth_loss_averages_over_the_mask():
    assert losses.compute_depth_loss(100 * IMAGE, torch.tensor(20), HOLE) == pytest.approx((30 + 10) / 2)


def test_depth_loss_is_zero_for_an_empty_mask():
    assert losses.compute_depth_loss(IMAGE, torch.zeros_like(IMAGE), torch.zeros_like(HOLE)) == 0


def test_generator_loss_is_the_negated_mean_score():
    assert losses.compute_generator_loss(FAKE_SCORES) == pytest.approx(1.4)


def test_discriminator_loss_is_the_hinge_loss():
    assert losses.compute_discriminator_loss(REAL_SCORES, FAKE_SCORES) == pytest.approx(0.5 / 2 + 1.2 / 2)


def test_laplacian_loss_is_zero_for_planes_and_saddles():
    y, x = torch.meshgrid(torch.arange(6.0), torch.arange(7.0), indexing="ij")
    assert losses.compute_laplacian_loss(3 * x - y) == 0
    assert losses.compute_laplacian_loss(x * x - y * y) == 0
    assert losses.compute_laplacian_loss(x * x + 2 * y * y) == 6


@pytest.mark.parametrize(
    ("recent_l1", "expected"), [([], 1), ([0.07], 1), ([0.02, 0.05], 0.5), ([0.02], 0.2), ([0.009], 0)]
)
def test_teacher_forcing_probability_falls_with_the_recent_loss(recent_l1, expected):
    probability = losses.compute_teacher_forcing_probability(torch.tensor([torch.nan, *recent_l1]))
    assert probability == pytest.approx(expected, abs=1e-6)
