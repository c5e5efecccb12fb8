import numpy as np
import pytest

from carla_capture.client.lockstep import reject_near_plants
from carla_capture.client.messages import SensorFrame
from carla_capture.reasons import RejectionReason


@pytest.mark.parametrize(("plant_x_m", "expected_reason"), [(-20, RejectionReason.VEGETATION_DIFFERS), (-60, None)])
def test_frame_is_rejected_within_the_shadow_range_of_a_differing_plant(plant_x_m, expected_reason):
    frame = SensorFrame(ego_pose=np.zeros(6), time_s=0.0, weather="ClearNoon", view=object())
    result = reject_near_plants(frame, np.array([[plant_x_m, 0, 0], [500, 0, 0]]))
    assert result.rejection_reason == expected_reason
    assert (result.view is None) == (expected_reason is not None)
