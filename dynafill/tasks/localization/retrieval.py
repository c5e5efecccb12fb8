"""Finds the nearest database frames of all queries, with each descriptor and each removal."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynafill.common.progress import create_progress_bar
from dynafill.tasks.localization.index.database import open_frame_caches, update_frame_caches
from dynafill.tasks.localization.index.frame_cache import FrameCache, create_query_caches
from dynafill.tasks.localization.place_search import PlaceSearch
from dynafill.tasks.localization.registry import create_descriptor
from dynafill.tasks.localization.removal_names import BuiltinRemoval
from dynafill.tasks.localization.request import LocalizationRequest
from dynafill.tasks.localization.sequence_matching import rank_by_sequence

QUERY_BATCH_SIZE = 64


class RetrievalResult(NamedTuple):
    """The matches of all queries with one descriptor and one removal."""

    descriptor_name: str
    removal: str
    database: FrameCache
    queries: FrameCache
    match_indices: np.ndarray  # [Q, k] into `database`, best first
    scores: np.ndarray  # [Q, k]; higher is nearer
    is_reranked: bool

    @property
    def method_name(self) -> str:
        """The key of this method in metrics.json."""
        return _format_method_name(self.descriptor_name, self.removal)


@contextmanager
def retrieve_matches(
    request: LocalizationRequest, match_count: int, scratch_directory: Path
) -> Iterator[list[RetrievalResult]]:
    """Yield `match_count` matches for each query and each method of `request`, with its primary method first.

    The processed queries are stored on the volume of `scratch_directory` until the block ends.
    """
    removals = request.methods.removals
    request.queries.validate_removals(removals)
    # Missing weights are reported before any frame is processed.
    descriptors = {name: create_descriptor(name) for name in request.methods.descriptors}

    if request.uses_static_database:
        query_removals_by_database_removal = {BuiltinRemoval.STATIC.value: removals}
    else:
        query_removals_by_database_removal = {removal: [removal] for removal in removals}
    databases = _open_databases(request, list(query_removals_by_database_removal))

    with create_query_caches(request.queries, removals, scratch_directory, request.lookahead) as query_caches:
        results = []
        for descriptor_name, descriptor in descriptors.items():
            for database_removal, database in databases.items():
                search = PlaceSearch(database, descriptor_name, descriptor, request.rerank)
                for removal in query_removals_by_database_removal[database_removal]:
                    queries = query_caches[removal]
                    matches = _search_queries(
                        queries, search, match_count, _format_method_name(descriptor_name, removal)
                    )
                    if request.is_traversal:
                        matches = rank_by_sequence(*matches)
                    results.append(
                        RetrievalResult(descriptor_name, removal, database, queries, *matches, search.is_reranked)
                    )
                del search  # The generator would keep its vectors in memory until the block ends.
        yield results


def _format_method_name(descriptor_name: str, removal: str) -> str:
    return f"{descriptor_name}, {removal}"


def _open_databases(request: LocalizationRequest, removals: list[str]) -> dict[str, FrameCache]:
    if request.database is None:
        return open_frame_caches(removals, request.index_directory)
    return update_frame_caches(request.database, removals, request.index_directory)


def _search_queries(
    queries: FrameCache, search: PlaceSearch, match_count: int, description: str
) -> tuple[np.ndarray, np.ndarray]:
    query_indices = create_progress_bar(range(len(queries)), description, leave=False)
    images = (queries.read_descriptor_input(index) for index in query_indices)
    index_batches = []
    score_batches = []
    for descriptions in batched(map(search.descriptor.describe_image, images), QUERY_BATCH_SIZE):
        match_indices, scores = search.find_matches(descriptions, match_count)
        index_batches.append(match_indices)
        score_batches.append(scores)
    return np.concatenate(index_batches), np.concatenate(score_batches)
