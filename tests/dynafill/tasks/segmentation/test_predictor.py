import json

import numpy as np
import pytest

from dynafill import Inpainter, Segmenter
from dynafill.common.errors import DynaFillError
from tests.support.commands import run_command


def read_scores(report_directory):
    return json.loads((report_directory / "metrics.json").read_text())["methods"]


def test_mask_has_the_size_of_any_image(segmenter_run, paired_dataset):
    assert Segmenter.load(segmenter_run).mask(paired_dataset[0].rgb[:45, :70]).shape == (45, 70)


def test_missing_image_is_rejected(segmenter_run):
    with pytest.raises(ValueError, match="rgb must be an array of numbers, got None"):
        Segmenter.load(segmenter_run).mask(None)


def test_float_image_is_rejected(segmenter_run):
    with pytest.raises(ValueError, match="rgb must have dtype uint8, got float32"):
        Segmenter.load(segmenter_run).mask(np.zeros((4, 6, 3), np.float32))


def test_segmenter_run_is_rejected_as_an_inpainter(segmenter_run, paired_dataset):
    with pytest.raises(DynaFillError, match="trained for task 'segment'"):
        Inpainter.load(segmenter_run, paired_dataset.intrinsics)


def test_predicted_masks_replace_the_recorded_ones_in_evaluation(segmenter_run, trained_run, tmp_path):
    run_command("dynafill-eval", "--run", trained_run, "--masks", segmenter_run, "--out", tmp_path)
    predicted_mask_scores = read_scores(tmp_path)
    recorded_mask_scores = read_scores(trained_run / "eval")
    assert predicted_mask_scores["input"]["psnr"] == recorded_mask_scores["input"]["psnr"]
    assert predicted_mask_scores["telea"]["hole_psnr"] < recorded_mask_scores["telea"]["hole_psnr"]
