"""Splits a capture into independent jobs: by town, by pass, and by part of the route."""

import logging
import re
from collections import defaultdict
from typing import Any, NamedTuple

from msgspec.structs import replace

from carla_capture.config import ADJUSTABLE_KEYS, CaptureConfig, Shard
from carla_capture.errors import CaptureError
from carla_capture.reasons import TerminationReason
from dynafill.common.formatting import format_ranges
from dynafill.recording import Recording

logger = logging.getLogger(__name__)

MAX_SHARD_COUNT = 100_000
# The stored keys that may differ between the shards of one capture. `passes` may not, as it sets each shard's range.
PER_SHARD_KEYS = {"town", "map_sha256", "shard", *ADJUSTABLE_KEYS} - {"passes"}


class ShardReport(NamedTuple):
    """The incomplete shards of one capture, by number."""

    towns: str
    total: int
    missing_numbers: list[int]
    interrupted_numbers: list[int]


def parse_shard(text: str) -> tuple[int, int]:
    """Return the number, from 1, and the total in `text`, which is K/N.

    Shard 0 is shard N, so a job array may count from 0 or from 1.
    """
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if match:
        number = int(match[1])
        total = int(match[2])
        if number <= total and 0 < total <= MAX_SHARD_COUNT:
            return number or total, total
    raise CaptureError(f"--shard takes K/N, as in 3/8, with K up to N and N up to {MAX_SHARD_COUNT:,}, not {text!r}")


def create_shard_config(config: CaptureConfig, number: int, total: int) -> CaptureConfig:
    """Return the part of `config` for shard `number`, from 1, of `total`.

    The towns are assigned round-robin, and `pairs` and `max_frames` are divided evenly.
    """
    towns = config.towns
    if total < len(towns):
        raise CaptureError(f"{len(towns)} towns need at least as many shards, not {total}")
    for option, limit in {"--pairs": config.pairs, "--max-frames": config.max_frames}.items():
        if limit is not None and limit < total:
            raise CaptureError(f"{total} shards need at least as many pairs, but {option} is {limit}")
    return replace(
        config,
        town=towns[(number - 1) % len(towns)],
        shard=Shard(number, total, config.town),
        pairs=_divide_limit(config.pairs, number, total),
        max_frames=_divide_limit(config.max_frames, number, total),
    )


def _divide_limit(limit: int | None, number: int, total: int) -> int | None:
    """Return the part of `limit` for shard `number`. The parts of all `total` shards add up to `limit`."""
    if limit is None:
        return None
    return limit * number // total - limit * (number - 1) // total


def get_default_file_name(config: CaptureConfig) -> str:
    """Return the name of the recording of `config`: `<town>.h5`, or `<town>-<K>of<N>.h5` for a shard."""
    stem = "-".join(config.towns).lower().replace(":", "-")
    if config.shard is None:
        return f"{stem}.h5"
    return f"{stem}-{config.shard.number}of{config.shard.total}.h5"


def get_capture_key(stored_config: dict[str, Any]) -> str:
    """Return a string that is equal for the `stored_config` of all shards of one capture."""
    total_and_towns = list(stored_config["shard"][1:]) if stored_config.get("shard") else []
    is_limited_by_passes = not stored_config.get("pairs")
    common_items = [(key, value) for key, value in stored_config.items() if key not in PER_SHARD_KEYS]
    return repr([total_and_towns, is_limited_by_passes, *common_items])


def find_incomplete_shards(recordings: list[Recording]) -> list[ShardReport]:
    """Return a report for each sharded capture among `recordings` that has missing or interrupted shards.

    Raises `CaptureError` if a shard is present twice.
    """
    reports = []
    for shards in _group_shards(recordings):
        _, total, towns = next(iter(shards.values())).settings["shard"]
        missing_numbers = [number for number in range(1, total + 1) if number not in shards]
        interrupted_numbers = [number for number in sorted(shards) if _is_interrupted(shards[number])]
        if missing_numbers or interrupted_numbers:
            reports.append(ShardReport(towns, total, missing_numbers, interrupted_numbers))
    return reports


def log_incomplete_shards(reports: list[ShardReport]) -> None:
    """Log the numbers of the missing and of the interrupted shards in `reports`."""
    for report in reports:
        numbers_by_status = {"are missing": report.missing_numbers, "stopped early": report.interrupted_numbers}
        for status, numbers in numbers_by_status.items():
            if numbers:
                ranges = format_ranges(numbers, report.total)
                logger.info("Of the %d shards of %s, these %s: %s", report.total, report.towns, status, ranges)


def _group_shards(recordings: list[Recording]) -> list[dict[int, Recording]]:
    """Return, for each sharded capture among `recordings`, its shards by number."""
    shards_by_capture: dict[str, dict[int, Recording]] = defaultdict(dict)
    for recording in recordings:
        if not recording.settings.get("shard"):
            continue
        number = Shard(*recording.settings["shard"]).number
        shards = shards_by_capture[get_capture_key(recording.settings)]
        if number in shards:
            raise CaptureError(f"{shards[number].path} and {recording.path} are both shard {number}: give only one")
        shards[number] = recording
    return list(shards_by_capture.values())


def _is_interrupted(shard: Recording) -> bool:
    pair_count = shard.settings["pairs"]
    if pair_count:
        return len(shard) < min(pair_count, shard.settings["max_frames"] or pair_count)
    return shard.sequence_infos[-1].ended == TerminationReason.INTERRUPTED
