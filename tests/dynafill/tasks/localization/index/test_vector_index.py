"""The nearest-neighbor search."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dynafill.tasks.localization.index.vector_index import VectorIndex


@pytest.fixture
def vectors():
    return F.normalize(torch.randn(3000, 64))


def search_first_vectors(vectors, has_unit_vectors):
    vector_index = VectorIndex(64, has_unit_vectors)
    vector_index.add_vectors(vectors.numpy())
    return vector_index.find_nearest(vectors[:50].numpy(), 3)


@pytest.mark.parametrize("has_unit_vectors", [True, False])
def test_search_agrees_with_brute_force(vectors, has_unit_vectors):
    indices, _ = search_first_vectors(vectors, has_unit_vectors)
    expected_indices = torch.cdist(vectors[:50], vectors).argsort()[:, :3].numpy()
    assert (indices == expected_indices).mean() > 0.98


@pytest.mark.parametrize(("has_unit_vectors", "exact_match_score"), [(True, 1), (False, 0)])
def test_scores_descend_from_that_of_an_exact_match(vectors, has_unit_vectors, exact_match_score):
    _, scores = search_first_vectors(vectors, has_unit_vectors)
    assert (np.diff(scores) <= 0).all()
    assert np.allclose(scores[:, 0], exact_match_score, atol=2e-3)
