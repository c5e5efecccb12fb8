"""Runs `dynafill-run --task depth`."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dynafill import Completer
from dynafill.tasks.depth_completion import adaptation
from tests.support.commands import assert_command_fails, run_command
from tests.support.depth_completion import build_perturbed_network
from tests.support.kitti import encode_depth, save_image

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def float_depth_stdout():
    """The output of a run on one float depth map that exceeds 16 bits, next to an image that is not a frame."""
    save_image("in/preview.png", np.zeros((5, 5, 3), np.uint8))
    Path("in/depth").mkdir()
    np.save("in/depth/7.npy", np.float32([[1234.5, 0, 0, 110_000]]))
    return run_command("dynafill-run", "in", "--model", "nearest", "--depth-scale", 1000, "--out", "out")


def test_unrelated_image_is_not_a_frame(float_depth_stdout):
    assert "1 of 1 had no colour image" in float_depth_stdout


def test_float_depth_is_also_written_as_floats(float_depth_stdout):
    assert "1 of 1 had depths that exceed 16 bits" in float_depth_stdout
    np.testing.assert_allclose(np.load("out/metres/7.npy"), [[1.2345, 1.2345, 110, 110]])


def test_kitti_test_set_is_packed_as_a_submission(kitti_test_set, lidar_samples):
    run_command("dynafill-run", kitti_test_set, "--task", "depth", "--out", "out")
    with zipfile.ZipFile("out/submission.zip") as archive:
        assert archive.namelist() == ["0000000000.png", "0000000001.png"]
        depth_units = np.array(Image.open(archive.open("0000000001.png")))
    target_depth_m = lidar_samples[1].target_depth_m
    errors_m = abs(depth_units / 256 - target_depth_m)
    assert depth_units.dtype == np.uint16
    assert depth_units.all()
    assert np.median(errors_m[target_depth_m < 80]) < 0.1


@pytest.mark.parametrize(
    ("input_path", "has_rgb"), [("in", True), ("in", False), ("in/depth", False), ("in/depth/a 1.png", False)]
)
def test_input_is_completed_at_its_depth_scale(lidar_samples, input_path, has_rgb):
    sparse_units = encode_depth(lidar_samples[0].sparse_depth_m / 4, depth_scale=1000)
    save_image("in/depth/a 1.png", sparse_units)
    if has_rgb:
        save_image("in/rgb/a 1.png", lidar_samples[0].rgb)

    stdout = run_command("dynafill-run", input_path, "--task", "depth", "--depth-scale", 1000, "--out", "out")

    depth_units = np.array(Image.open("out/depth/a 1.png"))
    assert "Completed 1 frame with anchors" in stdout
    assert depth_units[lidar_samples[0].target_depth_m < 50].all()
    assert (depth_units == sparse_units).sum() > 0.9 * np.count_nonzero(sparse_units)
    assert Path("out/comparison.jpg").exists()


@pytest.mark.parametrize("extrapolate", [False, True])
def test_unsupported_pixels_have_depth_only_on_request(extrapolate):
    sparse_depth_m = np.zeros((60, 80), np.float32)
    sparse_depth_m[30::2] = 5
    np.save("scan.npy", sparse_depth_m)
    options = ["--extrapolate"] if extrapolate else []

    stdout = run_command("dynafill-run", "scan.npy", "--model", "nearest", "--depth-scale", 1, "--out", "out", *options)

    confidence = np.array(Image.open("out/confidence/scan.png"))
    np.testing.assert_array_equal(confidence == 255, sparse_depth_m > 0)
    assert not confidence[:25].any()
    assert confidence[30:].all()
    for depth in (np.array(Image.open("out/depth/scan.png")), np.load("out/metres/scan.npy")):
        np.testing.assert_array_equal(depth > 0, (confidence > 0) | extrapolate)
    assert ("1 of 1 had large regions without measurements" in stdout) != extrapolate
    assert "exceed 16 bits" not in stdout


def test_written_confidence_follows_the_uncertainty_of_the_model(lidar_samples, monkeypatch):
    completer = Completer(build_perturbed_network("pncnn"))
    monkeypatch.setattr(Completer, "load", lambda *_, **__: completer)
    sparse_depth_m = lidar_samples[0].sparse_depth_m
    np.save("scan.npy", sparse_depth_m)

    run_command("dynafill-run", "scan.npy", "--task", "depth", "--depth-scale", 1, "--out", "out")

    estimate = completer.last_estimate
    relative_error = (estimate.uncertainty / estimate.depth)[0, 0].numpy()
    confidence = np.array(Image.open("out/confidence/scan.png")) / 255
    is_estimated = (sparse_depth_m == 0) & (confidence > 0)
    assert is_estimated.mean() > 0.3
    np.testing.assert_allclose(confidence[is_estimated], 0.05 / (0.05 + relative_error[is_estimated]), atol=1 / 255)


def test_adapted_model_completes_every_frame(lidar_samples, monkeypatch):
    monkeypatch.setattr(adaptation, "STEP_COUNT", 2)
    validation_losses = iter([1, 0])  # Two steps need not lower the error.
    monkeypatch.setattr(adaptation, "_compute_validation_loss", lambda *_: next(validation_losses))
    monkeypatch.setattr("dynafill.tasks.depth_completion.inference.ADAPTATION_FRAME_COUNT", 2)
    for index in range(3):
        save_image(f"in/{index}.png", encode_depth(lidar_samples[index % 2].sparse_depth_m))
    arguments = ("dynafill-run", "in", "--task", "depth", "--depth-scale", 256)
    assert "3 frames" in run_command(*arguments, "--out", "plain")
    assert "3 frames" in run_command(*arguments, "--out", "adapted", "--adapt")
    assert Path("plain/depth/2.png").read_bytes() != Path("adapted/depth/2.png").read_bytes()


@pytest.mark.parametrize(
    ("depth", "options", "expected_message"),
    [
        (np.zeros((8, 8), np.uint16), ("--depth-scale", 1), "the depth of frame 1 has no valid measurement"),
        (np.ones((8, 9), np.uint16), ("--depth-scale", 1), "its image is 8×8, its depth is 9×8"),
        (np.ones((8, 8), np.uint8), ("--depth-scale", 1), "contains uint8"),
        (np.ones((8, 8), np.uint16), (), "--depth-scale"),
        (np.ones((8, 8), np.uint16), ("--depth-scale", 1, "--dino"), "nearest does not use the image: omit --dino"),
        (np.ones((8, 8), np.uint16), ("--map",), "--map is for --task inpaint"),
    ],
)
def test_invalid_input_fails_without_output(depth, options, expected_message):
    save_image("in/rgb/1.png", np.zeros((8, 8, 3), np.uint8))
    save_image("in/depth/1.png", depth)
    error_message = assert_command_fails("dynafill-run", "in", "--model", "nearest", "--out", "out", *options)
    assert expected_message in error_message
    assert not Path("out").exists()
