"""Hypothesis strategies for poses and cameras."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from dynafill.geometry.camera import build_intrinsics

# Every run draws the same examples.
DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def build_vector_strategy(*limits):
    """Return a strategy for arrays whose elements lie within plus or minus their entry in `limits`."""
    return st.tuples(*(st.floats(-limit, limit) for limit in limits)).map(np.array)


POSES = build_vector_strategy(1e4, 1e4, 500, 180, 89, 180)
IMAGE_SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))
INTRINSICS = st.builds(build_intrinsics, st.floats(20, 200), st.floats(20, 200), st.floats(10, 30), st.floats(10, 30))
