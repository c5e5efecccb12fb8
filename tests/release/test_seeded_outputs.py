"""Seeded commands give the outputs that a release gave, up to the rounding of different CPUs."""

import shutil

import numpy as np
import pytest

from tests.release import scenarios
from tests.support.recordings import read_datasets

RELEASE_SETTINGS = {  # the upgrade steps of the changelog
    "fast": "revision: 1\n",
    "nl3a": "prefill: none\ncrop_placement: far\nrestore_measurements: true\n",
}
MAX_SKETCH_ERROR = 2e-3  # relative to the norm of the sketch


@pytest.fixture
def recordings_directory(release_directory, tmp_path):
    for name in scenarios.SEEDS:
        shutil.copy(release_directory / name, tmp_path)
    return tmp_path


@pytest.mark.slow
def test_capture_matches_the_release(release_directory, tmp_path):
    scenarios.capture_recording(tmp_path, "train.h5")
    actual_datasets = read_datasets(tmp_path / "train.h5")
    for name, reference in read_datasets(release_directory / "train.h5").items():
        actual = actual_datasets[name]
        assert actual.dtype == reference.dtype, name
        assert actual.shape == reference.shape, name
        if reference.dtype.kind in "fiu":
            tolerance = 1 if name.endswith("rgb") else 1e-3
            assert np.isclose(np.float64(actual), reference, rtol=1e-3, atol=tolerance).mean() > 0.99, name
        elif not reference.dtype.names:
            np.testing.assert_array_equal(actual, reference, err_msg=name)


@pytest.mark.parametrize("model", scenarios.TRAINING_OPTIONS)
def test_training_matches_the_release(recordings_directory, expected, request, model):
    if model in scenarios.VGG_MODELS:
        request.getfixturevalue("vgg_layers")
    run_directory = recordings_directory / "runs" / model
    scenarios.train_model(recordings_directory, model, run_directory, RELEASE_SETTINGS.get(model, ""))
    expected_sketch = np.array(expected["sketches"][model]["trained"])
    error = np.linalg.norm(scenarios.sketch_checkpoint(run_directory) - expected_sketch)
    assert error < MAX_SKETCH_ERROR * np.linalg.norm(expected_sketch)


@pytest.mark.parametrize("model", scenarios.EVALUATED_MODELS)
@pytest.mark.usefixtures("model_results")
def test_metrics_match_the_release(release_directory, expected, tmp_path, model):
    metrics = scenarios.evaluate_model(release_directory, model, tmp_path / "report")
    assert metrics == pytest.approx(expected["metrics"][model], rel=2e-3)


@pytest.mark.slow
def test_localization_matches_the_release(release_directory, expected, tmp_path):
    matches = scenarios.localize_frames(release_directory, tmp_path / "index", tmp_path / "matches")
    assert matches == expected["matches"]


@pytest.mark.parametrize("town", scenarios.TOWNS)
def test_opendrive_matches_the_release(expected, town):
    assert scenarios.hash_opendrive(town) == expected["opendrive_sha256"][town]


def test_plan_matches_the_release(expected, tmp_path):
    assert scenarios.plan_town("random:3", tmp_path / "plan.json") == expected["plan_sha256"]
