"""Decoding depth, compared with the output of CARLA's own converters for real frames."""

import numpy as np
import pytest
from PIL import Image

from carla_capture.client.sensors.depth import decode_depth

RAW_SENSOR = 2
LINEAR_SENSOR = 3
LOGARITHMIC_SENSOR = 4


@pytest.mark.parametrize("file_name", ["00001235.png", "00001237.png"])
def test_decoded_depth_matches_carlas_converters(samples_directory, file_name):
    def read_rgba(sensor_number):
        path = next((samples_directory / "carla_raw").rglob(f"sensor_{sensor_number}/{file_name}"))
        return np.array(Image.open(path).convert("RGBA"))[::3, ::3]

    rgba = read_rgba(RAW_SENSOR)
    depth_m = decode_depth(np.ascontiguousarray(rgba[..., [2, 1, 0, 3]]))

    documented_depth_m = rgba[..., :3] @ [1, 2**8, 2**16] * 1000 / (2**24 - 1)
    assert np.abs(depth_m - documented_depth_m).max() < 2**-14
    linear_levels = depth_m * 0.255
    assert np.abs(linear_levels - read_rgba(LINEAR_SENSOR)[..., 0]).max() <= 1.001
    logarithmic_levels = 255 * (1 + np.log(depth_m / 1000) / 5.70378).clip(0.005, 1)
    assert np.abs(logarithmic_levels - read_rgba(LOGARITHMIC_SENSOR)[..., 0]).max() <= 1.001
