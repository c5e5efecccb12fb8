"""The dataset's encodings of depth and of classes."""

import io
from pathlib import Path

import cv2
import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.io.images import open_image
from dynafill.recording.labels import CLASS_COLORS, CLASSES, Release, convert_tags_to_classes, get_tag_names

UNKNOWN_COLOR_ID = 255

_CLASS_IDS_BY_COLOR = {color: class_id for class_id, color in enumerate(CLASS_COLORS.values())}
_CLASS_IDS_BY_COLOR[0, 0, 0] = CLASSES.index("unlabelled")
_DARKEST_PALETTE_GRAY = min(red for red, green, blue in CLASS_COLORS.values() if red == green == blue)


def encode_depth_npy(depth_m: np.ndarray) -> bytes:
    """Return the contents of the .npy file for `depth_m` [H, W], which stores depth as a fraction of the sky's.

    The caller writes the bytes, because NumPy's own error for a full disk does not name the cause.
    """
    buffer = io.BytesIO()
    np.save(buffer, depth_m / SKY_DEPTH_M)
    return buffer.getvalue()


def read_depth_npy(path: Path) -> np.ndarray:
    """Return the depth [H, W] in meters, as float64, of the .npy file `path`."""
    try:
        with path.open("rb") as file:
            depth = np.lib.format.read_array(file).squeeze()
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DynaFillError(f"{path} cannot be read: {error}") from None
    if depth.ndim != 2 or depth.dtype.kind != "f":
        raise DynaFillError(f"{path} contains {depth.dtype} {depth.shape}, but depth must be one channel of floats")
    if not 0 <= depth.min() <= depth.max() <= 1:
        raise DynaFillError(
            f"{path} has values from {depth.min():g} to {depth.max():g}, "
            f"but depth must be meters / {SKY_DEPTH_M:g}, from 0 to 1"
        )
    return depth.astype(float) * SKY_DEPTH_M  # float32 would not restore an exported depth exactly.


def read_class_image(path: Path, release: Release | None) -> np.ndarray:
    """Return the class ids [H, W] uint8 of the image `path`, which stores labels or the colors of the class palette.

    Labels are the semantic tags of CARLA's `release`, or class ids if `release` is None.
    """
    with open_image(path) as image:
        labels = np.asarray(image)
        has_colors = labels.ndim == 3 or image.mode == "P"
        rgb = np.asarray(image.convert("RGB")) if has_colors else None

    if rgb is not None and _has_labels_in_red_channel(rgb):
        labels = rgb[..., 0]
    elif rgb is not None:
        classes = _convert_colors_to_classes(rgb)
        is_unknown = classes == UNKNOWN_COLOR_ID
        if not is_unknown.any():
            return classes
        if labels.ndim == 3:  # An indexed image with another palette still has its indices as labels.
            color = tuple(rgb[is_unknown][0].tolist())
            raise DynaFillError(f"{path} has the color {color}, which is not in the palette of the 13 classes")
    return _convert_labels_to_classes(labels, release, path)


def _has_labels_in_red_channel(rgb: np.ndarray) -> bool:
    """Return whether `rgb` has labels in its red channel alone, as CARLA sends them, or as gray levels."""
    red = rgb[..., :1]
    green_and_blue = rgb[..., 1:]
    if red.max() >= _DARKEST_PALETTE_GRAY:
        return False
    return bool(not green_and_blue.any() or (green_and_blue == red).all())


def _convert_colors_to_classes(rgb: np.ndarray) -> np.ndarray:
    classes = np.full(rgb.shape[:2], UNKNOWN_COLOR_ID, np.uint8)
    for color, class_id in _CLASS_IDS_BY_COLOR.items():
        classes[cv2.inRange(rgb, color, color) > 0] = class_id
    return classes


def _convert_labels_to_classes(labels: np.ndarray, release: Release | None, path: Path) -> np.ndarray:
    if labels.dtype == bool:
        raise DynaFillError(f"{path} is a black and white mask, not an image of classes")
    max_label = labels.max()
    if release:
        if max_label >= len(get_tag_names(release)):
            version = ".".join(map(str, release))
            raise DynaFillError(f"{path} has label {max_label}, which CARLA {version} does not have")
        return convert_tags_to_classes(labels, release)
    if max_label >= len(CLASSES):
        raise DynaFillError(
            f"{path} has label {max_label}, but the classes end at {len(CLASSES) - 1}: "
            "if these are the tags of a newer CARLA, set --carla-version"
        )
    return labels.astype(np.uint8)
