import pytest
import torch

from dynafill.tasks.inpainting.losses import (
    VGG_BLOCK_ENDS,
    VggFeatureExtractor,
    compute_perceptual_loss,
    compute_style_loss,
)

FEATURES = torch.tensor([[[[1.0, 2]], [[3, 4]]]])  # The Gram matrix is [[5, 11], [11, 25]] / 4.


def test_perceptual_loss_sums_the_mean_errors_of_the_layers():
    assert compute_perceptual_loss([FEATURES, FEATURES], [0 * FEATURES, FEATURES + 1]) == pytest.approx(2.5 + 1)


def test_style_loss_compares_normalized_gram_matrices():
    assert compute_style_loss([FEATURES], [0 * FEATURES]) == pytest.approx(13 / 4)


def test_style_loss_ignores_the_order_of_pixels():
    assert compute_style_loss([FEATURES], [FEATURES.flip(-1)]) == 0


@pytest.mark.slow
def test_vgg_features_are_relu2_2_relu3_3_and_relu4_3(vgg_layers, random_rgb):
    features = VggFeatureExtractor()(random_rgb[None, :, :48])
    assert [tuple(layer.shape[1:]) for layer in features] == [(128, 24, 32), (256, 12, 16), (512, 6, 8)]
    assert all(layer.min() == 0 for layer in features)
    assert all(isinstance(vgg_layers[end], torch.nn.MaxPool2d) for end in VGG_BLOCK_ENDS)
