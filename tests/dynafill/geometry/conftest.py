"""Recorded frames for the geometry tests."""

import numpy as np
import pytest

from dynafill.recording.poses import YAW

TURN_FRAME_COUNT = 12
TURN_ANGLE_DEG = 15


@pytest.fixture(scope="module")
def turn_frames(paired_dataset):
    """Consecutive frames during which the ego vehicle turns by about `TURN_ANGLE_DEG`."""
    yaws_deg = paired_dataset.recording["static/pose"][:, YAW]
    sequence_indices = paired_dataset.recording["sequence"][:]
    yaw_changes_deg = yaws_deg[TURN_FRAME_COUNT:] - yaws_deg[:-TURN_FRAME_COUNT]
    is_same_sequence = sequence_indices[TURN_FRAME_COUNT:] == sequence_indices[:-TURN_FRAME_COUNT]
    turns_deg = np.where(is_same_sequence, np.abs((yaw_changes_deg + 180) % 360 - 180), 0)
    start_index = int(np.abs(turns_deg - TURN_ANGLE_DEG).argmin())
    return [paired_dataset[index] for index in range(start_index, start_index + TURN_FRAME_COUNT)]
