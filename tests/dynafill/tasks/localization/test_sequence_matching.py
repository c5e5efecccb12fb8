"""The ranking of candidates by paths through the database."""

import numpy as np
import pytest

from dynafill.tasks.localization.sequence_matching import rank_by_sequence

ROUTES = {
    "forward": np.arange(40),
    "backward and fast": 900 - 7 * np.arange(40),
    "slow": np.arange(40) // 3,
    "with a stop": np.arange(40).clip(15, 25),
    "with a jump": np.r_[0:20, 500:520],
}


@pytest.mark.parametrize("name", ROUTES)
def test_isolated_errors_are_corrected(name):
    route = ROUTES[name]
    match_indices = np.random.default_rng(0).integers(1000, 9000, (len(route), 5))
    match_indices[:, 0] = route
    match_indices[4::9, :2] = match_indices[4::9, 1::-1].copy()
    scores = np.tile([0.8, 0.6, 0.5, 0.4, 0.4], (len(route), 1))
    ranked_indices, ranked_scores = rank_by_sequence(match_indices, scores)
    np.testing.assert_array_equal(ranked_indices[:, 0], route)
    np.testing.assert_array_equal(np.sort(ranked_indices), np.sort(match_indices))
    assert (np.diff(ranked_scores) <= 0).all()


@pytest.mark.parametrize("shape", [(1, 3), (2, 1), (3, 3)])
def test_equal_scores_keep_their_order(shape):
    match_indices = np.indices(shape)[1]
    ranked_indices, _ = rank_by_sequence(match_indices, np.zeros(shape))
    np.testing.assert_array_equal(ranked_indices, match_indices)
