import numpy as np
import pytest

from dynafill import Completer
from dynafill.common.errors import DynaFillError
from dynafill.runs.weights import build_network
from dynafill.sensors.registry import simulate_sensor
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.baselines import load_baseline
from dynafill.tasks.depth_completion.metrics import compute_completion_metrics
from dynafill.tasks.depth_completion.registry import BASELINES, MODELS
from tests.support.localization import require_dino_weights


@pytest.fixture(scope="module")
def samples(depth_source):
    return [depth_source.read_sample(frame_index) for frame_index in range(10, 520, 40)]


@pytest.fixture(scope="module")
def sample_with_holes(depth_source):
    sample = depth_source.read_sample(100)
    return sample._replace(sparse_depth_m=simulate_sensor(sample, "holes", np.random.default_rng(0)))


@pytest.fixture(scope="module")
def resnet_completer():
    config = load_training_config(None, {"model": "early", "width": 4})
    return Completer(build_network(MODELS["early"], config).eval())


@pytest.mark.parametrize("sensor", ["beams:16", "beams:32", "points:200", "points:25%", "holes"])
def test_included_model_beats_every_baseline(samples, completer, sensor):
    rmse_sums_mm = dict.fromkeys(["model", *BASELINES], 0.0)
    for sample in samples:
        sparse_depth_m = simulate_sensor(sample, sensor, np.random.default_rng(0))
        target_depth_m = sample.target_depth_m * (sample.target_depth_m <= 80)
        predictions_m = {name: load_baseline(name)(sparse_depth_m) for name in BASELINES}
        predictions_m["model"] = completer.complete(sparse_depth_m, sample.rgb, extrapolate=True)
        for name, depth_m in predictions_m.items():
            rmse_sums_mm[name] += compute_completion_metrics(depth_m, target_depth_m)["rmse"]
    assert rmse_sums_mm["model"] < 0.95 * min(rmse_sums_mm[name] for name in BASELINES)


def test_image_lowers_the_error_of_the_included_model(samples, completer):
    rmse_sums_mm = np.zeros(2)  # with the image, and without it
    for sample in samples:
        sparse_depth_m = simulate_sensor(sample, "beams:16", np.random.default_rng(0))
        target_depth_m = sample.target_depth_m * (sample.target_depth_m <= 80)
        predictions_m = [completer.complete(sparse_depth_m, rgb, extrapolate=True) for rgb in (sample.rgb, None)]
        rmse_sums_mm += [compute_completion_metrics(depth_m, target_depth_m)["rmse"] for depth_m in predictions_m]
    assert rmse_sums_mm[0] < 0.97 * rmse_sums_mm[1]


@pytest.mark.slow
def test_dino_lowers_the_error_of_very_sparse_depth(samples, completer):
    require_dino_weights()
    dino_completer = Completer.load(use_dino=True)
    rmse_sums_mm = np.zeros(2)  # with DINOv2, and without it
    for sample in samples[::5]:
        sparse_depth_m = simulate_sensor(sample, "points:200", np.random.default_rng(0))
        target_depth_m = sample.target_depth_m * (sample.target_depth_m <= 80)
        predictions_m = [
            candidate.complete(sparse_depth_m, sample.rgb, extrapolate=True)
            for candidate in (dino_completer, completer)
        ]
        rmse_sums_mm += [compute_completion_metrics(depth_m, target_depth_m)["rmse"] for depth_m in predictions_m]
    assert rmse_sums_mm[0] < rmse_sums_mm[1]
    with pytest.raises(DynaFillError, match="DINOv2 needs a color image"):
        dino_completer.complete(np.ones((4, 4)))


def test_other_models_reject_dino(resnet_completer):
    with pytest.raises(DynaFillError, match="only anchors"):
        Completer(resnet_completer.network, use_dino=True)


def test_included_model_keeps_the_measurements(sample_with_holes, completer):
    sparse_depth_m = sample_with_holes.sparse_depth_m
    depth_m = completer.complete(sparse_depth_m, sample_with_holes.rgb)
    assert (depth_m == sparse_depth_m).sum() > 0.99 * np.count_nonzero(sparse_depth_m)


def test_included_model_is_independent_of_the_unit(sample_with_holes, completer):
    depth_m = completer.complete(sample_with_holes.sparse_depth_m, sample_with_holes.rgb)
    scaled_depth = completer.complete(sample_with_holes.sparse_depth_m / 64, sample_with_holes.rgb)
    np.testing.assert_allclose(scaled_depth, depth_m / 64, rtol=1e-3)


def test_nan_means_no_measurement(sample_with_holes, completer):
    sparse_depth_m = sample_with_holes.sparse_depth_m
    depth_with_nan_m = np.where(sparse_depth_m > 0, sparse_depth_m, np.nan)
    np.testing.assert_array_equal(completer.complete(depth_with_nan_m), completer.complete(sparse_depth_m))


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (600, 801)])
def test_one_measurement_fills_a_frame_of_any_size(completer, size):
    sparse_depth_m = np.zeros(size)
    sparse_depth_m[-1, -1] = 2.5
    np.testing.assert_allclose(completer.complete(sparse_depth_m, extrapolate=True), np.full(size, 2.5), rtol=0.01)


@pytest.mark.parametrize(
    ("depth", "rgb", "expected_message"),
    [
        (np.zeros((4, 4)), None, "no valid measurement"),
        (np.ones((4, 4)), np.zeros((4, 6, 3), np.uint8), "image is 6×4, its depth is 4×4"),
        (np.ones((4, 4), np.uint8), None, "float array in meters, got dtype uint8"),
        (np.ones((4, 4), np.uint16), None, "float array in meters, got dtype uint16"),
        (None, None, "depth must be an array of numbers, got None"),
        (np.ones((4, 4, 1)), None, r"depth must have shape .* got \(4, 4, 1\)"),
        (np.ones((4, 4)), np.zeros((4, 4), np.uint8), r"rgb must have shape .* got \(4, 4\)"),
        (np.ones((4, 4)), np.zeros((4, 4, 3)), "rgb must have dtype uint8, got float64"),
    ],
)
def test_complete_rejects_invalid_arrays(completer, depth, rgb, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        completer.complete(depth, rgb)


def test_guided_model_rejects_a_frame_without_rgb(resnet_completer):
    with pytest.raises(DynaFillError, match="needs a color image"):
        resnet_completer.complete(np.ones((4, 4)))


def test_sensor_specific_model_rejects_adaptation(resnet_completer):
    with pytest.raises(DynaFillError, match="such as anchors"):
        resnet_completer.adapt([(np.ones((16, 16)), None)])
