"""Filling the windows of vehicle masks."""

import numpy as np

from carla_capture.client.sensors.semantic_segmentation import find_mask_holes


def test_mask_holes_include_windows_but_not_the_space_under_a_car():
    window = np.zeros((8, 9), bool)
    window[2:4, 3:6] = True
    car = np.zeros((8, 9), bool)
    car[1:7, 1:8] = True
    car[window] = False
    car[5:7, 3:6] = False  # between the wheels
    assert np.array_equal(find_mask_holes(car), window)
