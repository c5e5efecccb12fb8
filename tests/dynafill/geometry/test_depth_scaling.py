"""Scaling small scenes to the size of a street."""

import numpy as np
import pytest

from dynafill.geometry.depth_scaling import scale_motion, update_depth_scale_factor
from dynafill.recording.poses import convert_pose_to_matrix


@pytest.mark.parametrize(
    ("depth_m", "previous_factor", "expected_factor"),
    [
        pytest.param(0, 0, 0, id="no measurement yet"),
        pytest.param(20, 0, 1, id="street"),
        pytest.param(1, 0, 5, id="room"),
        pytest.param(0.01, 0, 16, id="upper limit"),
        pytest.param(2, 5, 5, id="small change"),
        pytest.param(20, 5, 1, id="large change"),
    ],
)
def test_scale_factor_follows_the_median_depth_with_hysteresis(depth_m, previous_factor, expected_factor):
    assert update_depth_scale_factor(np.full((8, 8), depth_m, np.float32), previous_factor) == expected_factor


def test_scaled_motion_changes_only_the_translation():
    motion = convert_pose_to_matrix(np.array([1, 2, 3, 10, 20, 30]))
    assert np.allclose(scale_motion(motion, 4), convert_pose_to_matrix(np.array([4, 8, 12, 10, 20, 30])))
