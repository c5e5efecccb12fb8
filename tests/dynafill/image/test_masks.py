"""Mask dilation."""

import numpy as np

from dynafill.image.masks import dilate_mask


def test_pixel_grows_to_a_square():
    mask = np.pad([[True]], 3)
    np.testing.assert_array_equal(dilate_mask(mask, radius_px=2), np.pad(np.ones((5, 5), bool), 1), strict=True)


def test_true_border_grows_into_the_image():
    expected = np.pad(np.zeros((2, 2), bool), 1, constant_values=True)
    np.testing.assert_array_equal(dilate_mask(np.zeros((4, 4), bool), border_value=True), expected)
