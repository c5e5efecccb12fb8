"""The removal of objects from a sequence."""

import cv2
import numpy as np
import pytest

from dynafill.datasets.frame_sequence import InputFrame
from dynafill.tasks.localization.object_removal import ObjectRemover
from tests.support.localization import create_noise_image


@pytest.mark.parametrize(("lookahead", "is_recovered"), [(0, False), (1, True)])
def test_lookahead_copies_the_background_from_a_frame_that_is_not_selected(lookahead, is_recovered):
    background = cv2.resize(create_noise_image(24, 24), (96, 96))
    masks = np.zeros((3, 96, 96), bool)
    masks[0, 36:60, 36:60] = True
    frames = [
        InputFrame(str(index), index, index == 0, background * ~mask[..., None], mask, None, None)
        for index, mask in enumerate(masks)
    ]
    results = list(ObjectRemover(["fast"], None, None).process_sequence(frames, step=2, lookahead=lookahead))
    assert [source_index for source_index, _, _ in results] == [0, 2]
    _, _, processed_frames = results[0]
    mean_error = cv2.absdiff(processed_frames["fast"].rgb, background)[masks[0]].mean()
    assert (mean_error < 5) == is_recovered
