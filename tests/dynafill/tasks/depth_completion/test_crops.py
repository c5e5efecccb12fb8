import numpy as np
import pytest

from dynafill.augmentation.crop import CropTransform
from dynafill.config.training import CropPlacement
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.crops import CropSampler

NEAR_DEPTH_M = 3.0
DEPTH_M = np.repeat([60.0, NEAR_DEPTH_M], 64)[:, None].repeat(32, axis=1)  # The lower half is near.


def sample_near_fractions(placement):
    """Return the fraction of near pixels in each of 300 crops."""
    sampler = CropSampler(placement, DEPTH_M, DEPTH_M)
    rng = np.random.default_rng(0)
    return np.array(
        [np.mean(sampler.sample_crop((16, 16), rng).crop_image(DEPTH_M) == NEAR_DEPTH_M) for _ in range(300)]
    )


def test_default_crops_have_the_depth_distribution_of_the_frame():
    placement = load_training_config(None, {"model": "early"}).crop_placement
    assert sample_near_fractions(placement).mean() == pytest.approx(0.5, abs=0.07)


def test_far_crops_rarely_hold_near_pixels():
    assert sample_near_fractions(CropPlacement.FAR).mean() < 0.15


def test_edge_crops_hold_both_surfaces_at_varying_positions():
    fractions = sample_near_fractions(CropPlacement.EDGES)
    assert np.mean((fractions > 0) & (fractions < 1)) > 0.9
    assert len(np.unique(fractions)) > 5


def test_fixed_crop_is_at_the_bottom_center():
    crop = CropSampler(CropPlacement.FIXED, DEPTH_M, DEPTH_M).sample_crop((28, 16), np.random.default_rng(0))
    assert crop == CropTransform(28, 16, top=100, left=8)
