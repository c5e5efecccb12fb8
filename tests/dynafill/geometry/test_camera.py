"""Pinhole intrinsics."""

import numpy as np
from hypothesis import given

from dynafill.geometry.camera import build_default_intrinsics, scale_intrinsics
from tests.support.strategies import DETERMINISTIC_SETTINGS, IMAGE_SIZES, INTRINSICS


def get_image_corners(size):
    """Return the outer top-left and bottom-right corners as homogeneous columns."""
    height, width = size
    return np.array([[-0.5, -0.5, 1], [width - 0.5, height - 0.5, 1]]).T


@DETERMINISTIC_SETTINGS
@given(INTRINSICS, IMAGE_SIZES, IMAGE_SIZES)
def test_scaled_intrinsics_keep_the_image_corners(intrinsics, size, target_size):
    corner_rays = np.linalg.solve(intrinsics, get_image_corners(size))
    assert np.allclose(scale_intrinsics(intrinsics, size, target_size) @ corner_rays, get_image_corners(target_size))


def test_default_intrinsics_span_90_degrees_on_the_longer_side():
    corner_rays = np.linalg.solve(build_default_intrinsics((50, 100)), get_image_corners((50, 100)))
    assert np.allclose(corner_rays.T, [[-1, -0.5, 1], [1, 0.5, 1]])
