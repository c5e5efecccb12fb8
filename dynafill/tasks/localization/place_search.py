"""Finds the database frames that show the place of an image: by its vector, and then by its local features."""

import logging
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dynafill.tasks.localization.descriptors.base import ImageDescription, ImageDescriptor
from dynafill.tasks.localization.descriptors.local_features import compute_match_scores, decode_local_features
from dynafill.tasks.localization.index.frame_cache import FrameCache
from dynafill.tasks.localization.index.vector_index import load_or_build_vector_index
from dynafill.tasks.localization.registry import has_local_features

logger = logging.getLogger(__name__)

RERANKED_MATCH_COUNT = 20
CACHED_FRAME_COUNT = 64  # Consecutive queries have most of their candidates in common.


class PlaceSearch:
    """Searches `database` with `descriptor`, whose name is `descriptor_name`, after indexing it if necessary.

    Attributes:
        descriptor: The descriptor, which has the parameters of `database`.
        is_reranked: Whether `rerank` is set and the index has local features.
    """

    def __init__(self, database: FrameCache, descriptor_name: str, descriptor: ImageDescriptor, rerank: bool) -> None:
        self.descriptor = descriptor
        self._vector_index, feature_reader = load_or_build_vector_index(database, descriptor_name, descriptor)
        self._get_patches = lru_cache(CACHED_FRAME_COUNT)(feature_reader.read_patches)
        self.is_reranked = rerank and feature_reader.has_features
        if rerank and has_local_features(descriptor_name) and not self.is_reranked:
            logger.info(
                "%s has no local features, so matches are not re-ranked. Delete that file to have it rebuilt.",
                feature_reader.path,
            )

    def find_matches(self, descriptions: Sequence[ImageDescription], max_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and the scores [Q, k] of the k ≤ `max_count` best matches of `descriptions`."""
        vectors = np.stack([description.vector for description in descriptions])
        indices, scores = self._vector_index.find_nearest(vectors, max(max_count, RERANKED_MATCH_COUNT))
        for query_index, (_, local_features) in enumerate(descriptions):
            if self.is_reranked and local_features is not None:
                scores[query_index] = self._rescore_matches(local_features, indices[query_index], scores[query_index])
        order = np.argsort(-scores, axis=1, kind="stable")[:, :max_count]
        return np.take_along_axis(indices, order, 1), np.take_along_axis(scores, order, 1)

    def _rescore_matches(self, local_features: np.ndarray, indices: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Return the scores [k] of the matches `indices`. Those that are not re-ranked get their `cosines` minus 1."""
        candidates = [self._get_patches(index) for index in indices[:RERANKED_MATCH_COUNT].tolist()]
        scores = cosines - 1
        scores[:RERANKED_MATCH_COUNT] = compute_match_scores(decode_local_features(local_features), candidates)
        return scores
