import pytest
import torch

CLIP_LENGTH = 6
TURN_LENGTH = 12
TURN_ANGLE_DEG = 15


@pytest.fixture
def random_rgb():
    """Uniform noise [3, 64, 64]."""
    return torch.rand(3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="session")
def traffic_frame(paired_dataset):
    """A paired frame with a large mask."""
    return paired_dataset[max(range(0, 500, 50), key=lambda index: paired_dataset.read_mask(index).sum())]


@pytest.fixture(scope="session")
def traffic_clip(paired_dataset):
    """Six consecutive paired frames with large masks, 20 frames into a sequence."""
    candidates = [sequence.start + 20 for sequence in paired_dataset.recording.sequences if len(sequence) > 30]
    start = max(candidates, key=lambda index: paired_dataset.read_mask(index).sum())
    return [paired_dataset[index] for index in range(start, start + CLIP_LENGTH)]


@pytest.fixture(scope="session")
def turning_clip(paired_dataset):
    """Twelve consecutive paired frames in which the ego vehicle turns."""
    yaw_deg = paired_dataset.recording["static/pose"][:, 5]
    sequence_indices = paired_dataset.recording["sequence"][:]
    turn_deg = abs((yaw_deg[TURN_LENGTH:] - yaw_deg[:-TURN_LENGTH] + 180) % 360 - 180)
    turn_deg[sequence_indices[TURN_LENGTH:] != sequence_indices[:-TURN_LENGTH]] = 0
    start = int(abs(turn_deg - TURN_ANGLE_DEG).argmin())
    return [paired_dataset[index] for index in range(start, start + TURN_LENGTH)]
