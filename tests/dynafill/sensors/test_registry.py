import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.sensors.registry import SENSORS, describe_sensors, resolve_sensor, simulate_sensor, validate_sensor
from tests.support.commands import get_imported_modules

EXAMPLES = [example for spec in SENSORS.values() for example in spec.examples]


def test_registry_does_not_import_numpy():
    assert "numpy" not in get_imported_modules("import dynafill.sensors.registry")


def test_help_text_lists_every_usage():
    assert describe_sensors() == "beams:N, points:N, points:N% or holes"


@pytest.mark.parametrize("sensor", EXAMPLES)
def test_every_example_simulates_sparse_depth(panel_scene, sensor):
    sparse_depth_m = simulate_sensor(panel_scene, sensor, np.random.default_rng(0))
    assert sparse_depth_m.shape == panel_scene.target_depth_m.shape
    assert 0 < np.count_nonzero(sparse_depth_m) < sparse_depth_m.size


@pytest.mark.parametrize(
    "sensor", ["", "radar", "beams", "beams:0", "beams:1000", "beams:5%", "points:0%", "points:101%", "25%", "holes:"]
)
def test_invalid_sensor_is_rejected_with_examples(sensor):
    with pytest.raises(DynaFillError, match=r"unknown sensor .* beams:64, points:500, points:25% or holes"):
        validate_sensor(sensor)


def test_default_sensor_depends_on_the_data(panel_scene):
    assert resolve_sensor(panel_scene, None) == "beams:64"
    assert resolve_sensor(panel_scene._replace(static_depth_m=None), None) == "points:500"


def test_real_measurements_are_used_by_default(panel_scene):
    sample = panel_scene._replace(sparse_depth_m=np.eye(256, dtype=np.float32))
    assert resolve_sensor(sample, None) is None
    assert simulate_sensor(sample, None, np.random.default_rng(0)) is sample.sparse_depth_m


def test_lidar_is_rejected_without_a_static_scene(panel_scene):
    with pytest.raises(DynaFillError, match="dense depth of a recording"):
        simulate_sensor(panel_scene._replace(static_depth_m=None), "beams:16", np.random.default_rng(0))
