"""Reads depth maps: 16-bit and float images, PFM, OpenEXR and NumPy files."""

from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from dynafill.common.errors import DynaFillError
from dynafill.io.file_listing import ARRAY_SUFFIXES, IMAGE_SUFFIXES, find_files, list_files
from dynafill.io.images import open_image
from dynafill.io.numpy_files import NUMPY_SUFFIXES, read_numpy_array, validate_value_count

DEPTH_ONLY_SUFFIXES = (".npz", ".exr", ".pfm")
DEPTH_SUFFIXES = (*ARRAY_SUFFIXES, *DEPTH_ONLY_SUFFIXES)
NO_READING_VALUE = 2**16 - 1  # 7-Scenes and several depth cameras write it where they measured nothing.
EXR_BACKGROUND_VALUE = 65504  # Renderers write the largest half float, or more, where a ray hits nothing.
EXR_DEPTH_CHANNEL_NAMES = ("z", "depth")


def read_depth_image(path: Path) -> np.ndarray:
    """Return the depth map [H, W] in the file `path`, in its stored type and unit, with 0 for `NO_READING_VALUE`."""
    suffix = path.suffix.lower()
    if suffix in NUMPY_SUFFIXES:
        depth = read_numpy_array(path, "depth")
    elif suffix == ".exr":
        depth = _read_exr_depth(path)
    else:
        with open_image(path) as image:
            depth = np.array(image)
    if depth.ndim != 2 or depth.itemsize == 1 or depth.size == 0:
        raise DynaFillError(
            f"{path} contains {depth.dtype} {depth.shape}, but depth must be one channel of 16 bits or floats"
        )
    if depth.dtype != np.float16:  # Its range ends below this value.
        depth[depth == NO_READING_VALUE] = 0
    return depth


def has_depth_encoding(path: Path) -> bool:
    """Return whether `path` is an array file, or an image whose header declares one channel of more than 8 bits."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return True
    try:
        with Image.open(path) as image:
            return image.mode.startswith(("I", "F"))
    except (UnidentifiedImageError, Image.DecompressionBombError, ValueError):
        return False  # The reader of the frame reports the cause.


def list_depth_files(directory: Path) -> list[Path]:
    """Return the depth files in `directory`, in frame order, without 8-bit previews of files in other formats."""
    if not find_files(directory, DEPTH_ONLY_SUFFIXES):
        return list_files(directory, ARRAY_SUFFIXES)
    array_paths = find_files(directory, ARRAY_SUFFIXES)
    has_arrays = bool(array_paths) and has_depth_encoding(array_paths[0])
    return list_files(directory, ARRAY_SUFFIXES if has_arrays else DEPTH_ONLY_SUFFIXES)


def _read_exr_depth(path: Path) -> np.ndarray:
    """Return the channel named for depth, or else the value that all channels except alpha share."""
    import OpenEXR  # Capture imports this module, and does not install this package.

    try:
        first_corner, last_corner = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
        width, height = (last_corner.astype(int) - first_corner + 1).tolist()
        validate_value_count((height, width), path)
        channels = OpenEXR.File(str(path), separate_channels=True).channels()
    except (RuntimeError, ValueError):
        raise DynaFillError(f"{path} is damaged, or is not an OpenEXR file") from None

    depth_names = [name for name in channels if name.lower().split(".")[-1] in EXR_DEPTH_CHANNEL_NAMES]
    if len(depth_names) > 1:  # Normals and positions also have a Z channel.
        depth_names = [name for name in depth_names if "depth" in name.lower()]
    planes = [channels[name].pixels for name in depth_names or channels if name != "A"]
    if not planes or not all(np.array_equal(plane, planes[0], equal_nan=True) for plane in planes[1:]):
        raise DynaFillError(f"{path} has the channels {sorted(channels)}, which differ: expected one, or one named Z")
    return np.where(planes[0] >= EXR_BACKGROUND_VALUE, 0, planes[0]).astype(np.float32)
