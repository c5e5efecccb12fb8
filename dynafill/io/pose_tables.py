"""Reads the numbers of a pose file, whose columns are either named in a header or identified by their position."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.io.pose_columns import TIME_UNITS_PER_SECOND, PoseColumns, find_pose_columns, split_header
from dynafill.io.text_tables import (
    SPREADSHEET_ERROR,
    is_comment,
    is_number,
    parse_number_cells,
    read_text_lines,
    split_cells,
)

TUM_COLUMNS = "time tx ty tz qx qy qz qw"
TUM_COLUMN_COUNT = 8
# `ros2 topic echo --csv` writes no header. This is that of a PoseStamped, whose frame id is the only text.
ROS2_HEADER = "sec,nanosec,frame_id,x,y,z,qx,qy,qz,qw"
ROS2_ROW_PATTERN = r"\d+,\d+,[A-Za-z_/][^,]*(,[^,]+){7}"
MSVC_NON_FINITE_PATTERN = r"1\.#(INF|IND|QNAN)\d*|nan\(ind\)"  # as Microsoft's C runtime prints them
DECIMAL_COMMA_NUMBER_PATTERN = r"[-+]?\d+,\d+([eE][-+]?\d+)?"


class PoseTable(NamedTuple):
    """The rows of a pose file. Named columns are reordered to `TUM_COLUMNS`. A value may be NaN or infinite."""

    rows: dict[int, list[float]]  # by line number
    has_times: bool = True  # False if a header names no time, so that the time column is a placeholder
    time_units_per_second: float | None = None  # None unless a header names the unit


def read_pose_rows(path: Path) -> PoseTable:
    """Read the pose file at `path`, which may start with titles, comments and a header."""
    lines = {number: re.sub(MSVC_NON_FINITE_PATTERN, "nan", line) for number, line in read_text_lines(path).items()}
    content_lines = {number: line for number, line in lines.items() if not is_comment(line)}
    first_number = next((number for number, line in content_lines.items() if _is_data_row(line)), None)
    if first_number is None:
        raise DynaFillError(f"{path} has no rows of numbers")
    preamble = [line for number, line in lines.items() if number < first_number]
    data_lines = {
        number: line for number, line in content_lines.items() if number >= first_number and line not in preamble
    }
    data_lines = _replace_decimal_commas(data_lines)
    first_line = data_lines[first_number]
    if re.fullmatch(ROS2_ROW_PATTERN, first_line):
        preamble.append(ROS2_HEADER)

    column_count = len(split_cells(first_line))
    for line in reversed(preamble):
        header = split_header(line)
        columns = find_pose_columns(header, path)
        if columns is not None and (not is_comment(line) or _describes_rows(header, columns, column_count)):
            return _read_named_columns(data_lines, columns, path)
        if not is_comment(line) and len(split_cells(line)) == column_count == TUM_COLUMN_COUNT:
            raise DynaFillError(f"{path} has the header {line.strip()!r}: name the columns {TUM_COLUMNS}, in any order")
    rows = {number: _parse_cells(split_cells(line), path, number) for number, line in data_lines.items()}
    return PoseTable(rows)


def _is_data_row(line: str) -> bool:
    """Return whether most cells of `line` are numbers, which is false for a title and a header."""
    cells = split_cells(line)
    number_count = sum(is_number(cell) or bool(SPREADSHEET_ERROR.match(cell)) for cell in cells)
    return number_count > len(cells) / 2


def _describes_rows(header: list[str], columns: PoseColumns, column_count: int) -> bool:
    """Return whether a comment with the cells `header` is the header of rows with `column_count` values."""
    name_count = sum(bool(cell.strip()) for cell in header)
    return column_count in (name_count, len(columns.used_indices))


def _replace_decimal_commas(lines: dict[int, str]) -> dict[int, str]:
    """Return `lines` with decimal points, if they have none and every comma is inside a delimited number."""
    if any("." in line for line in lines.values()):
        return lines
    converted_lines = {}
    for line_number, line in lines.items():
        cells = next(csv.reader([line])) if '"' in line and ";" not in line else re.split(r"[\s;]", line)
        comma_cells = [cell for cell in cells if "," in cell]
        if not all(re.fullmatch(DECIMAL_COMMA_NUMBER_PATTERN, cell.strip('"')) for cell in comma_cells):
            return lines
        converted_lines[line_number] = ";".join(cells).replace(",", ".") if comma_cells else line
    return converted_lines


def _read_named_columns(lines: dict[int, str], columns: PoseColumns, path: Path) -> PoseTable:
    used_indices = columns.used_indices
    rows = {}
    for line_number, line in lines.items():
        cells = _select_cells(line, used_indices, f"{path}, line {line_number}")
        values = dict(zip(used_indices, _parse_cells(cells, path, line_number)))
        time = 0.0 if columns.time_index is None else values[columns.time_index]
        if columns.nanosecond_index is not None:
            time += values[columns.nanosecond_index] / TIME_UNITS_PER_SECOND["ns"]
        pose = np.array([values[index] for index in columns.pose_indices])
        pose[:3] /= columns.length_units_per_meter
        rows[line_number] = [time, *pose.tolist()]
    return PoseTable(rows, columns.time_index is not None, columns.time_units_per_second)


def _select_cells(line: str, indices: list[int], location: str) -> list[str]:
    """Return the cells of `line` that are at `indices` in the header. An empty cell gives NaN."""
    cells = split_cells(line)
    if len(cells) == len(indices):  # There are no other columns, although a comment may have other words.
        ranks = sorted(indices)
        if ranks[-1] - ranks[0] == len(indices) - 1:
            return [cells[ranks.index(index)] for index in indices]
    delimiter = next((character for character in ";,\t" if character in line), " ")
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    if len(cells) <= max(indices):
        raise DynaFillError(f"{location} has {len(cells)} values, but the header needs {max(indices) + 1}")
    return [cells[index].strip() or str(math.nan) for index in indices]


def _parse_cells(cells: list[str], path: Path, line_number: int) -> list[float]:
    return parse_number_cells(cells, path, line_number, allow_non_finite=True)
