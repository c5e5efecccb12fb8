import numpy as np
import pytest

from dynafill.augmentation.depth_clutter import add_random_objects
from dynafill.augmentation.depth_randomization import randomize_depth_scene
from dynafill.augmentation.sensor_artifacts import MERGED_SCANS, add_depth_artifacts, sample_return_mask

CROP_SIZE = (32, 48)
STEP_M = np.tile(np.float32([5, 20]).repeat(24), (32, 1))  # a near surface on the left of a far one


def randomize_ramp(seed):
    """Randomize a ground plane that recedes from 2 m to beyond the sensor's range."""
    depth_m = np.tile(np.geomspace(1000, 2, 64, dtype=np.float32)[:, None], (1, 80))
    rgb = np.random.default_rng(0).random((64, 80, 3), np.float32)
    return randomize_depth_scene(rgb, depth_m, depth_m, CROP_SIZE, np.random.default_rng(seed))


@pytest.fixture(scope="module")
def scenes():
    return [randomize_ramp(seed) for seed in range(100)]


def test_scene_depends_only_on_the_seed(scenes):
    np.testing.assert_equal(randomize_ramp(7), scenes[7])


def test_every_scene_has_measurements_at_the_crop_size(scenes):
    for scene in scenes:
        assert scene.sparse_depth_m.shape == CROP_SIZE
        assert np.count_nonzero(scene.sparse_depth_m) > 10


def test_depth_artifacts_widen_near_objects():
    depths_m = [add_depth_artifacts(STEP_M, MERGED_SCANS, np.random.default_rng(seed)) for seed in range(30)]
    assert 25 < 48 * np.mean(np.less(depths_m, 10)) < 28


def test_most_gaps_are_behind_a_depth_edge():
    masks = [sample_return_mask(STEP_M, MERGED_SCANS, np.random.default_rng(seed)) for seed in range(30)]
    return_rates = np.mean(masks, axis=(0, 1))
    assert return_rates[24] < 0.7 * return_rates[23]


def test_objects_occlude_the_scene_and_take_their_colors_from_the_panoramas():
    blue_panoramas = np.full((1, 16, 16, 3), (0, 0, 128), np.uint8)
    gray = np.full((*CROP_SIZE, 3), 0.5, np.float32)
    rgb, depth_m = add_random_objects(gray, STEP_M, blue_panoramas, np.random.default_rng(0))
    assert (depth_m <= STEP_M).all()
    assert (depth_m < STEP_M).any()
    np.testing.assert_array_equal(rgb[..., 0] == 0, depth_m < STEP_M)


def test_some_scenes_have_no_camera(scenes):
    assert 3 < sum(not scene.rgb.any() for scene in scenes) < 25
