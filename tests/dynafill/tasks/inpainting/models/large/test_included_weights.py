import json

import cv2
import numpy as np
import pytest

from dynafill import Inpainter
from dynafill.io.images import read_rgb_image
from dynafill.nn.tensors import convert_to_image
from dynafill.tasks.inpainting.baselines import inpaint_telea
from dynafill.tasks.inpainting.model_runner import WorkingFrame
from tests.support.commands import run_command
from tests.support.inpainting import compute_masked_error

KITTI_CAR_OUTLINE = [(570, 165), (538, 127), (410, 127), (405, 187), (350, 190), (282, 245), (286, 310), (447, 311)]
KITTI_CAR_OUTLINE += [(483, 272), (485, 240), (527, 237), (570, 200)]
KITTI_SHADOW_WINDOW = np.s_[315:325, 230:310]


def test_network_alone_has_far_less_error_than_telea(paired_dataset, traffic_clip):
    inpainter = Inpainter.load("large", paired_dataset.intrinsics, align=False)
    errors = []
    for frame in traffic_clip:
        rgb = inpainter.step(frame.rgb, frame.mask, frame.depth_m, frame.world_from_camera).rgb
        errors.append([compute_masked_error(each, frame) for each in (rgb, inpaint_telea(frame.rgb, frame.mask))])
    model_error, telea_error = np.mean(errors, axis=0)
    assert model_error < 0.7 * telea_error


@pytest.mark.parametrize(("magnification", "expected_field"), [(2, "rgb"), (3, "mean_rgb")])
def test_texture_is_omitted_at_a_high_magnification(traffic_clip, magnification, expected_field):
    frame = traffic_clip[0]
    runner = Inpainter.load("large").runner
    input_size = tuple(magnification * side for side in frame.mask.shape)
    result = runner.step(WorkingFrame(frame.rgb, frame.mask, frame.depth_m, None), input_size, has_depth_input=False)
    assert not runner.output.rgb.equal(runner.output.mean_rgb)
    assert np.array_equal(result.rgb, convert_to_image(getattr(runner.output, expected_field)[0]))


def test_report_describes_the_training_data(drive_path, working_directory):
    run_command("dynafill-eval", "--model", "large", "--h5", drive_path, "--max-frames", 4, "--out", "report")
    run = json.loads((working_directory / "report/metrics.json").read_text())["protocol"]["runs"]["model"]
    assert "466 panoramas" in run["trained_on"]
    assert run["data"] == "a town that the model never saw"


@pytest.mark.parametrize("model", ["fast", "large"])
def test_hard_shadow_of_a_real_car_is_removed(samples_directory, model):
    rgb = read_rgb_image(samples_directory / "kitti_odometry/sequences/07/image_2/000168.png")
    mask = cv2.fillPoly(np.zeros(rgb.shape[:2], np.uint8), [np.array(KITTI_CAR_OUTLINE)], 1)
    result = Inpainter.load(model).step(rgb, mask).rgb
    assert rgb[KITTI_SHADOW_WINDOW].mean() < 50
    assert result[KITTI_SHADOW_WINDOW].mean() > 130
