"""Opens the frame caches of a database: with the database, which updates them, or from the index alone."""

import logging
from collections.abc import Sequence
from pathlib import Path

from dynafill.common.errors import DynaFillError
from dynafill.tasks.localization.frame_source import FrameSource
from dynafill.tasks.localization.index.frame_cache import FrameCache, build_cache_metadata, write_frame_caches
from dynafill.tasks.localization.index.storage import (
    IndexMetadata,
    StaleIndexError,
    get_frame_cache_path,
    lock_index,
    read_frame_cache_metadata,
)
from dynafill.tasks.localization.object_removal import find_stored_removal
from dynafill.tasks.localization.removal_names import BuiltinRemoval

logger = logging.getLogger(__name__)


def update_frame_caches(database: FrameSource, removals: Sequence[str], index_directory: Path) -> dict[str, FrameCache]:
    """Return the cache of `database` for each of `removals`, after writing the missing and stale ones.

    An `index_directory` that belongs to another database is rejected and left unchanged.
    """
    database.validate_removals(removals)
    current_metadata = {removal: build_cache_metadata(database, removal) for removal in removals}
    if _find_outdated_removals(database, current_metadata, index_directory):
        with lock_index(index_directory, "frames"):
            # Another process may have written the index since the first check.
            outdated_removals = _find_outdated_removals(database, current_metadata, index_directory)
            if any(get_frame_cache_path(index_directory, removal).exists() for removal in outdated_removals):
                logger.info(
                    "The index in %s is stale, because the database, its options or a model changed. Rebuilding it.",
                    index_directory,
                )
            if outdated_removals:
                write_frame_caches(database, outdated_removals, index_directory)
    return {removal: FrameCache(get_frame_cache_path(index_directory, removal)) for removal in removals}


def _find_outdated_removals(
    database: FrameSource, current_metadata: dict[str, IndexMetadata], index_directory: Path
) -> list[str]:
    """Return the keys of `current_metadata` whose cache is missing or stale, or reject another database's index."""
    stored_metadata = {metadata.removal: metadata for metadata in read_frame_cache_metadata(index_directory)}
    current = next(iter(current_metadata.values()))
    for stored in stored_metadata.values():
        # A database that was only moved, or only modified, is still the same database.
        if stored.source_path != current.source_path and stored.source_fingerprint != current.source_fingerprint:
            raise DynaFillError(
                f"{index_directory} is the index of {stored.source_path}, not of {database.path}: "
                "choose another --index"
            )
    return [
        removal
        for removal, metadata in current_metadata.items()
        if removal not in stored_metadata or not stored_metadata[removal].has_same_frames(metadata)
    ]


def open_frame_caches(removals: Sequence[str], index_directory: Path) -> dict[str, FrameCache]:
    """Return the existing cache in `index_directory` for each of `removals`, without reading the database."""
    caches = {}
    for removal in removals:
        cache = FrameCache(_find_frame_cache(index_directory, removal))
        metadata = cache.metadata
        if find_stored_removal(metadata.removal_fingerprint, metadata.removal, metadata.segmenter) is None:
            raise StaleIndexError(f"{cache.path} was computed with other weights: pass the database to rebuild it")
        caches[removal] = cache
    source_fingerprints = {cache.metadata.source_fingerprint for cache in caches.values()}
    if len(source_fingerprints) > 1:
        raise StaleIndexError(
            f"{index_directory} has the removals {', '.join(removals)} from different states of the database: "
            "pass the database to rebuild them"
        )
    return caches


def _find_frame_cache(index_directory: Path, removal: str) -> Path:
    """Return the cache for `removal`, or else the static frames, which need no removal."""
    for candidate_removal in (removal, BuiltinRemoval.STATIC):
        path = get_frame_cache_path(index_directory, candidate_removal)
        if path.is_file():
            return path
    stored_removals = ", ".join(metadata.removal for metadata in read_frame_cache_metadata(index_directory))
    if not stored_removals:
        raise DynaFillError(f"{index_directory} holds no index")
    raise DynaFillError(f"{index_directory} has no index for the removal {removal}, only for {stored_removals}")
