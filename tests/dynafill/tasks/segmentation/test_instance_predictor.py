"""Batches of `sam`, with the pretrained networks."""

import numpy as np
import pytest

from dynafill import Segmenter
from dynafill.io.images import read_rgb_image
from dynafill.nn.pretrained import WeightsUnavailableError
from dynafill.tasks.segmentation import instance_predictor

MAX_DIFFERENT_FRACTION = 1e-4  # A batched kernel may round differently.


def record_batch_sizes(network):
    batch_sizes = []
    network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    return batch_sizes


@pytest.mark.slow
def test_batch_gives_the_masks_of_single_images(samples_directory, monkeypatch):
    monkeypatch.setattr(instance_predictor, "DETECTOR_PIXEL_COUNT", 192 * 256)
    monkeypatch.setattr(instance_predictor, "MAX_CROP_PIXEL_COUNT", 96 * 192)
    try:
        segmenter = Segmenter.load("sam")
    except WeightsUnavailableError as error:
        pytest.skip(str(error))
    street = read_rgb_image(samples_directory / "camvid/train/0016E5_04380.png")
    images = [np.zeros_like(street), street, street[100:], street[:, ::-1]]
    expected_masks = [segmenter.mask(rgb) for rgb in images]
    detector_batch_sizes = record_batch_sizes(segmenter.predictor._detector)
    segmenter_batch_sizes = record_batch_sizes(segmenter.predictor._box_segmenter)

    masks = segmenter.predict_masks(images)

    assert detector_batch_sizes == [3, 1]
    assert max(segmenter_batch_sizes) > 1
    assert [mask.any() for mask in masks] == [False, True, True, True]
    for mask, expected in zip(masks, expected_masks, strict=True):
        assert (mask != expected).mean() < MAX_DIFFERENT_FRACTION
