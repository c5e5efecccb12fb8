"""The dataset's poses.csv: a frame id, then the vehicle's pose in meters and degrees."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.datasets.formats.dynafill.layout import FrameId

ID_COLUMN = "id"
POSE_COLUMNS = ("x", "y", "z", "roll", "pitch", "yaw")
EXPECTED_HEADER = ",".join((ID_COLUMN, *POSE_COLUMNS))
DELIMITERS = ",;\t|"
UNSUPPORTED_UNITS = {"rad", "radians", "cm", "mm"}

# Swaps the two characters, so that a decimal point among decimal commas is rejected instead of misread.
_DECIMAL_COMMA_TRANSLATION = str.maketrans(",.", ".,")


class _CsvTable(NamedTuple):
    header: list[str]  # in lower case
    rows: dict[int, list[str]]  # by line number
    delimiter: str


def write_pose_table(path: Path, poses: dict[FrameId, np.ndarray]) -> None:
    """Write `poses`, each [6] in the order of `POSE_COLUMNS`, to the CSV file `path`."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([ID_COLUMN, *POSE_COLUMNS])
        for frame_id, pose in poses.items():
            writer.writerow([str(frame_id), *pose.tolist()])


def read_pose_table(path: Path) -> dict[FrameId, np.ndarray]:
    """Return the pose [6] of each frame in the CSV file `path`, in the order of `POSE_COLUMNS`.

    The file may have any of `DELIMITERS`, decimal commas, other column names and orders, and repeated headers.
    """
    table = _read_csv_table(path)
    id_index = table.header.index(ID_COLUMN)
    pose_indices = _find_pose_columns(path, table.header)
    has_decimal_comma = _has_decimal_comma(table, pose_indices)

    poses: dict[FrameId, np.ndarray] = {}
    for line_number, row in table.rows.items():
        location = f"{path}, line {line_number}"
        has_missing_cells = len(row) <= max(id_index, *pose_indices)
        has_extra_cells = any(row[len(table.header) :])
        if has_missing_cells or has_extra_cells:
            raise DynaFillError(f"{location} has {len(row)} values, but the header has {len(table.header)}")
        frame_id = FrameId.parse(row[id_index])
        if frame_id is None:
            raise DynaFillError(f"{location}: the id {row[id_index]!r} is not <trajectory>_<frame>")
        values = [
            _parse_number(row[index], has_decimal_comma, f"{location}: {name}")
            for name, index in zip(POSE_COLUMNS, pose_indices)
        ]
        pose = np.array(values)
        first_pose = poses.setdefault(frame_id, pose)
        if not np.array_equal(first_pose, pose):
            raise DynaFillError(f"{location} gives {row[id_index]} a second, different pose")
    return poses


def _read_csv_table(path: Path) -> _CsvTable:
    """Read the table that starts at the first header line, without its empty rows and repeated headers."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        header_index = next((index for index, line in enumerate(lines) if _is_header(line)), None)
        if header_index is None:
            raise DynaFillError(f"{path} has no header in UTF-8 such as {EXPECTED_HEADER}")
        delimiter = _detect_delimiter(lines[header_index])
        header, *rows = _parse_csv_lines(lines[header_index:], delimiter)
    except FileNotFoundError:
        raise DynaFillError(f"{path}: no such file") from None
    except (UnicodeError, csv.Error):
        raise DynaFillError(f"{path} is not CSV in UTF-8: save it with that encoding") from None

    header_line_number = header_index + 1
    numbered_rows = enumerate(rows, start=header_line_number + 1)
    data_rows = {line_number: row for line_number, row in numbered_rows if any(row) and row != header}
    return _CsvTable([name.lower() for name in header], data_rows, delimiter)


def _detect_delimiter(line: str) -> str:
    return max(DELIMITERS, key=line.count)


def _parse_csv_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def _is_header(line: str) -> bool:
    (cells,) = _parse_csv_lines([line], _detect_delimiter(line))
    return len(cells) > 1 and ID_COLUMN in map(str.lower, cells)


def _find_pose_columns(path: Path, header: list[str]) -> list[int]:
    """Return the index of each of `POSE_COLUMNS` in `header`.

    Columns are matched by name, as in `yaw` or `rotation_yaw`. Otherwise they are matched by position, as in the
    authors' reader, provided that no name contradicts its position.
    """
    header_words = [set(re.findall("[a-z]+", name)) for name in header]
    units = UNSUPPORTED_UNITS & set().union(*header_words)
    if units:
        raise DynaFillError(f"{path} has a column in {min(units)}: poses must be in meters and degrees")

    candidates_by_column = []
    for column in POSE_COLUMNS:
        exact_matches = [index for index, name in enumerate(header) if name == column]
        word_matches = [index for index, words in enumerate(header_words) if column in words]
        candidates_by_column.append(exact_matches or word_matches)
    if all(len(candidates) == 1 for candidates in candidates_by_column):
        return [candidates[0] for candidates in candidates_by_column]

    value_indices = [index for index, name in enumerate(header) if name not in ("", ID_COLUMN)]
    has_conflict = any(
        candidates and index not in candidates for index, candidates in zip(value_indices, candidates_by_column)
    )
    if len(value_indices) != len(POSE_COLUMNS) or has_conflict:
        raise DynaFillError(f"{path} needs the columns {EXPECTED_HEADER}, but has {','.join(header)}")
    return value_indices


def _has_decimal_comma(table: _CsvTable, pose_indices: list[int]) -> bool:
    if table.delimiter == ",":
        return False
    return any("," in cell for row in table.rows.values() for index, cell in enumerate(row) if index in pose_indices)


def _parse_number(cell: str, has_decimal_comma: bool, location: str) -> float:
    text = cell.translate(_DECIMAL_COMMA_TRANSLATION) if has_decimal_comma else cell
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        expected = "a number with a decimal comma" if has_decimal_comma else "a number"
        raise DynaFillError(f"{location} is {cell!r}, not {expected}")
    return value
