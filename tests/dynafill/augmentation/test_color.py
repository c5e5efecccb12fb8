import numpy as np
import pytest
import torch
from torchvision.transforms import functional as reference

from dynafill.augmentation.color import COLOR_SAMPLERS, create_jitter_transform
from dynafill.config.training import ColorAugmentation

RGB = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


@pytest.mark.parametrize(
    ("parameters", "apply_reference"),
    [
        ((1.3, 1, 1, 0), lambda image: reference.adjust_brightness(image, 1.3)),
        ((1, 0.8, 1, 0), lambda image: 0.5 + 0.8 * (image - 0.5)),
        ((1, 1, 1.2, 0), lambda image: reference.adjust_saturation(image, 1.2)),
        ((1, 1, 1, 1 / 3), lambda image: reference.adjust_hue(image, 1 / 3)),
    ],
    ids=["brightness", "contrast", "saturation", "hue"],
)
def test_jitter_matches_the_reference(parameters, apply_reference):
    expected = apply_reference(torch.tensor(RGB).permute(2, 0, 1) / 255).permute(1, 2, 0).numpy()
    assert np.abs(create_jitter_transform(*parameters)(RGB) - expected).max() < 1e-3


def test_every_configuration_value_has_a_sampler():
    assert set(COLOR_SAMPLERS) == set(ColorAugmentation)
