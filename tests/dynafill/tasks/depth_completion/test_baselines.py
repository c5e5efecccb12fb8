import numpy as np
import pytest

from dynafill.tasks.depth_completion.baselines import load_baseline
from dynafill.tasks.depth_completion.registry import BASELINES

SLOPE_M = np.linspace(5, 150, 40, dtype=np.float32)[:, None].repeat(50, axis=1)


@pytest.fixture
def sparse_slope_m():
    sparse_depth_m = np.zeros_like(SLOPE_M)
    sparse_depth_m[::13, ::7] = SLOPE_M[::13, ::7]
    return sparse_depth_m


def test_linear_recovers_a_slope(sparse_slope_m):
    np.testing.assert_allclose(load_baseline("linear")(sparse_slope_m), SLOPE_M, rtol=1e-5)


def test_nearest_returns_only_measured_values(sparse_slope_m):
    assert set(load_baseline("nearest")(sparse_slope_m).flat) == set(SLOPE_M[::13].flat)


def test_ip_basic_extends_the_near_side_of_an_edge():
    edge_m = np.full((40, 50), 140, np.float32)
    edge_m[:, :25] = 5
    assert load_baseline("ip-basic")(edge_m)[20, [24, 45]] == pytest.approx([5, 140], abs=1e-3)


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_fills_a_frame_from_one_measurement(name):
    sparse_depth_m = np.zeros((90, 90), np.float32)
    sparse_depth_m[80, 3] = 7
    np.testing.assert_allclose(load_baseline(name)(sparse_depth_m), 7, atol=1e-3)
