"""The compression of patches, and the score that re-ranks matches."""

import pytest
import torch
from torch.nn import functional as F

from dynafill.tasks.localization.descriptors.local_features import (
    compute_match_scores,
    decode_local_features,
    encode_local_features,
    fit_projection,
)

POSITIONS = torch.ones(8, 12).nonzero()


def compute_match_score(query, candidate):
    return compute_match_scores(query, [candidate])[0]


@pytest.fixture
def features():
    return F.normalize(torch.randn(len(POSITIONS), 384))


@pytest.fixture
def encode_features(features):
    projection = fit_projection(F.normalize(torch.randn(2000, 384)))

    def encode_selection(positions, selection=slice(None)):
        return decode_local_features(encode_local_features(positions[selection], features[selection], *projection))

    return encode_selection


def test_score_ignores_a_translation(encode_features):
    translated = encode_features(POSITIONS + torch.tensor([2, 52]))
    assert compute_match_score(encode_features(POSITIONS), translated) == pytest.approx(1, abs=0.01)


def test_score_falls_with_the_distortion_of_the_layout(encode_features):
    layouts = [POSITIONS * torch.tensor([1, 2]), POSITIONS * 2, POSITIONS[torch.randperm(len(POSITIONS))]]
    stretched, enlarged, shuffled = [
        compute_match_score(encode_features(POSITIONS), encode_features(layout)) for layout in layouts
    ]
    assert 0.5 > stretched > enlarged
    assert shuffled < 0.2


def test_patches_that_many_candidates_share_count_less_than_distinctive_ones(encode_features):
    same_weather = encode_features(POSITIONS, slice(60))
    same_place = encode_features(POSITIONS, slice(60, None))
    query = encode_features(POSITIONS)
    assert compute_match_score(query, same_weather) > compute_match_score(query, same_place)
    assert compute_match_scores(query, [*[same_weather] * 19, same_place]).argmax() == 19


def test_fully_masked_image_scores_zero(encode_features):
    empty = encode_features(POSITIONS, slice(0))
    assert compute_match_score(empty, encode_features(POSITIONS)) == 0
    assert compute_match_score(encode_features(POSITIONS), empty) == 0


def test_projection_of_identical_samples_is_finite(features):
    _, axes = fit_projection(features[:1].repeat(64, 1))
    assert axes.isfinite().all()
