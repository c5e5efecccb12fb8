"""Converts the arguments of the Python API to NumPy arrays."""

import numpy as np
from numpy.typing import ArrayLike

NUMERIC_DTYPE_KINDS = "biuf"  # bool, signed, unsigned and float


def convert_numeric_array(value: ArrayLike, name: str) -> np.ndarray:
    """Return `value` as an array of numbers, or raise a `ValueError` that names the parameter `name`."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # a ragged list, or a tensor on a GPU or with a gradient
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in NUMERIC_DTYPE_KINDS:
        actual_type = "None" if value is None else type(value).__name__
        raise ValueError(f"{name} must be an array of numbers, got {actual_type}")
    return array
