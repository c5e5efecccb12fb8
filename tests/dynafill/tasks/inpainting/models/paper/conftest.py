import pytest
from torch.utils.data import default_collate

from dynafill.augmentation.crop import CropTransform
from dynafill.datasets.paired_frames import Clip
from dynafill.training.clip_dataset import AugmentedClip


@pytest.fixture(scope="session")
def batch(paired_dataset):
    """Two consecutive crops with traffic. The first has the random value 0.2, and the second 0.8."""
    start = max(range(0, 500, 25), key=lambda index: paired_dataset.read_mask(index)[48:96, 32:96].sum())
    clip = AugmentedClip(Clip(paired_dataset, range(start, start + 2)), CropTransform(48, 64, top=48, left=32))
    return default_collate([clip.load_sample(0, 0.2), clip.load_sample(1, 0.8)])
