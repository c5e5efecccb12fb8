"""Reads masks in the forms that image editors and segmentation tools save."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dynafill.common.errors import DynaFillError
from dynafill.io.file_listing import JPEG_SUFFIXES
from dynafill.io.images import open_image, read_array
from dynafill.io.numpy_files import NUMPY_SUFFIXES

MAX_CLASS_COUNT = 48  # No frame shows more classes, so an image with more gray levels is a soft mask.
MAX_SOFT_EDGE_WIDTH_PX = 4
MAX_TRANSPARENT_ALPHA = 127
MAX_REPORTED_CLASS_COUNT = 8
MAX_VIDEO_BLACK_LEVEL = 24  # of 255: compression noise, and the black of a video whose limited range is not declared
MIN_VIDEO_OBJECT_LEVEL = 100  # of 255: below the 128 of DAVIS's colors, by the error of compression
MAX_VIDEO_GRAY_FRACTION = 0.05  # A frame with more area between those two levels is a photo.


def read_mask_image(path: Path, class_ids: tuple[int, ...] | None) -> np.ndarray:
    """Return the mask in the image or `.npy` file at `path`, [H, W] bool and true on what to remove.

    With `class_ids`, the file is a label image and those classes are masked. Otherwise it is a binary mask: 0 and 1,
    black and white, one color on a transparent background, or palette colors on black.
    """
    is_lossy = path.suffix.lower() in JPEG_SUFFIXES
    if not class_ids:
        values = _reduce_to_one_channel(_read_binary_values(path), path)
        return _threshold_mask(values, is_lossy, path)

    labels = _reduce_to_one_channel(read_array(path), path)
    if is_lossy:
        raise DynaFillError(f"{path} is a JPEG, whose compression corrupts class IDs: use PNG")
    return np.isin(labels, class_ids)


def has_several_palette_colors(path: Path) -> bool:
    """Return whether the file at `path` is a palette image that uses more than one color besides black."""
    if path.suffix.lower() in NUMPY_SUFFIXES:
        return False
    with open_image(path) as image:
        if image.mode != "P" or _is_colored_binary_mask(image):
            return False
        colors = [color for _, color in image.convert("RGB").getcolors() or []]
    object_colors = np.array([color for color in colors if color != (0, 0, 0)])  # [N, 3]
    return len(object_colors) > 1 and not _is_gray(object_colors)


def threshold_video_frame(rgb: np.ndarray, path: Path) -> np.ndarray:
    """Return the mask [H, W] of the white or colored objects on black in `rgb` [H, W, 3], from the video `path`."""
    red, green, blue = cv2.split(rgb)
    brightness = cv2.max(cv2.max(red, green), blue)
    kernel = np.ones((2 * MAX_SOFT_EDGE_WIDTH_PX + 1, 2 * MAX_SOFT_EDGE_WIDTH_PX + 1), np.uint8)
    object_level = cv2.dilate(brightness, kernel)
    is_near_object = object_level >= MIN_VIDEO_OBJECT_LEVEL
    is_dim = (brightness > MAX_VIDEO_BLACK_LEVEL) & ~is_near_object
    if is_dim.mean() > MAX_VIDEO_GRAY_FRACTION:
        raise DynaFillError(f"{path} is not a video of masks: expected white or colored objects on black")
    return is_near_object & (brightness > object_level // 2)


def _read_binary_values(path: Path) -> np.ndarray:
    """Return the stored values at `path`, or for a palette image, its gray levels or the mask of its objects."""
    if path.suffix.lower() in NUMPY_SUFFIXES:
        return read_array(path)
    with open_image(path) as image:
        values = np.array(image)
        if image.mode != "P":
            return values
        colors = np.array(image.convert("RGBA"))
        is_binary = _is_colored_binary_mask(image)
    rgb = colors[..., :-1]
    alpha = colors[..., -1]
    is_opaque = alpha > MAX_TRANSPARENT_ALPHA
    if is_opaque.any() and _is_one_color_on_transparency(rgb, alpha):
        return is_opaque
    if is_binary:
        return values
    is_object = rgb.any(axis=2) & (alpha > 0)
    # A palette of grays holds soft edges or class IDs. Any other gives each object a color, as in DAVIS.
    has_gray_levels = len(np.unique(values[is_object])) > 1 and _is_gray(rgb)
    return rgb[..., 0] if has_gray_levels else is_object


def _is_colored_binary_mask(image: Image.Image) -> bool:
    """Return whether the palette `image` has only the indices 0 and 1, and neither is black or transparent."""
    colors = np.reshape(image.getpalette() or [], (-1, 3))[:2]
    is_opaque = not image.has_transparency_data
    return bool(is_opaque and colors.any(axis=1).sum() == 2 and np.asarray(image).max() <= 1)


def _is_gray(colors: np.ndarray) -> bool:
    return bool((colors == colors[..., :1]).all())


def _reduce_to_one_channel(values: np.ndarray, path: Path) -> np.ndarray:
    if values.ndim == 2:
        return values
    if values.ndim == 3:
        has_alpha = values.shape[2] in (2, 4)
        colors = values[..., :-1] if has_alpha else values
        if has_alpha and _is_one_color_on_transparency(colors, alpha=values[..., -1]):
            return values[..., -1]
        is_red_only = not colors[..., 1:].any()  # CARLA stores labels in the red channel.
        if _is_gray(colors) or is_red_only:
            return colors[..., 0]
    raise DynaFillError(f"{path} is in color: a mask must be black and white, or contain class IDs")


def _is_one_color_on_transparency(colors: np.ndarray, alpha: np.ndarray) -> bool:
    is_opaque = alpha > MAX_TRANSPARENT_ALPHA
    opaque_colors = colors[is_opaque]
    return bool(not is_opaque.all() and (opaque_colors == opaque_colors[:1]).all())


def _threshold_mask(values: np.ndarray, is_lossy: bool, path: Path) -> np.ndarray:
    """Threshold `values` [H, W] at half their range, or raise `DynaFillError` if they are class IDs."""
    max_value = values.max()
    if max_value <= 1 and not is_lossy:
        return values > 0.5
    white_level = 65535 if max_value > 255 else 255
    if is_lossy or (max_value == white_level and _is_soft_mask(values, white_level)):
        return values > white_level / 2

    class_ids = np.unique(values).tolist()
    class_list = ", ".join(map(str, class_ids[:MAX_REPORTED_CLASS_COUNT]))
    if len(class_ids) > MAX_REPORTED_CLASS_COUNT:
        class_list += "…"
    raise DynaFillError(f"{path} contains class IDs ({class_list}): select those to remove with --mask-classes")


def _is_soft_mask(values: np.ndarray, white_level: int) -> bool:
    """Return whether the grays in `values` are soft edges, which are thin or have more levels than classes do."""
    is_gray = (values > 0) & (values < white_level)
    kernel = np.ones((MAX_SOFT_EDGE_WIDTH_PX + 1, MAX_SOFT_EDGE_WIDTH_PX + 1))
    has_gray_region = cv2.erode(is_gray.view(np.uint8), kernel).any()
    return not has_gray_region or len(np.unique(values)) > MAX_CLASS_COUNT
