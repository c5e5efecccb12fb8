"""Separates the color images of a directory from the depth files that are stored beside them."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from dynafill.common.errors import DynaFillError
from dynafill.io.depth_images import DEPTH_SUFFIXES, has_depth_encoding
from dynafill.io.file_listing import IMAGE_SUFFIXES, find_files, list_files, sort_frame_files
from dynafill.io.file_matching import match_paths_with_gaps

logger = logging.getLogger(__name__)

DEPTH_WORD_PATTERN = re.compile("depth")
COLOR_WORD_PATTERN = re.compile("colou?r|rgb")


class FrameFiles(NamedTuple):
    """The files of one directory, in frame order."""

    rgb_paths: list[Path]
    depth_paths: list[Path | None] | None = None  # an entry for each color image; None if the directory has no depth


def list_frame_files(directory: Path, has_depth_scale: bool) -> FrameFiles:
    """Return the frames in `directory`, with their depth files if it has any.

    Files whose names differ only in their numbers form a series. A series is depth if it has more than 8 bits in one
    channel, and either is named "depth" or matches a series of 8-bit images. Arrays without that name may be
    anything, so they are depth only if `has_depth_scale`.
    """
    series = _group_into_series(find_files(directory, DEPTH_SUFFIXES))
    image_names = [name for name in series if name.endswith(IMAGE_SUFFIXES)]
    if len(series) < 2 or not image_names:
        return FrameFiles(list_files(directory))

    encoded_names = [name for name in series if has_depth_encoding(series[name][0])]
    named_depth_names = _select_names(encoded_names, DEPTH_WORD_PATTERN)
    depth_names = named_depth_names or [name for name in encoded_names if has_depth_scale or name in image_names]
    rgb_names = [name for name in image_names if name not in depth_names]
    rgb_names = _drop_depth_previews(rgb_names, series)
    if not rgb_names:
        return FrameFiles(list_files(directory))
    if not depth_names:
        return FrameFiles(_sort_series(rgb_names, series))

    rgb_paths = _sort_series(_select_names(rgb_names, COLOR_WORD_PATTERN) or rgb_names, series)
    try:
        depth_paths = match_paths_with_gaps([path.stem for path in rgb_paths], _sort_series(depth_names, series))
    except DynaFillError:
        if named_depth_names or has_depth_scale:
            raise
        return FrameFiles(list_files(directory))  # These are 16-bit photos among others.
    logger.info(
        "%s holds color images such as %s, and depth such as %s.",
        directory,
        rgb_paths[0].name,
        series[depth_names[0]][0].name,
    )
    return FrameFiles(rgb_paths, depth_paths)


def has_color_beside_depth(directory: Path) -> bool:
    """Return whether `directory` has both depth files and a numbered series of 8-bit images, other than previews."""
    series = _group_into_series(find_files(directory, DEPTH_SUFFIXES))
    rgb_names = [name for name in series if not has_depth_encoding(series[name][0])]
    has_color = any("0" in name and not DEPTH_WORD_PATTERN.search(name) for name in rgb_names)
    return has_color and len(rgb_names) < len(series)


def _group_into_series(paths: list[Path]) -> dict[str, list[Path]]:
    """Group `paths` by their lowercase names, with each number replaced by 0."""
    series = defaultdict(list)
    for path in paths:
        series[re.sub("[0-9]+", "0", path.name.lower())].append(path)
    return series


def _select_names(series_names: list[str], pattern: re.Pattern[str]) -> list[str]:
    return [name for name in series_names if pattern.search(name)]


def _sort_series(series_names: list[str], series: dict[str, list[Path]]) -> list[Path]:
    return sort_frame_files([path for name in series_names for path in series[name]])


def _drop_depth_previews(rgb_names: list[str], series: dict[str, list[Path]]) -> list[str]:
    """Remove the numbered 8-bit series named "depth" that accompany one other series, as RealSense's tools write."""
    preview_names = [name for name in _select_names(rgb_names, DEPTH_WORD_PATTERN) if "0" in name]
    other_names = [name for name in rgb_names if name not in preview_names]
    other_names = _select_names(other_names, COLOR_WORD_PATTERN) or other_names
    if not preview_names or len(other_names) != 1:
        return rgb_names
    logger.info(
        "Files such as %s are skipped: they are 8-bit previews, without distances.", series[preview_names[0]][0]
    )
    return other_names
