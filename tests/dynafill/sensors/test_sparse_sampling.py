import numpy as np
import pytest

from dynafill.sensors.registry import simulate_sensor


@pytest.mark.parametrize(
    ("sensor", "expected_count"),
    [("points:500", 500), ("points:25%", 256 * 64), ("points:0.0001%", 1), ("points:999999", 256 * 256)],
)
def test_points_are_the_requested_number_of_exact_depths(panel_scene, sensor, expected_count):
    sparse_depth_m = simulate_sensor(panel_scene, sensor, np.random.default_rng(0))
    assert np.count_nonzero(sparse_depth_m) == expected_count
    assert np.count_nonzero(sparse_depth_m == panel_scene.target_depth_m) == expected_count


def test_holes_remove_about_a_quarter_of_the_depth(panel_scene):
    sparse_depth_m = simulate_sensor(panel_scene, "holes", np.random.default_rng(0))
    assert (sparse_depth_m == 0).mean() == pytest.approx(0.25, abs=0.05)
