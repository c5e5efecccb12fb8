"""Lists the files in a user's directory, ignoring letter case and hidden files."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from dynafill.common.errors import DynaFillError
from dynafill.common.files import is_visible
from dynafill.io.timestamps import parse_name_times

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
HEIF_SUFFIXES = (".heic", ".heif")  # These cannot be decoded. They are listed so that the reader can say so.
IMAGE_SUFFIXES = (".png", *JPEG_SUFFIXES, *HEIF_SUFFIXES, ".avif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
ARRAY_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")


def find_child(directory: Path, *names: str) -> Path | None:
    """Return the entry of `directory` for the first of the lowercase `names` that exists in any case, or None.

    Raises `DynaFillError` if two entries with that name differ only in case.
    """
    if not directory.is_dir():
        return None
    entries = list(directory.iterdir())
    for name in names:
        matches = sorted(entry for entry in entries if entry.name.lower() == name)
        if len(matches) > 1:
            raise DynaFillError(f"{directory} has both {matches[0].name} and {matches[1].name}: remove one")
        if matches:
            return matches[0]
    return None


def find_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the visible entries of `directory` that have one of the lowercase `suffixes`, sorted by name."""
    return sorted(path for path in directory.iterdir() if path.suffix.lower() in suffixes and is_visible(path))


def list_files(directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the files of `directory` that have one of `suffixes`, in natural order: 2 before 10, 1.25 before 1.5.

    Raises `DynaFillError` if there are none, or if two have the same stem.
    """
    paths = find_files(directory, suffixes)
    if not paths:
        subdirectories = [path for path in directory.iterdir() if path.is_dir() and is_visible(path)]
        advice = f": specify a subdirectory, such as {min(subdirectories)}" if subdirectories else ""
        raise DynaFillError(f"{directory} contains no images{advice}")
    return sort_frame_files(paths)


def sort_frame_files(paths: Sequence[Path]) -> list[Path]:
    """Sort `paths`, of one directory, by the times in their names, or else naturally. Their stems must be unique."""
    validate_unique_stems(paths, paths[0].parent)
    name_times = parse_name_times([path.stem for path in paths])
    if name_times is None:
        return sorted(paths, key=_compute_natural_sort_key)
    return [paths[index] for index in name_times.times_s.argsort()]


def validate_unique_stems(paths: Iterable[Path], source_path: Path) -> None:
    """Raise `DynaFillError` if two of `paths`, which `source_path` lists, have the same stem in any case."""
    stem_counts = Counter(path.stem.lower() for path in paths)
    for stem, count in stem_counts.most_common(1):
        if count > 1:
            raise DynaFillError(f"{source_path} has {count} files named {stem}: keep only one")


def parse_numbers(name: str) -> tuple[int, ...]:
    """Return each run of digits in `name` as an int."""
    return tuple(int(digits) for digits in re.findall("[0-9]+", name))


def _compute_natural_sort_key(path: Path) -> list[str | int]:
    tokens = re.split("([0-9]+)", path.stem.lower())  # Text and digits alternate, starting with text.
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
