"""Reading masks and label images."""

import cv2
import numpy as np
import pytest
from PIL import Image

from dynafill.common.errors import DynaFillError
from dynafill.io.mask_images import read_mask_image

MASK = np.zeros((40, 60), bool)
MASK[8:24, 16:40] = True
WHITE_ON_BLACK = MASK.astype(np.uint8) * 255
ZEROS = np.zeros_like(WHITE_ON_BLACK)
ALPHA_WITH_TRANSPARENT_ROW = np.full_like(WHITE_ON_BLACK, 255)
ALPHA_WITH_TRANSPARENT_ROW[0] = 0
LABELS = np.where(MASK, 10, 7).astype(np.uint8)
LABELS[0] = 255

MASK_ENCODINGS = {
    "1-bit": MASK,
    "0 and 1": MASK.astype(np.uint8),
    "0 and 255": WHITE_ON_BLACK,
    "16-bit": MASK.astype(np.uint16) * 65535,
    "RGB": np.dstack([WHITE_ON_BLACK] * 3),
    "alpha channel": np.dstack([ZEROS, ZEROS, ZEROS, WHITE_ON_BLACK]),
    "RGBA with a transparent row": np.dstack([WHITE_ON_BLACK] * 3 + [ALPHA_WITH_TRANSPARENT_ROW]),
    "soft edges": cv2.GaussianBlur(WHITE_ON_BLACK, (3, 3), 0.5),
}


@pytest.fixture
def save_image(tmp_path):
    def save_array(array, name="a.png"):
        Image.fromarray(array).save(tmp_path / name)
        return tmp_path / name

    return save_array


@pytest.mark.parametrize("encoding", MASK_ENCODINGS)
def test_each_png_encoding_gives_the_same_mask(save_image, encoding):
    np.testing.assert_array_equal(read_mask_image(save_image(MASK_ENCODINGS[encoding]), None), MASK)


def test_palette_mask_is_read_by_color(tmp_path):
    image = Image.fromarray((~MASK).astype(np.uint8))
    image.putpalette([255, 255, 255, 0, 0, 0])
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_mask_image(tmp_path / "a.png", None), MASK)


def test_black_on_a_transparent_palette_color_is_masked(tmp_path):
    image = Image.fromarray(MASK.astype(np.uint8))
    image.putpalette([255, 255, 255, 0, 0, 0])
    image.save(tmp_path / "a.png", transparency=0)
    np.testing.assert_array_equal(read_mask_image(tmp_path / "a.png", None), MASK)


def test_jpeg_mask_is_thresholded(save_image):
    np.testing.assert_array_equal(read_mask_image(save_image(WHITE_ON_BLACK, "a.jpg"), None), MASK)


def test_float_array_is_thresholded(tmp_path):
    np.save(tmp_path / "a.npy", MASK.astype(float))
    np.testing.assert_array_equal(read_mask_image(tmp_path / "a.npy", None), MASK)


def test_black_image_masks_nothing(save_image):
    assert not read_mask_image(save_image(ZEROS), None).any()


@pytest.mark.parametrize("image", [LABELS, np.dstack([LABELS, ZEROS, ZEROS])], ids=["gray", "red channel"])
def test_selected_classes_are_masked(save_image, image):
    np.testing.assert_array_equal(read_mask_image(save_image(image), (4, 10)), MASK)


def test_label_image_requires_class_ids(save_image):
    with pytest.raises(DynaFillError, match="--mask-classes"):
        read_mask_image(save_image(LABELS), None)


def test_color_image_is_rejected(save_image):
    with pytest.raises(DynaFillError, match="in color"):
        read_mask_image(save_image(np.dstack([ZEROS, LABELS, LABELS])), (10,))


def test_jpeg_label_image_is_rejected(save_image):
    with pytest.raises(DynaFillError, match="use PNG"):
        read_mask_image(save_image(LABELS, "a.jpg"), (10,))
