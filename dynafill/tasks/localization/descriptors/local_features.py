"""The compressed patches of an image, and the score by which they re-rank the matches of a global descriptor.

Encoded, they are int8 [n, 258]: a patch's row and column, and then its whitened unit vector times `VECTOR_SCALE`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

POSITION_LENGTH = 2
VECTOR_LENGTH = 256
LOCAL_FEATURE_LENGTH = POSITION_LENGTH + VECTOR_LENGTH
VECTOR_SCALE = 127
MIN_VARIANCE = 1e-4  # of an axis; a database of few or blank images has axes without any

# A patch's weight is the inverse of this quantile of its similarities among the candidates. The quantile excludes the
# few best, which may all show the query's place.
COMMON_QUANTILE = 0.85
MIN_COMMON_SIMILARITY = 0.05  # is added to it, which bounds the weight of a patch that no candidate matches

# A vote is a Gaussian with a peak of 1. A sideways shift of the camera causes horizontal parallax, so it is wider in x.
ROW_SIGMA_PATCHES = 1
COLUMN_SIGMA_PATCHES = 2
_KERNEL_OFFSETS = np.arange(-3 * COLUMN_SIGMA_PATCHES, 3 * COLUMN_SIGMA_PATCHES + 1)
_ROW_KERNEL = np.exp(-0.5 * (_KERNEL_OFFSETS / ROW_SIGMA_PATCHES) ** 2)
_COLUMN_KERNEL = np.exp(-0.5 * (_KERNEL_OFFSETS / COLUMN_SIGMA_PATCHES) ** 2)


class Patches(NamedTuple):
    """Decoded local features."""

    positions: np.ndarray  # [n, 2]: row and column
    vectors: Tensor  # [n, 256] float32, of the length `VECTOR_SCALE`


class _PatchMatches(NamedTuple):
    """The most similar patch of one candidate, for each of the n patches of a query."""

    displacements: np.ndarray  # [n, 2]
    similarities: np.ndarray  # [n]: the squared cosines


def fit_projection(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean [C] and the whitened principal axes [C, 256] of the unit vectors `samples` [n, C]."""
    variances, axes = torch.linalg.eigh(samples.T.cov())  # ascending
    deviations = variances[-VECTOR_LENGTH:].clamp(min=MIN_VARIANCE).sqrt()
    return samples.mean(0), axes[:, -VECTOR_LENGTH:] / deviations


def encode_local_features(positions: Tensor, features: Tensor, mean: Tensor, axes: Tensor) -> np.ndarray:
    """Return the local features of `features` [n, C] at `positions` [n, 2], for a result of `fit_projection`."""
    vectors = F.normalize((features - mean) @ axes) * VECTOR_SCALE
    return torch.cat([positions.char(), vectors.round().char()], dim=1).numpy()


def decode_local_features(local_features: np.ndarray) -> Patches:
    """Return the patches in `local_features`, a result of `encode_local_features`."""
    positions, vectors = np.split(local_features, [POSITION_LENGTH], axis=1)
    return Patches(positions.astype(int), torch.from_numpy(vectors.astype(np.float32)))


def compute_match_scores(query: Patches, candidates: Sequence[Patches]) -> np.ndarray:
    """Return how well one translation maps `query` onto each of `candidates`, as [k] from 0 to about 1.

    Each patch of `query` votes for the displacement to its most similar patch, with the square of their cosine. A patch
    that several candidates match, such as the sky, has less weight. Otherwise, equal weather outweighs an equal place.
    """
    if len(query.positions) == 0:
        return np.zeros(len(candidates))
    matches = [_match_patches(query, candidate) for candidate in candidates]
    common_similarities = np.quantile([match.similarities for match in matches], COMMON_QUANTILE, axis=0)  # [n]
    weights = 1 / (common_similarities + MIN_COMMON_SIMILARITY)
    supports = [_compute_max_support(match.displacements, weights * match.similarities) for match in matches]
    return np.array(supports) / weights.sum()


def _match_patches(query: Patches, candidate: Patches) -> _PatchMatches:
    patch_count = len(query.positions)
    if len(candidate.positions) == 0:
        return _PatchMatches(np.zeros_like(query.positions), np.zeros(patch_count, np.float32))
    dot_products = (query.vectors @ candidate.vectors.T).numpy()  # [query, candidate]
    nearest_indices = dot_products.argmax(1)
    cosines = dot_products[np.arange(patch_count), nearest_indices] / VECTOR_SCALE**2
    return _PatchMatches(candidate.positions[nearest_indices] - query.positions, cosines.clip(0) ** 2)


def _compute_max_support(displacements: np.ndarray, vote_weights: np.ndarray) -> float:
    """Return the peak of the blurred histogram of `displacements` [n, 2] with `vote_weights` [n]."""
    cells = displacements - displacements.min(0)
    votes = np.zeros(cells.max(0) + 1, np.float32)
    np.add.at(votes, tuple(cells.T), vote_weights.astype(np.float32))
    return float(cv2.sepFilter2D(votes, -1, _COLUMN_KERNEL, _ROW_KERNEL, borderType=cv2.BORDER_CONSTANT).max())
