"""Assigns town names and pass indices to the sequences of the recordings that are being merged."""

import logging
import re
from collections import Counter, defaultdict
from dataclasses import replace

from carla_capture.planning.shards import get_capture_key
from dynafill.recording import Recording
from dynafill.recording.schema import SequenceInfo

logger = logging.getLogger(__name__)

COVERAGE_DECIMAL_COUNT = 9  # Rounding keeps a sum of fractions from exceeding 1.


class ShardedPasses:
    """The passes that the shards of one capture drove together in one town, numbered from `first_pass_index`."""

    def __init__(self, first_pass_index: int) -> None:
        self._first_pass_index = first_pass_index
        self._coverage_by_pass: defaultdict[int, float] = defaultdict(float)

    @property
    def min_coverage(self) -> float:
        """The smallest fraction of the town that a pass covers."""
        return min(self._coverage_by_pass.values())

    def add_shard(self, infos: list[SequenceInfo]) -> list[SequenceInfo]:
        """Return one shard's `infos` with merged pass indices, and with the coverage of the earlier shards added.

        A shard's coverage counts only its own part of the route, so the coverages add up.
        """
        earlier_coverage_by_pass = self._coverage_by_pass.copy()
        merged_infos = []
        for info in infos:
            coverage = round(earlier_coverage_by_pass[info.pass_index] + info.coverage, COVERAGE_DECIMAL_COUNT)
            self._coverage_by_pass[info.pass_index] = coverage
            merged_infos.append(replace(info, pass_index=self._first_pass_index + info.pass_index, coverage=coverage))
        return merged_infos


class SequenceRenumberer:
    """Gives each map one town name, so that street IDs keep their meaning, and each pass over it one index."""

    def __init__(self) -> None:
        self._opendrive_by_town: dict[str, str | None] = {}
        self._pass_counts: Counter[str] = Counter()
        self._sharded_passes: dict[tuple[str, str], ShardedPasses] = {}  # by town and capture key

    def renumber_sequences(self, recording: Recording) -> list[SequenceInfo]:
        """Return the sequence metadata of `recording`, the next input, as the merged file stores it."""
        source_towns = dict.fromkeys(recording.column("town"))
        merged_towns = {town: self._assign_town_name(recording, town) for town in source_towns}
        infos = [replace(info, town=merged_towns[info.town]) for info in recording.sequence_infos]

        settings = recording.settings
        # Shards that are limited by a pair count drive separate passes.
        shares_passes = settings.get("shard") and not settings["pairs"]
        if shares_passes:
            infos = self._get_sharded_passes(infos[0].town, get_capture_key(settings)).add_shard(infos)
        else:
            infos = [replace(info, pass_index=self._pass_counts[info.town] + info.pass_index) for info in infos]

        for info in infos:
            self._pass_counts[info.town] = max(self._pass_counts[info.town], info.pass_index + 1)
        return infos

    def log_shard_coverage(self) -> None:
        """Log the fraction of each town that the shards of a capture cover together."""
        for (town, _), passes in self._sharded_passes.items():
            logger.info("The shards of %s cover at least %.1f%% of it in each pass", town, 100 * passes.min_coverage)

    def _get_sharded_passes(self, town: str, capture_key: str) -> ShardedPasses:
        return self._sharded_passes.setdefault((town, capture_key), ShardedPasses(self._pass_counts[town]))

    def _assign_town_name(self, recording: Recording, town: str) -> str:
        """Return the first of `Town`, `Town#2`, ... that is unused or has the same map as `town` of `recording`."""
        opendrive = recording.read_opendrive(town) if recording.has_map(town) else None
        base_name = re.sub("#[0-9]+$", "", town) if opendrive else town
        name = base_name
        suffix_number = 1
        while self._opendrive_by_town.setdefault(name, opendrive) != opendrive:
            suffix_number += 1
            name = f"{base_name}#{suffix_number}"
        if name != town:
            logger.info("Several maps are called %s, so %s of %s becomes %s", base_name, town, recording.path, name)
        return name
