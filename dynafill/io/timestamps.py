"""Parses timestamps in file names, and associates the timestamps of two sensors."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

logger = logging.getLogger(__name__)

MAX_TIME_DIFFERENCE_S = 0.02  # Measurements that are at most this far apart count as simultaneous.
UNIX_TIME_RANGE_S = (1e9, 3e9)  # the years 2001 to 2065
MAX_UNIX_INTERVAL_S = 8000  # As microseconds of another clock, this would be a frame interval.
UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
# A clock with an unknown origin is read in the unit that puts the frame interval between 8 ms and 8 s.
MAX_FRAME_INTERVAL_S = 8
NUMBER_PATTERN = re.compile(r"[0-9]+(?:\.[0-9]+)?")
# ROS timestamps have two fields, which exporters join with one of several separators.
SPLIT_TIMESTAMP_PATTERN = re.compile(r"(?<![0-9.])([12][0-9]{9})[-_]([0-9]{9}|[0-9]{6})(?![0-9])")


class NameTimes(NamedTuple):
    """The times in a list of file names."""

    times_s: np.ndarray  # [N]
    may_be_frame_numbers: bool  # The names are integers such as 0, 33 and 67, which need not be milliseconds.


def parse_name_times(names: Sequence[str]) -> NameTimes | None:
    """Return the times in `names`, in any of `UNITS_PER_SECOND` and with any shared prefix and suffix, or None.

    The time is the number that is a Unix time in every name, or else the only number that differs between the names.
    """
    joined_names = [SPLIT_TIMESTAMP_PATTERN.sub(r"\1.\2", name) for name in names]
    if len({NUMBER_PATTERN.sub("0", name.lower()) for name in joined_names}) != 1:
        return None
    columns = list(zip(*map(NUMBER_PATTERN.findall, joined_names)))
    columns = [column for column in columns if len(set(map(float, column))) == len(names)]
    unix_columns = [column for column in columns if _find_unix_unit(np.array(column, float))]
    if len(unix_columns or columns) != 1:
        return None

    (column,) = unix_columns or columns
    values = np.array(column, float)
    units_per_second = 1 if are_decimal_seconds(names) else infer_units_per_second(values)
    if unix_columns or any("." in number for number in column):
        return NameTimes(values / units_per_second, may_be_frame_numbers=False)
    if units_per_second == 1:
        return None
    return NameTimes(values / units_per_second, may_be_frame_numbers=units_per_second == 10**3)


def are_decimal_seconds(texts: Sequence[str]) -> bool:
    """Return whether `texts` are bare decimals in seconds, as in TUM's format, such as those of a time-lapse."""
    if None in map(parse_timestamp, texts):
        return False
    times = np.array(texts, float)
    return _find_unix_unit(times) in (None, 1) and compute_median_interval(times) < MAX_UNIX_INTERVAL_S


def infer_units_per_second(times: np.ndarray) -> int:
    """Return the unit of `times` [N], one of `UNITS_PER_SECOND`, from their magnitude or else from their intervals."""
    unix_unit = _find_unix_unit(times)
    if unix_unit:
        return unix_unit
    interval = compute_median_interval(times)
    return next((unit for unit in UNITS_PER_SECOND if interval < MAX_FRAME_INTERVAL_S * unit), UNITS_PER_SECOND[-1])


def convert_times_to_seconds(times: np.ndarray, path: Path) -> np.ndarray:
    """Return `times` [N], which the file `path` lists in any of `UNITS_PER_SECOND`, in seconds."""
    units_per_second = infer_units_per_second(times)
    if units_per_second != 1:
        logger.info("The timestamps in %s are read at %d units per second.", path, units_per_second)
    return times / units_per_second


def compute_median_interval(times: np.ndarray) -> float:
    """Return the median interval between `times` [N], which may be unsorted, or 0 for a single time."""
    return float(np.median(np.diff(np.sort(times)))) if len(times) > 1 else 0.0


def _find_unix_unit(times: np.ndarray) -> int | None:
    first_time_s, last_time_s = UNIX_TIME_RANGE_S
    for unit in UNITS_PER_SECOND:
        is_in_range = first_time_s * unit <= times.min() and times.max() < last_time_s * unit
        # A clock that counts nanoseconds from its start also passes through these ranges, in much larger steps.
        if is_in_range and compute_median_interval(times) < MAX_UNIX_INTERVAL_S * unit:
            return unit
    return None


def parse_timestamp(name: str) -> float | None:
    """Return `name` as seconds if it is a decimal number such as `1305031102.175304`, or else None."""
    return float(name) if re.fullmatch(r"[0-9]+\.[0-9]+", name) else None


def match_timestamps(
    sorted_times_s: np.ndarray, query_times_s: np.ndarray, max_difference_s: float = MAX_TIME_DIFFERENCE_S
) -> list[int | None]:
    """Return for each of `query_times_s` the nearest index in `sorted_times_s` within `max_difference_s`, or None."""
    midpoints_s = (sorted_times_s[1:] + sorted_times_s[:-1]) / 2
    nearest_indices = np.searchsorted(midpoints_s, query_times_s)
    is_simultaneous = np.abs(sorted_times_s[nearest_indices] - query_times_s) <= max_difference_s
    return [int(index) if is_match else None for index, is_match in zip(nearest_indices, is_simultaneous)]
