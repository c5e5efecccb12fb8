import numpy as np
import pytest

from dynafill import Completer
from dynafill.common.errors import DynaFillError
from dynafill.sensors.sparse_sampling import sample_random_points
from dynafill.tasks.depth_completion import adaptation
from dynafill.tasks.depth_completion.metrics import compute_completion_metrics
from tests.support.depth_completion import capture_inputs
from tests.support.localization import require_dino_weights


@pytest.mark.slow
def test_adaptation_learns_a_new_scene_type_from_its_measurements(monkeypatch):
    """In vertical stripes, only the measurements above and below a pixel predict it, unlike in a street."""
    monkeypatch.setattr(adaptation, "STEP_COUNT", 25)
    stripe_depths_m = np.random.default_rng(0).uniform(4, 9, (1, 40)).astype(np.float32)
    target_depth_m = stripe_depths_m.repeat(4, axis=1).repeat(160, axis=0)
    sparse_depth_m = sample_random_points(target_depth_m, 1500, np.random.default_rng(0))
    completer = Completer.load()
    initial_rmse_mm = compute_completion_metrics(completer.complete(sparse_depth_m), target_depth_m)["rmse"]

    completer.adapt([(sparse_depth_m, None)])

    adapted_rmse_mm = compute_completion_metrics(completer.complete(sparse_depth_m), target_depth_m)["rmse"]
    assert adapted_rmse_mm < 0.9 * initial_rmse_mm


def test_adaptation_keeps_the_initial_weights_if_the_error_rises(lidar_samples, completer, monkeypatch, caplog):
    monkeypatch.setattr(adaptation, "STEP_COUNT", 2)
    monkeypatch.setattr(adaptation, "LEARNING_RATE", 0.1)
    frame = (lidar_samples[0].sparse_depth_m, lidar_samples[0].rgb)
    adapted_completer = Completer.load()

    with caplog.at_level("INFO", "dynafill"):
        adapted_completer.adapt([frame])

    assert "the initial weights are kept" in caplog.text
    np.testing.assert_array_equal(adapted_completer.complete(*frame), completer.complete(*frame))


@pytest.mark.slow
def test_adaptation_uses_the_descriptors_of_dino(lidar_samples, monkeypatch):
    require_dino_weights()
    monkeypatch.setattr(adaptation, "STEP_COUNT", 1)
    completer = Completer.load(use_dino=True)
    calls = capture_inputs(completer.network)

    completer.adapt([(lidar_samples[0].sparse_depth_m, lidar_samples[0].rgb)])

    assert [bool(inputs.descriptors.any()) for (inputs,) in calls] == [True] * 3  # validation, training, validation
    with pytest.raises(DynaFillError, match="DINOv2 needs a color image"):
        completer.adapt([(lidar_samples[0].sparse_depth_m, None)])


def test_adaptation_rejects_frames_with_too_few_measurements():
    with pytest.raises(DynaFillError, match="at least 100 measurements"):
        Completer.load().adapt([(np.ones((9, 9)), None)])
