"""The directories of one split: `{rgb,depth,semseg}/{dynamic,static}/<frame id>.*` and `poses.csv`."""

import re
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.common.files import is_hidden
from dynafill.io.file_listing import find_child, find_files

FOV_DEG = 90.0
CAMERA_MOUNT_M = np.array([2.0, 0.0, 1.8])  # the camera's position on the vehicle, whose poses the table holds
POSES_FILE_NAME = "poses.csv"
# By the name of each image directory. The first suffix is the one that is written.
IMAGE_SUFFIXES = {"rgb": (".png", ".jpg", ".jpeg"), "depth": (".npy",), "semseg": (".png",)}


class FrameId(NamedTuple):
    """The stem of a frame's files: `<trajectory>_<frame>`."""

    trajectory: int
    frame: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return the id that `text` spells, with or without zero padding, or None if it is not an id."""
        match = re.fullmatch(r"([0-9]+)_([0-9]+)", text)
        return cls(int(match[1]), int(match[2])) if match else None

    def __str__(self) -> str:
        return f"{self.trajectory:06d}_{self.frame:06d}"  # padded, because the authors' reader sorts by name


def resolve_path_ignoring_case(directory: Path, *names: str) -> Path:
    """Join `directory` with the lower-case `names`, each in the case that it has on disk. The path need not exist."""
    path = directory
    for name in names:
        path = find_child(path, name) or path / name
    return path


def find_split_root(directory: Path) -> Path:
    """Return `directory` if it is a split, and otherwise the only split in it."""
    if _is_split(directory):
        return directory
    splits = sorted(path for path in directory.iterdir() if not is_hidden(path) and _is_split(path))
    if not splits:
        raise DynaFillError(f"{directory} is not a split of the DynaFill dataset: it has no rgb directory")
    if len(splits) > 1:
        raise DynaFillError(f"{directory} holds several splits; import each separately: {', '.join(map(str, splits))}")
    return splits[0]


def _is_split(directory: Path) -> bool:
    return resolve_path_ignoring_case(directory, "rgb").is_dir()


def list_frame_files(directory: Path, suffixes: tuple[str, ...]) -> dict[FrameId, Path]:
    """Return the files in `directory` that have one of `suffixes` by frame. Files with other names are ignored."""
    if not directory.is_dir():
        raise DynaFillError(
            f"{directory}: no such directory; a pair needs rgb and depth, both dynamic and static, and semseg"
        )
    paths_by_frame: dict[FrameId, Path] = {}
    for path in find_files(directory, suffixes):
        frame_id = FrameId.parse(path.stem)
        if frame_id is None:
            continue
        if frame_id in paths_by_frame:
            raise DynaFillError(f"{paths_by_frame[frame_id]} and {path.name} are the same frame: remove one")
        paths_by_frame[frame_id] = path
    if not paths_by_frame:
        raise DynaFillError(f"{directory} has no file named <trajectory>_<frame>{suffixes[0]}")
    return paths_by_frame
