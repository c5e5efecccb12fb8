"""Depth coloring and tiling."""

import numpy as np
import pytest

from dynafill.image.visualization import colorize_depth, colorize_depth_relative, tile_images

DEPTH_M = np.array([[2, 100, 0]], np.float32)


@pytest.mark.parametrize("rgb", [colorize_depth(DEPTH_M), colorize_depth_relative(DEPTH_M, DEPTH_M)])
def test_depth_runs_from_red_to_blue(rgb):
    dominant_channels = rgb[0, :2].argmax(axis=1)
    assert dominant_channels.tolist() == [0, 2]


def test_missing_depth_is_black_on_the_relative_scale():
    assert colorize_depth_relative(DEPTH_M, DEPTH_M)[0, 2].tolist() == [0, 0, 0]


@pytest.mark.parametrize(("shape", "expected_shape"), [((4, 7, 3), (4, 14, 3)), ((4, 8, 3), (8, 8, 3))])
def test_only_wide_images_are_tiled_vertically(shape, expected_shape):
    assert tile_images([np.zeros(shape, np.uint8)] * 2).shape == expected_shape
