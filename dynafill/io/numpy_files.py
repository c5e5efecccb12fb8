"""Reads an image-sized array from a `.npy` or `.npz` file."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from dynafill.common.errors import DynaFillError

NUMPY_SUFFIXES = (".npy", ".npz")
MAX_VALUE_COUNT = 64_000_000  # the limit on the pixels of an image
NUMERIC_KINDS = "biuf"


def read_numpy_array(path: Path, archive_key: str = "") -> np.ndarray:
    """Return the array in the file `path`. Of several arrays in a `.npz` file, the one named `archive_key` is read."""
    try:
        if path.suffix.lower() != ".npz":
            with path.open("rb") as file:
                return _read_limited_array(file, path)
        with zipfile.ZipFile(path) as archive, archive.open(_select_member(archive, archive_key, path)) as member:
            return _read_limited_array(member, path)
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error):
        raise DynaFillError(f"{path} is not a numeric NumPy array") from None


def validate_value_count(shape: tuple[int, ...], path: Path) -> None:
    """Raise `DynaFillError` if an array of `shape`, which the header of `path` declares, is too large for an image."""
    if math.prod(shape) > MAX_VALUE_COUNT:
        raise DynaFillError(
            f"{path} has the shape {shape}, but one image may have at most {MAX_VALUE_COUNT // 10**6} million values"
        )


def _select_member(archive: zipfile.ZipFile, archive_key: str, path: Path) -> str:
    member_names = archive.namelist()
    if len(member_names) == 1:
        return member_names[0]
    for member_name in member_names:
        if member_name.lower() == f"{archive_key}.npy":
            return member_name
    keys = [member_name.removesuffix(".npy") for member_name in member_names]
    raise DynaFillError(f"{path} has the arrays {keys}: expected one array, or one named {archive_key!r}")


def _read_limited_array(file: IO[bytes], path: Path) -> np.ndarray:
    """Validate the header before the data is allocated."""
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in NUMERIC_KINDS:
        raise ValueError(dtype)
    validate_value_count(shape, path)
    file.seek(0)
    array = np.lib.format.read_array(file)
    return array.squeeze() if array.ndim > 2 else array
