"""Reads the plain-text tables of TUM RGB-D and KITTI, also after a spreadsheet has saved them."""

import math
import re
from pathlib import Path

import numpy as np

from dynafill.common.errors import DynaFillError

CELL_SEPARATOR = re.compile(r'[\s,;"]+')
SPREADSHEET_ERROR = re.compile(r"#(N/A\b|[A-Z/0]+[!?])")  # such as #DIV/0! or #NAME?, in place of a number
MAX_REPORTED_CELL_LENGTH = 30


def read_text_lines(path: Path) -> dict[int, str]:
    """Return the lines at `path` by line number, without those that have no cells."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError:
        raise DynaFillError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    return {line_number: line for line_number, line in enumerate(lines, start=1) if CELL_SEPARATOR.sub("", line)}


def split_cells(line: str, column_count: int = 0) -> list[str]:
    """Return the nonempty cells of `line`. If `column_count` is given, the last cell takes the rest of the line."""
    return CELL_SEPARATOR.split(line.strip().strip(' \t,;"'), maxsplit=max(0, column_count - 1))


def is_comment(line: str) -> bool:
    """Return whether the first cell of `line` starts with # and is not a spreadsheet's error value."""
    text = line.lstrip(' \t,;"')
    return text.startswith("#") and not SPREADSHEET_ERROR.match(text)


def read_table_rows(path: Path, column_count: int = 0) -> dict[int, list[str]]:
    """Return the cells of each row at `path` by line number, without blank lines and comments.

    If `column_count` is given, the last column takes the rest of the line, and may contain spaces.
    """
    lines = read_text_lines(path)
    rows = {line_number: split_cells(line, column_count) for line_number, line in lines.items() if not is_comment(line)}
    if not rows:
        raise DynaFillError(f"{path} has no rows")
    return rows


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, which may be NaN or infinite."""
    try:
        float(cell)
    except ValueError:
        return False
    return True


def parse_number_cells(
    cells: list[str], path: Path, line_number: int, *, allow_non_finite: bool = False
) -> list[float]:
    """Convert `cells` to floats, which are finite unless `allow_non_finite`. Errors name `path` and `line_number`."""
    for cell in cells:
        if not is_number(cell) or not (allow_non_finite or math.isfinite(float(cell))):
            excerpt = cell[:MAX_REPORTED_CELL_LENGTH]
            raise DynaFillError(f"{path}, line {line_number}: {excerpt!r} is not a number; a comment starts with #")
    return [float(cell) for cell in cells]


def read_number_table(path: Path, *column_counts: int) -> np.ndarray:
    """Return the table at `path` as floats [N, C], where C is the same one of `column_counts` in every row."""
    rows = {
        line_number: parse_number_cells(cells, path, line_number)
        for line_number, cells in read_table_rows(path).items()
    }
    allowed_counts = column_counts
    for line_number, row in rows.items():
        if len(row) not in allowed_counts:
            expected_counts = " or ".join(map(str, allowed_counts))
            raise DynaFillError(
                f"{path}, line {line_number} has {len(row)} numbers, not {expected_counts}; decimals need a point"
            )
        allowed_counts = (len(row),)
    return np.array(list(rows.values()))
