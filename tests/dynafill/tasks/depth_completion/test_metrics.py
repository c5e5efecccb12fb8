import numpy as np
import pytest

from dynafill.tasks.depth_completion.metrics import compute_completion_metrics, find_depth_boundaries


def test_metrics_have_the_units_of_the_benchmarks():
    metrics = compute_completion_metrics(np.float32([[10, 25, 99]]), np.float32([[10, 20, 0]]))
    expected = {
        "rmse": 5000 / 2**0.5,
        "mae": 2500,
        "irmse": 10 / 2**0.5,
        "imae": 5,
        "rel": 0.125,
        "delta1": 50,
        "delta2": 100,
        "delta3": 100,
        "boundary_rmse": 5000 / 2**0.5,
        "boundary_mae": 2500,
    }
    assert metrics == pytest.approx(expected)


def test_boundaries_extend_two_pixels_on_both_sides_of_an_edge():
    depth_m = np.float32([[2] * 5 + [3] * 5])
    assert np.flatnonzero(find_depth_boundaries(depth_m)).tolist() == [3, 4, 5, 6]
