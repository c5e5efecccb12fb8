"""Descriptors from the layers of timm's models."""

import pytest
import torch
from torch.nn import functional as F

from dynafill.common.errors import DynaFillError
from dynafill.nn.pretrained import ImageNetNormalization
from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.registry import create_descriptor
from tests.support.localization import create_noise_image


@pytest.mark.slow
def test_timm_descriptor_equals_the_output_of_its_layer(vgg_layers):
    rgb = create_noise_image(224, 224)
    normalized_image = ImageNetNormalization()(torch.tensor(rgb).permute(2, 0, 1) / 255)
    expected_vector = vgg_layers[:5](normalized_image).flatten()
    vector = create_descriptor("timm:vgg16:features.4").describe_image(DescriptorInput(rgb)).vector
    assert F.cosine_similarity(torch.from_numpy(vector), expected_vector, dim=0) > 0.999


def test_unknown_timm_model_is_rejected():
    with pytest.raises(DynaFillError, match="no pretrained model 'vgg17'"):
        create_descriptor("timm:vgg17:features.4")
