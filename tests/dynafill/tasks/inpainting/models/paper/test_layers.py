import pytest
import torch

from dynafill.tasks.inpainting.models.paper.layers import GatedFusion, SpectralNormDiscriminator


@pytest.mark.parametrize(("logit", "current_weight"), [(50, 1), (-50, 0), (1.0986, 0.75)])
def test_gated_fusion_interpolates_between_the_encoders(logit, current_weight):
    fusion = GatedFusion(4).eval().requires_grad_(False)
    output_layer = fusion.layers[-2]
    output_layer.weight.zero_()
    output_layer.bias.fill_(logit)
    current, previous = torch.randn(2, 1, 32, 5, 5)
    fused, _ = fusion(current, previous)
    assert torch.allclose(fused, current_weight * current + (1 - current_weight) * previous, atol=1e-4)


def test_gated_fusion_has_the_published_kernel_sizes():
    kernel_sizes = [layer.kernel_size[0] for layer in GatedFusion(4).modules() if isinstance(layer, torch.nn.Conv2d)]
    assert kernel_sizes == [3, 3, 3, 3, 3, 1]


def test_discriminator_scores_have_a_stride_of_64():
    scores = SpectralNormDiscriminator(4)(torch.rand(1, 3, 256, 256), torch.zeros(1, 1, 256, 256))
    assert scores.shape == (1, 32, 4, 4)


def test_discriminator_weights_have_unit_spectral_norm():
    discriminator = SpectralNormDiscriminator(4)
    for _ in range(30):  # Each call is one step of the power iteration.
        discriminator(torch.rand(1, 3, 16, 16), torch.zeros(1, 1, 16, 16))
    norms = [torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() for layer in discriminator.layers[::2]]
    assert norms == pytest.approx([1] * 6, abs=0.05)
