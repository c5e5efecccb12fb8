"""The mapping from the tags of each CARLA release to the 13 classes."""

import numpy as np
import pytest
from PIL import Image

from dynafill.recording.labels import (
    CLASS_COLORS,
    CLASSES,
    compute_dynamic_mask,
    convert_tags_to_classes,
    parse_release,
)

# The tags of each class, in the order of the classes.
ORIGINAL_TAGS = "0; 1; 2; 3; 4; 5; 6; 7; 8; 9; 10; 11; 12"
LEGACY_TAGS = "0 13 21; 1; 2 17; 3 14 15 16 19 20; 4; 5; 6; 7; 8; 9 22; 10; 11; 12 18"
CURRENT_TAGS = "0 11 23; 3; 5 28; 22 25 26 27 20 21; 12 13; 6; 24; 1; 2; 9 10; 14 15 16 17 18 19; 4; 8 7"


@pytest.mark.parametrize(
    ("version", "tags_by_class"),
    {
        "0.8.2": ORIGINAL_TAGS,
        "0.9.9": ORIGINAL_TAGS,
        "0.9.10": LEGACY_TAGS,
        "0.9.13": LEGACY_TAGS,
        "0.9.14": CURRENT_TAGS,
        "0.9.16": CURRENT_TAGS,
    }.items(),
)
def test_tags_of_each_release_map_to_the_classes(version, tags_by_class):
    expected = [CLASSES.index("other")] * 256
    for class_id, tags in enumerate(tags_by_class.split(";")):
        for tag in tags.split():
            expected[int(tag)] = class_id
    assert convert_tags_to_classes(np.arange(256), parse_release(version)).tolist() == expected


@pytest.mark.parametrize(("version", "expected"), [("0.9.15-dirty", (0, 9, 15)), ("294096eb1", None)])
def test_release_is_parsed_from_a_server_version(version, expected):
    assert parse_release(version) == expected


@pytest.mark.parametrize("file_name", ["00001235.png", "00001237.png"])
def test_real_tags_get_the_colors_that_carla_renders(samples_directory, file_name):
    def read_sensor_image(sensor_number):
        path = next((samples_directory / "carla_raw").rglob(f"sensor_{sensor_number}/{file_name}"))
        return np.array(Image.open(path).convert("RGB"))[::3, ::3]

    palette = np.array(list(CLASS_COLORS.values()))
    palette[0] = 0  # CARLA renders unlabeled pixels in black, where this project uses the sky's color.
    classes = convert_tags_to_classes(read_sensor_image(5)[..., 0], (0, 9, 9))
    np.testing.assert_array_equal(palette[classes], read_sensor_image(6))
    assert compute_dynamic_mask(classes).any()


def test_real_tags_of_carla_0_8_mask_the_hood_but_not_the_road(samples_directory):
    paths = sorted((samples_directory / "carla_lyft").rglob("CameraSeg/*.png"))
    assert len(paths) == 3
    for path in paths:
        tags = np.array(Image.open(path))[..., 0]
        classes = convert_tags_to_classes(tags, (0, 8, 2))
        np.testing.assert_array_equal(classes, tags)
        assert compute_dynamic_mask(classes)[560:, 300:500].all()
        assert np.isin(classes[450:480, 350:450], (CLASSES.index("road line"), CLASSES.index("road"))).all()
        # The current numbering would miss the hood.
        assert not compute_dynamic_mask(convert_tags_to_classes(tags))[560:].any()
