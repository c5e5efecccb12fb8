"""The sampling, clustering, aggregation and whitening steps of VLAD."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dynafill.common.errors import DynaFillError
from dynafill.tasks.localization.descriptors import vlad
from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.descriptors.vlad import FeatureReservoir, compute_vlad, fit_vocabulary, fit_whitening

CLUSTER_CENTERS = 0.5 * torch.eye(4)[:3]


@pytest.fixture
def clustered_features():
    return CLUSTER_CENTERS.repeat(200, 1) + 0.02 * torch.randn(600, 4)


@pytest.fixture
def vocabulary(clustered_features):
    return fit_vocabulary((127 * clustered_features).round().char().numpy(), word_count=3)


def test_reservoir_keeps_a_uniform_sample_of_its_capacity():
    reservoir = FeatureReservoir(2000)
    for chunk in torch.linspace(0, 1, 100_000)[:, None].split(777):
        reservoir.add_features(chunk)
    counts, _ = np.histogram(reservoir.samples, bins=4, range=(0, 127))
    assert counts.sum() == 2000
    assert abs(counts - 500).max() < 70


def test_vocabulary_has_a_word_at_each_cluster_center(vocabulary):
    assert torch.cdist(vocabulary, CLUSTER_CENTERS).amin(0).max() < 0.01


def test_vlad_is_the_normalized_sum_of_residuals(clustered_features, vocabulary):
    features = clustered_features[:50]
    nearest_words = torch.cdist(features, vocabulary).argmin(1)
    residual_sums = torch.stack([(features[nearest_words == word] - vocabulary[word]).sum(0) for word in range(3)])
    expected_vector = F.normalize(residual_sums).flatten() / 3**0.5
    torch.testing.assert_close(compute_vlad(features.split(7), vocabulary), expected_vector, atol=1e-4, rtol=0)


def test_whitening_gives_unit_covariance_on_the_rank_of_the_data():
    rank = 5
    vectors = torch.randn(40, rank) @ torch.randn(rank, 300)
    mean, axes = fit_whitening(vectors, dimension_count=8, regularization=0)
    whitened_vectors = (vectors - mean) @ axes.T
    torch.testing.assert_close(whitened_vectors.T @ whitened_vectors, torch.eye(rank), atol=1e-3, rtol=0)


@pytest.mark.parametrize("max_sampled_image_count", [4, None])
def test_each_database_image_is_extracted_once(monkeypatch, tmp_path, max_sampled_image_count):
    image_count = 11
    all_features = F.normalize(torch.randn(image_count, 40, 8), dim=-1).half().float()
    images = [DescriptorInput(np.full((2, 2, 3), index, np.uint8)) for index in range(image_count)]
    extracted_indices = []

    def extract_features(image):
        index = int(image.rgb.max())
        extracted_indices.append(index)
        return all_features[index].split([25, 0, 15])

    monkeypatch.setattr(vlad, "MAX_PCA_IMAGE_COUNT", 5)  # These are not the vocabulary's images.
    config = vlad.VladConfig(4, 1000, max_sampled_image_count, 3, 0)
    descriptor = vlad.VladDescriptor(SimpleNamespace(extract_features=extract_features), config)
    descriptions = list(descriptor.describe_database(image_count, images.__getitem__, tmp_path))
    assert sorted(extracted_indices) == list(range(image_count))
    for image, description in zip(images, descriptions, strict=True):
        np.testing.assert_array_equal(description.vector, descriptor.describe_image(image).vector)


def test_features_that_exceed_the_free_space_are_rejected_after_one_image(monkeypatch, tmp_path):
    extracted_images = []

    def extract_features(image):
        extracted_images.append(image)
        return [torch.ones(40, 8)]  # 640 bytes

    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=5000))
    config = vlad.VladConfig(4, 1000, None, 3, 0)
    descriptor = vlad.VladDescriptor(SimpleNamespace(extract_features=extract_features), config)
    with pytest.raises(DynaFillError, match="put --index on another volume"):
        next(descriptor.describe_database(10, lambda _: DescriptorInput(np.zeros((2, 2, 3), np.uint8)), tmp_path))
    assert len(extracted_images) == 1
