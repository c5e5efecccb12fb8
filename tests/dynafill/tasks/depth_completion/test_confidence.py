import numpy as np
import pytest

from dynafill import Completer
from dynafill.sensors.registry import simulate_sensor
from dynafill.sensors.sparse_sampling import sample_random_points
from dynafill.tasks.depth_completion.confidence import compute_confidence
from tests.support.depth_completion import build_narrow_network

WALL_M = np.full((120, 400), 10, np.float32)


def scan_rows(first_row, row_step):
    sparse_depth_m = np.zeros_like(WALL_M)
    sparse_depth_m[first_row::row_step, ::2] = 10
    return sparse_depth_m


@pytest.mark.parametrize("row_step", [2, 12])
def test_region_above_the_top_beam_has_no_support(row_step):
    confidence = compute_confidence(scan_rows(40, row_step), WALL_M)
    assert not confidence[:30].any()
    assert confidence[39:].all()


@pytest.mark.parametrize("point_count", [1, 5, 50, 500, 20_000])
def test_random_points_support_every_pixel(point_count):
    for seed in range(10):
        assert compute_confidence(sample_random_points(WALL_M, point_count, np.random.default_rng(seed)), WALL_M).all()


def test_border_and_holes_of_a_depth_camera_have_support():
    sparse_depth_m = np.pad(WALL_M[12:-12, 12:-12], 12)
    sparse_depth_m[40:80, 100:300] = 0
    assert compute_confidence(sparse_depth_m, WALL_M).all()


def test_only_kept_measurements_have_full_confidence():
    sparse_depth_m = scan_rows(0, 4)
    sparse_depth_m[60, 60] = 30
    confidence = compute_confidence(sparse_depth_m, WALL_M)
    np.testing.assert_array_equal(confidence == 1, sparse_depth_m == 10)
    assert confidence[60, 60] < 0.1


@pytest.mark.parametrize("sensor", ["beams:32", "points:500"])
def test_confidence_ranks_the_errors(depth_source, completer, sensor):
    sample = depth_source.read_sample(100)
    sparse_depth_m = simulate_sensor(sample, sensor, np.random.default_rng(0))
    depth_m, confidence = completer.complete_with_confidence(sparse_depth_m, sample.rgb, extrapolate=True)
    is_scored = (sparse_depth_m == 0) & (sample.target_depth_m <= 80)
    errors = abs(depth_m / sample.target_depth_m - 1)[is_scored]
    doubtful_errors, confident_errors = np.array_split(errors[confidence[is_scored].argsort()], 2)
    assert doubtful_errors.mean() > 3 * confident_errors.mean()


def test_uncertainty_of_a_downsampled_frame_is_upsampled():
    completer = Completer(build_narrow_network("anchors", parts=["uncertainty"]).eval())
    sparse_depth_m = sample_random_points(WALL_M.repeat(2, axis=0), 50, np.random.default_rng(0))
    confidence = completer.complete_with_confidence(sparse_depth_m).confidence
    uncertainty_m = completer.last_estimate.uncertainty
    assert uncertainty_m.numel() < confidence.size
    assert np.median(confidence) == pytest.approx(0.5 / (0.5 + uncertainty_m.median().item()), rel=0.02)


def test_completer_fills_unsupported_pixels_only_on_request(completer):
    sparse_depth_m = scan_rows(40, 4)
    depth_m, confidence = completer.complete_with_confidence(sparse_depth_m)
    extrapolated_m = completer.complete(sparse_depth_m, extrapolate=True)
    assert extrapolated_m.all()
    assert not depth_m[:30].any()
    np.testing.assert_array_equal(depth_m, extrapolated_m * (confidence > 0))
    np.testing.assert_array_equal(completer.complete(sparse_depth_m), depth_m)
