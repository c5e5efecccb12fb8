"""The fraction of an actor that its mask misses, on synthetic images."""

import numpy as np
import pytest

from carla_capture.client.sensors.semantic_segmentation import TAG_CHANNEL
from carla_capture.client.silhouettes import compute_unmasked_fraction
from dynafill.recording.labels import CURRENT_RELEASE, Tag

SKY_LEVEL = 200


@pytest.mark.parametrize(
    ("first_masked_row", "sky_change", "expected"), [(20, 0, 0), (20, 10, 0), (31, 0, 0.5), (20, 40, np.nan)]
)
def test_missing_part_is_measured_unless_the_sky_changes(first_masked_row, sky_change, expected):
    color, depth, semantic = np.zeros((3, 64, 64, 4), np.uint8)
    color[:] = SKY_LEVEL
    sky = color + sky_change
    color[20:40, 10:50] = 50
    depth[:] = 255
    depth[first_masked_row:40, 10:50] = 1
    semantic[first_masked_row:40, 10:50, TAG_CHANNEL] = Tag.CAR
    fraction = compute_unmasked_fraction([color, depth, semantic], sky, CURRENT_RELEASE)
    assert fraction == pytest.approx(expected, nan_ok=True)
