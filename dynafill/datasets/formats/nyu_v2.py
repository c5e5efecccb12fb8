"""NYUv2, as Ma and Karaman's .h5 files or as images, with one directory for each scene.

Frames of the original size are halved and cropped to 304 × 228 pixels, as in the depth completion papers.
"""

import re
from functools import partial
from pathlib import Path

import cv2
import h5py
import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_samples import DepthEntry, DepthSample, validate_depth_images
from dynafill.datasets.formats.base import FormatSpec
from dynafill.geometry.camera import build_intrinsics, scale_intrinsics
from dynafill.image.resize import resize_image
from dynafill.io.depth_images import read_depth_image
from dynafill.io.file_listing import IMAGE_SUFFIXES
from dynafill.io.images import read_rgb_image

ORIGINAL_SIZE = (480, 640)
ORIGINAL_INTRINSICS = build_intrinsics(518.858, 519.470, 325.582, 253.736)
HALF_SIZE = (240, 320)
CROPPED_ROW_COUNT = 6  # at the top, and again at the bottom, of the halved frame
CROPPED_COLUMN_COUNT = 8  # at each side
NYU_DEPTH_SCALE = 1000.0  # units per meter
FILE_GLOBS = ("[!.]*.*", "*/[!.]*.*", "*/*/[!.]*.*")  # files that are not hidden, up to two directories deep

# From the pattern of a depth image's stem to the template of its color image's stem.
RGB_STEM_TEMPLATES = {r"sync_depth_(\d+)": r"rgb_\1", r"(\d+)_depth": r"\1_colors"}


def list_nyu_entries(directory: Path) -> list[DepthEntry]:
    """List the samples in `directory`: its .h5 files if it has any, and otherwise its pairs of images."""
    paths = sorted(path for pattern in FILE_GLOBS for path in directory.glob(pattern))
    hdf5_paths = [path for path in paths if path.suffix.lower() == ".h5"]
    if hdf5_paths:
        return [DepthEntry(path.stem, path.parent.name, partial(_read_hdf5_sample, path)) for path in hdf5_paths]
    return _list_image_entries([path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES])


def _list_image_entries(image_paths: list[Path]) -> list[DepthEntry]:
    """Pair each depth image with its color image, which is in the same directory or in rgb/ beside it."""
    paths_by_location = {(path.parent, path.stem.lower()): path for path in image_paths}
    entries = []
    for (directory, stem), depth_path in paths_by_location.items():
        rgb_stem = _get_rgb_stem(stem)
        if rgb_stem is None:
            continue
        rgb_path = paths_by_location.get((directory, rgb_stem))
        rgb_path = rgb_path or paths_by_location.get((directory.parent / "rgb", rgb_stem))
        if rgb_path is None:
            raise DynaFillError(f"{depth_path} has no color image named {rgb_stem}, in its directory or in ../rgb/")
        scene_directory = directory if rgb_path.parent == directory else directory.parent
        read_sample = partial(_read_image_sample, rgb_path, depth_path)
        entries.append(DepthEntry(rgb_path.stem, scene_directory.name, read_sample))
    return entries


def _get_rgb_stem(stem: str) -> str | None:
    """Return the stem of the matching color image, or None if `stem` is not that of a depth image."""
    for pattern, template in RGB_STEM_TEMPLATES.items():
        match = re.fullmatch(pattern, stem)
        if match:
            return match.expand(template)
    return None


def read_hdf5_frame(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the image [H, W, 3] and the depth [H, W] in meters of the .h5 file `path`."""
    try:
        with h5py.File(path) as file:
            rgb = file["rgb"][:].transpose(1, 2, 0).astype(np.uint8, copy=False)  # stored as [3, H, W]
            depth_m = file["depth"][:].astype(np.float32)
    except (OSError, KeyError, ValueError):
        raise DynaFillError(f"{path} is not a frame of NYUv2: expected the datasets `rgb` and `depth`") from None
    return np.ascontiguousarray(rgb), depth_m


def _read_hdf5_sample(path: Path) -> DepthSample:
    return _create_sample(path.stem, *read_hdf5_frame(path))


def _read_image_sample(rgb_path: Path, depth_path: Path) -> DepthSample:
    rgb = read_rgb_image(rgb_path)
    depth_m = read_depth_image(depth_path) / NYU_DEPTH_SCALE
    return _create_sample(rgb_path.stem, rgb, depth_m.astype(np.float32))


def _create_sample(name: str, rgb: np.ndarray, depth_m: np.ndarray) -> DepthSample:
    """Apply the standard preprocessing. A frame of another size is already preprocessed, with unknown intrinsics."""
    validate_depth_images(name, rgb, None, depth_m)
    if depth_m.shape != ORIGINAL_SIZE:
        return DepthSample(name, rgb, depth_m)

    crop = np.s_[CROPPED_ROW_COUNT:-CROPPED_ROW_COUNT, CROPPED_COLUMN_COUNT:-CROPPED_COLUMN_COUNT]
    crop_offset = [[0, 0, CROPPED_COLUMN_COUNT], [0, 0, CROPPED_ROW_COUNT], [0, 0, 0]]
    return DepthSample(
        name=name,
        rgb=resize_image(rgb, HALF_SIZE)[crop],
        target_depth_m=resize_image(depth_m, HALF_SIZE, cv2.INTER_NEAREST_EXACT)[crop],
        intrinsics=scale_intrinsics(ORIGINAL_INTRINSICS, ORIGINAL_SIZE, HALF_SIZE) - crop_offset,
    )


FORMAT = FormatSpec(description="NYUv2", list_depth_entries=list_nyu_entries)
