"""The frame numbers of an incomplete directory of predictions."""

import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.io.images import write_image
from dynafill.tasks.inpainting.evaluation.stored_predictions import StoredPredictionsMethod

FRAME_INDICES = [100, 101, 102]


def write_predictions(directory, dataset, frame_indices, first_number):
    """Write each frame's target, with a depth of as many units as its frame index."""
    for name in ("rgb", "depth"):
        (directory / name).mkdir()
    for index in frame_indices:
        file_name = f"{index + first_number:06d}.png"
        write_image(directory / "rgb" / file_name, dataset[index].target_rgb)
        write_image(directory / "depth" / file_name, np.full(dataset.size, index, np.uint16))


@pytest.mark.parametrize("first_number", [0, 1])
def test_incomplete_directory_is_matched_to_its_own_frames(tmp_path, paired_dataset, first_number):
    write_predictions(tmp_path, paired_dataset, range(99, 104), first_number)
    frame = paired_dataset[FRAME_INDICES[0]]
    prediction = StoredPredictionsMethod(tmp_path, paired_dataset, FRAME_INDICES).predict_frame(frame)
    np.testing.assert_array_equal(prediction.rgb, frame.target_rgb)
    np.testing.assert_array_equal(prediction.depth_m * 256, frame.frame_index)


def test_images_that_match_neither_numbering_are_rejected(tmp_path, paired_dataset):
    for number in range(99, 104):
        write_image(tmp_path / f"{number}.png", np.zeros((*paired_dataset.size, 3), np.uint8))
    with pytest.raises(DynaFillError, match="from 0 or from 1"):
        StoredPredictionsMethod(tmp_path, paired_dataset, FRAME_INDICES)
