"""Finds the columns of a pose table by their names, as EuRoC, `rostopic echo -p` and pandas write them."""

import re
from pathlib import Path
from typing import NamedTuple

from dynafill.common.errors import DynaFillError

POSITION_PREFIX = r"(|t|p|p_.*|(.*_)?(pos|position|trans|translation|location))_?"
QUATERNION_PREFIX = r"(q_.*|(.*_)?(q|quat|quaternion|ori|orientation|rot|rotation))_?"
POSE_PATTERNS = (*(POSITION_PREFIX + axis for axis in "xyz"), *(QUATERNION_PREFIX + axis for axis in "xyzw"))
# In order of preference: a ROS header has the time of the measurement, and `%time` that of its reception.
TIME_PATTERNS = (r".*stamp(_secs?)?", r"(.*_)?(t|ts|time|timestamp|secs?|seconds)(_[mun]?s)?", r"frame(_?(id|index))?")
NANOSECOND_PATTERN = r"(.*_)?(nanosec|nsec)s?"
UNIT_PATTERN = r"\s*[\[(]([^\])]*)[\])]"  # as in `p_RS_R_x [m]`
TIME_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "µs": 1e6, "ns": 1e9}
LENGTH_UNITS_PER_METER = {"cm": 100, "mm": 1000}
UNSUPPORTED_LENGTH_UNITS = {"km", "ft", "feet", "in", "deg"}


class PoseColumns(NamedTuple):
    """The column indices and the units that a header gives."""

    pose_indices: list[int]  # of x, y, z, qx, qy, qz and qw
    time_index: int | None
    nanosecond_index: int | None  # of the fraction of a ROS time that has two columns
    time_units_per_second: float | None  # None if the header names no unit
    length_units_per_meter: float

    @property
    def used_indices(self) -> list[int]:
        """The indices of all these columns."""
        return [index for index in (self.time_index, self.nanosecond_index, *self.pose_indices) if index is not None]


def split_header(line: str) -> list[str]:
    """Return the column names in the header `line`, each with its unit."""
    text = line.replace('"', "").lstrip("#% ")
    if re.search("[,;]", re.sub(UNIT_PATTERN, "", text)):
        return re.split("[,;]", text)
    if "\t" in text.strip():
        return text.split("\t")
    return re.split(r"\s+(?![\s\[(])", text.strip())  # A unit stays with its name.


def find_pose_columns(header: list[str], path: Path) -> PoseColumns | None:
    """Return the columns of `header`, from the file `path`, or None unless it names one position and one quaternion."""
    names = [_normalize_name(cell) for cell in header]
    matches = [_find_indices(names, pattern) for pattern in POSE_PATTERNS]
    if any(len(indices) != 1 for indices in matches):
        return None
    pose_indices = [indices[0] for indices in matches]

    candidates = [index for pattern in TIME_PATTERNS for index in _find_indices(names, pattern)]
    if not candidates:
        candidates = [index for index, name in enumerate(names) if name and index not in pose_indices]
    time_index = candidates[0] if candidates else None
    nanosecond_indices = [index for index in _find_indices(names, NANOSECOND_PATTERN) if index - 1 == time_index]
    time_unit = "" if time_index is None else _parse_unit(header[time_index]) or names[time_index].split("_")[-1]

    length_unit = _parse_unit(header[pose_indices[0]])
    if length_unit in UNSUPPORTED_LENGTH_UNITS:
        raise DynaFillError(f"{path} has positions in {length_unit!r}: expected m, cm or mm")
    return PoseColumns(
        pose_indices,
        time_index,
        nanosecond_indices[0] if nanosecond_indices else None,
        TIME_UNITS_PER_SECOND.get(time_unit),
        LENGTH_UNITS_PER_METER.get(length_unit, 1),
    )


def _normalize_name(cell: str) -> str:
    """Return the words of `cell` in lower case, without its unit, joined by underscores."""
    return "_".join(re.findall("[a-z0-9]+", re.sub(UNIT_PATTERN, "", cell).lower()))


def _parse_unit(cell: str) -> str:
    match = re.search(UNIT_PATTERN, cell)
    return match[1].strip().lower() if match else ""


def _find_indices(names: list[str], pattern: str) -> list[int]:
    return [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
