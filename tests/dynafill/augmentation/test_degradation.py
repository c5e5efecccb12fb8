import numpy as np
import pytest

from dynafill.augmentation.degradation import ClipDegradation, sample_clip_degradation
from dynafill.datasets.paired_frames import PairedFrame

SIZE = (48, 64)


@pytest.fixture
def frame():
    """A frame without dynamic objects, so its input equals its target."""
    rng = np.random.default_rng(0)
    rgb = rng.random((*SIZE, 3), np.float32)
    depth_m = rng.uniform(1, 100, SIZE).astype(np.float32)
    return PairedFrame(0, rgb, np.zeros(SIZE, np.uint8), np.zeros(SIZE, bool), depth_m, rgb, depth_m, np.eye(4))


def test_default_degradation_changes_nothing(frame):
    np.testing.assert_equal(ClipDegradation().degrade_frame(frame, 0), frame)


def test_camera_noise_is_the_same_in_input_and_target(frame):
    degraded = ClipDegradation(camera_noise=1).degrade_frame(frame, 0)
    assert not np.array_equal(degraded.rgb, frame.rgb)
    assert np.array_equal(degraded.rgb, degraded.target_rgb)


def test_occluders_change_exactly_the_masked_input_pixels(frame):
    degraded = ClipDegradation().ensure_occluders().degrade_frame(frame, 0)
    assert degraded.mask.any()
    assert np.array_equal((degraded.rgb != frame.rgb).any(axis=2), degraded.mask)
    assert np.array_equal(degraded.target_rgb, frame.target_rgb)


def test_sensor_range_limits_only_the_input_depth(frame):
    degraded = ClipDegradation(max_range_m=25).degrade_frame(frame, 0)
    assert np.array_equal(degraded.depth_m > 0, frame.depth_m <= 25)
    assert np.array_equal(degraded.target_depth_m, frame.target_depth_m)


def test_clip_without_a_sensor_has_no_depth_at_all(frame):
    degraded = ClipDegradation(max_range_m=0, depth_noise=1).degrade_frame(frame, 0)
    assert not degraded.depth_m.any()
    assert not degraded.target_depth_m.any()


def test_two_clips_in_three_keep_their_exact_motion():
    rng = np.random.default_rng(0)
    is_exact = [sample_clip_degradation(rng).motion_noise == 0 for _ in range(1000)]
    assert np.mean(is_exact) == pytest.approx(2 / 3, abs=0.05)
