import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.registry import open_sequence, open_sparse_depth

ROAD_CLASS_ID = 7


def test_sequence_has_the_recorded_frames(drive_path, paired_dataset):
    sequence = open_sequence(drive_path)
    frame = next(iter(sequence))
    expected = paired_dataset[0]
    assert len(sequence) == len(paired_dataset)
    assert np.array_equal(frame.rgb, expected.rgb)
    assert np.array_equal(frame.mask, expected.mask)
    assert np.array_equal(frame.depth_m, expected.depth_m)
    assert np.array_equal(frame.world_from_camera, expected.world_from_camera)


def test_static_scene_has_the_targets(drive_path, paired_dataset):
    rgb, depth_m = open_sequence(drive_path).static_scene.read_frame(205)
    assert np.array_equal(rgb, paired_dataset[205].target_rgb)
    assert np.array_equal(depth_m, paired_dataset[205].target_depth_m)


def test_mask_classes_select_the_masked_pixels(drive_path, paired_dataset):
    frame = next(iter(open_sequence(drive_path, mask_classes=(ROAD_CLASS_ID,))))
    assert np.array_equal(frame.mask, paired_dataset[0].classes == ROAD_CLASS_ID)


def test_recording_is_rejected_as_sparse_depth(tmp_path):
    with pytest.raises(DynaFillError, match="already has dense depth"):
        open_sparse_depth(tmp_path / "drive.h5")
