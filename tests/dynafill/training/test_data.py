import pytest

from dynafill.common.errors import DynaFillError
from dynafill.config.training import TrainingConfig
from dynafill.training.data import compute_crop_sizes

FRAME_SIZES = [(100, 300), (120, 200)]


@pytest.mark.parametrize(
    ("crops", "expected"), [(((64, 256), (40, 70)), [(64, 192), (32, 64)]), (None, [(96, 192)])], ids=["crops", "whole"]
)
def test_crop_sizes_fit_every_frame_in_multiples_of_the_stride(crops, expected):
    assert compute_crop_sizes(FRAME_SIZES, TrainingConfig(crops=crops), stride=16) == expected


def test_crop_smaller_than_the_stride_is_rejected():
    with pytest.raises(DynaFillError, match="at least 16 pixels a side, got 8"):
        compute_crop_sizes(FRAME_SIZES, TrainingConfig(crops=((8, 64),)), stride=16)
