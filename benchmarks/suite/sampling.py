"""Estimates the time of a peer whose cost does not depend on the data, and which would take many minutes in full."""

from collections.abc import Callable, Iterable
from itertools import islice

from common import MS_PER_S, time_calls

SAMPLE_COUNT = 3


def estimate_durations[Item](function: Callable[[Item], object], items: Iterable[Item], item_count: int) -> list[float]:
    """Return the milliseconds of `function` for `item_count` of `items`, of which it processes `SAMPLE_COUNT`.

    Each of the others counts as the fastest of those, which favors the peer.
    """
    durations_ms = time_calls(function, islice(items, min(item_count, SAMPLE_COUNT)))
    return durations_ms + [min(durations_ms)] * (item_count - len(durations_ms))


def estimate_omitted_time_s[Item](function: Callable[[Item], object], items: Iterable[Item], item_count: int) -> float:
    """Call `function` on the first of `items`, and return the seconds that the rest of `item_count` would take."""
    return sum(estimate_durations(function, items, item_count)[SAMPLE_COUNT:]) / MS_PER_S
