import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_samples import EmptyDepthError, validate_depth_images

RGB = np.zeros((2, 3, 3), np.uint8)
DEPTH_M = np.ones((2, 3), np.float32)


def test_different_sizes_are_all_reported():
    with pytest.raises(DynaFillError, match="frame a differ: its image is 3×2, its depth is 2×3"):
        validate_depth_images("a", RGB, DEPTH_M.T)


@pytest.mark.parametrize("invalid_value", [0, -1, np.nan, np.inf])
def test_depth_without_a_valid_pixel_is_rejected(invalid_value):
    with pytest.raises(EmptyDepthError, match="the ground truth of frame a has no valid measurement"):
        validate_depth_images("a", RGB, DEPTH_M, np.full_like(DEPTH_M, invalid_value))


def test_error_type_replaces_the_default():
    with pytest.raises(ValueError, match="the depth of the frame"):
        validate_depth_images("", None, np.zeros_like(DEPTH_M), error_type=ValueError)
