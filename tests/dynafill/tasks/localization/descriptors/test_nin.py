"""The descriptor of Network in Network, with random weights."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.descriptors.nin import NetworkInNetwork
from dynafill.tasks.localization.registry import create_descriptor
from tests.support.localization import create_noise_image

CAFFE_MEAN_BGR = (104, 116, 124)


@pytest.fixture
def network():
    return NetworkInNetwork()


@pytest.fixture
def descriptor(network, tmp_path):
    torch.save(network.state_dict(), tmp_path / "nin.pt")
    return create_descriptor(f"nin:{tmp_path}/nin.pt")


def test_nin_uses_the_preprocessing_of_caffe(network, descriptor):
    rgb = create_noise_image(224, 224)
    caffe_input = torch.tensor(rgb[..., ::-1] - CAFFE_MEAN_BGR).float().permute(2, 0, 1)[None]
    expected_vector = torch.nn.Sequential(*network)(caffe_input).detach().flatten()
    vector = descriptor.describe_image(DescriptorInput(rgb)).vector
    assert F.cosine_similarity(torch.from_numpy(vector), expected_vector, dim=0) > 0.999


def test_nin_sets_masked_cells_to_zero(descriptor):
    mask = np.zeros((224, 224), bool)
    mask[:112] = True
    feature_map = descriptor.describe_image(DescriptorInput(create_noise_image(224, 224), mask)).vector.reshape(
        384, 13, 13
    )
    assert not feature_map[:, :6].any()
    assert feature_map[:, 7:].any()
