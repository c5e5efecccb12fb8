import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from dynafill.io.exif_orientation import apply_orientation, revert_orientation

STORED = np.arange(6, dtype=np.uint8).reshape(2, 3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow_and_can_be_reverted(orientation):
    image = Image.fromarray(STORED)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    displayed = np.array(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(apply_orientation(STORED, orientation), displayed)
    np.testing.assert_array_equal(revert_orientation(displayed, orientation), STORED)
