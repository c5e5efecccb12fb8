import numpy as np
import pytest
from PIL import Image

from dynafill.common.errors import DynaFillError
from dynafill.datasets.formats.dynafill.images import read_class_image
from dynafill.recording.labels import CLASS_COLORS

CLASS_IDS = np.arange(13, dtype=np.uint8)[None]
CURRENT_TAGS = np.array([[11, 3, 5, 22, 13, 6, 24, 1, 2, 10, 15, 4, 7]], np.uint8)  # one for each class
PALETTE = np.array(list(CLASS_COLORS.values()), np.uint8)


def create_indexed_image(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    return image


CLASS_IMAGES = {
    "16 bits": Image.fromarray(CLASS_IDS.astype(np.uint16)),
    "red channel": Image.fromarray(CLASS_IDS[..., None] * np.array([1, 0, 0], np.uint8)),
    "gray": Image.fromarray(np.dstack([CLASS_IDS] * 3)),
    "class colors": Image.fromarray(PALETTE[CLASS_IDS]),
    "reordered palette": create_indexed_image(12 - CLASS_IDS, PALETTE[::-1]),
    "other palette": create_indexed_image(CLASS_IDS, PALETTE + 1),
}


@pytest.mark.parametrize("image", CLASS_IMAGES.values(), ids=CLASS_IMAGES)
def test_every_encoding_gives_the_same_classes(tmp_path, image):
    image.save(tmp_path / "labels.png")
    assert np.array_equal(read_class_image(tmp_path / "labels.png", None), CLASS_IDS)


def test_tags_are_converted_for_their_release(tmp_path):
    Image.fromarray(CURRENT_TAGS).save(tmp_path / "labels.png")
    assert np.array_equal(read_class_image(tmp_path / "labels.png", (0, 9, 15)), CLASS_IDS)


def test_tag_that_the_release_lacks_is_rejected(tmp_path):
    Image.fromarray(CURRENT_TAGS).save(tmp_path / "labels.png")
    with pytest.raises(DynaFillError, match="label 24"):
        read_class_image(tmp_path / "labels.png", (0, 9, 13))


def test_real_raw_and_colorized_images_give_the_same_classes(samples_directory):
    raw_path = min((samples_directory / "carla_raw").rglob("sensor_5/*.png"))
    colorized_path = min((samples_directory / "carla_raw").rglob("sensor_6/*.png"))
    assert np.array_equal(read_class_image(raw_path, None), read_class_image(colorized_path, None))
