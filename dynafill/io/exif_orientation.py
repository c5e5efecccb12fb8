"""Applies the EXIF orientation, which says how a viewer rotates or mirrors the stored pixels, to arrays."""

import numpy as np

UPRIGHT_ORIENTATION = 1
# For each orientation, whether to transpose the stored array, and the axes to reverse after that.
ORIENTATION_STEPS = {
    1: (False, ()),
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


def apply_orientation(stored: np.ndarray, orientation: int | None) -> np.ndarray:
    """Return `stored` [H, W, ...] as a viewer displays it at `orientation`. None is upright."""
    is_transposed, reversed_axes = ORIENTATION_STEPS[orientation or UPRIGHT_ORIENTATION]
    return np.ascontiguousarray(np.flip(stored.swapaxes(0, 1) if is_transposed else stored, reversed_axes))


def revert_orientation(displayed: np.ndarray, orientation: int | None) -> np.ndarray:
    """Return the stored array that a viewer displays as `displayed` [H, W, ...] at `orientation`."""
    is_transposed, reversed_axes = ORIENTATION_STEPS[orientation or UPRIGHT_ORIENTATION]
    flipped = np.flip(displayed, reversed_axes)
    return np.ascontiguousarray(flipped.swapaxes(0, 1) if is_transposed else flipped)


def is_transposing(orientation: int | None) -> bool:
    """Return whether `orientation` exchanges the width and the height."""
    is_transposed, _ = ORIENTATION_STEPS[orientation or UPRIGHT_ORIENTATION]
    return is_transposed
