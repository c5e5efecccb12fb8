"""Validates the images that a caller passes to the Python API, as arrays or as anything that NumPy converts."""

import numpy as np
from numpy.typing import ArrayLike

from dynafill.common.arrays import convert_numeric_array


def convert_rgb_argument(value: ArrayLike) -> np.ndarray:
    """Return `value` as a uint8 array [H, W, 3], or raise `ValueError`."""
    rgb = convert_numeric_array(value, "rgb")
    if rgb.dtype != np.uint8:
        raise ValueError(f"rgb must have dtype uint8, got {rgb.dtype}")
    if rgb.shape[2:] != (3,) or rgb.size == 0:
        raise ValueError(f"rgb must have shape [H, W, 3] with H and W at least 1, got {rgb.shape}")
    return rgb


def convert_mask_argument(value: ArrayLike, size: tuple[int, ...]) -> np.ndarray:
    """Return where `value` is nonzero as a bool array of `size` (H, W), or raise `ValueError`."""
    mask = convert_numeric_array(value, "mask")
    _validate_size(mask, "mask", size)
    return mask != 0


def convert_depth_argument(value: ArrayLike, size: tuple[int, ...] | None = None) -> np.ndarray:
    """Return `value` as a float array [H, W] in meters, of `size` if that is given, or raise `ValueError`."""
    depth_m = convert_numeric_array(value, "depth")
    if depth_m.dtype.kind != "f":
        raise ValueError(
            f"depth must be a float array in meters, got dtype {depth_m.dtype}: "
            "divide it by its units per meter, such as depth / 1000 for millimeters"
        )
    if size is not None:
        _validate_size(depth_m, "depth", size)
    if depth_m.ndim != 2:
        raise ValueError(f"depth must have shape [H, W], got {depth_m.shape}")
    return depth_m


def _validate_size(image: np.ndarray, name: str, size: tuple[int, ...]) -> None:
    if image.shape != size:
        raise ValueError(f"{name} must have shape {size} to match rgb, got {image.shape}")
