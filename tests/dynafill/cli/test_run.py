from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dynafill.common.locks import lock_output
from dynafill.recording import Recording
from tests.support.commands import assert_command_fails, run_command, run_subprocess
from tests.support.synthetic_recordings import write_straight_drive

MASK_OPTIONS = "--masks in/labels --mask-classes 4,10"
VALID_INPUT = f"in {MASK_OPTIONS} --depth-scale 1000"


@pytest.fixture(autouse=True)
def input_directory(working_directory):
    """Two frames of colors, 16-bit depth and class labels."""
    labels = np.full((32, 32), 7, np.uint8)
    labels[4:12] = 10
    labels[20:24] = 1
    images = {"rgb": np.zeros((32, 32, 3), np.uint8), "depth": np.full((32, 32), 5000, np.uint16), "labels": labels}
    for image_type, image in images.items():
        Path("in", image_type).mkdir(parents=True)
        for frame_index in range(2):
            Image.fromarray(image).save(f"in/{image_type}/{frame_index}.png")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (f"in {MASK_OPTIONS}", "--depth-scale"),
        ("in --masks in/labels --depth-scale 1000", "--mask-classes"),
        ("in --mask-classes 4 --depth-scale 1000", "selects labels in --masks"),
        (f"{VALID_INPUT} --map", "--map needs --intrinsics"),
        (f"in/rgb {MASK_OPTIONS} --map", "--map needs depth"),
        (f"in {MASK_OPTIONS} --depth-scale nan", "must be a number"),
        (f"{VALID_INPUT} --intrinsics 1,2,nan,4", "expected a value like 525"),
        ("missing.png", "does not exist"),
        (f"{VALID_INPUT} --out in", "is not empty"),
        (f"{VALID_INPUT} --adapt", "--adapt is for --task depth, not for --task inpaint"),
        (f"{VALID_INPUT} --model anchors", "--masks is for --task inpaint or segment, not for --task depth"),
        ("in --model nearest --adapt", "has no weights to adapt"),
        ("in --model nearest --no-invert-masks", "--no-invert-masks is for --task inpaint"),
        (f"{VALID_INPUT} --voxel 0.1", "--voxel sets the voxel size of --map"),
        (f"in/rgb {MASK_OPTIONS} --depth-scale 1000", "--depth-scale has no effect"),
        ("in --task depth --depth-scale 1000 --intrinsics 9,9,9,9", "--intrinsics has no effect on --model anchors"),
        ("in --model nearest --depth-scale 1000 --intrinsics 9,9,9,9", "--intrinsics has no effect"),
        (f"{VALID_INPUT} --model dino --map", "--map is for --task inpaint, not for --task segment"),
        (f"{VALID_INPUT} --task segment --model sam --masks dino", "both select the segmenter"),
        (f"{VALID_INPUT} --masks dino --mask-classes person", "class names apply only to the segmenter sam"),
        (f"{VALID_INPUT} --mask-classes persn", "unknown class 'persn', expected one of: airplane, "),
    ],
)
def test_run_rejects_invalid_input_without_writing(arguments, expected_message):
    assert expected_message in assert_command_fails("dynafill-run", "--out", "out", *arguments.split())
    assert not Path("out").exists()


@pytest.mark.parametrize("arguments", [f"dynafill-run {VALID_INPUT}", "dynafill-export"])
def test_locked_output_is_rejected(arguments):
    with lock_output(Path("out")):
        assert "another command is writing out" in assert_command_fails(*arguments.split(), "--out", "out")
    assert not Path("out").exists()


def test_float_depth_that_exceeds_16_bits_is_kept():
    depth_m = np.full((32, 32), 8, np.float32)
    depth_m[28:] = [[300.5], [1500], [0.001], [np.nan]]
    for frame_index in range(2):
        Path(f"in/depth/{frame_index}.png").unlink()
        np.save(f"in/depth/{frame_index}.npy", depth_m)
    stdout = run_command("dynafill-run", "in", *MASK_OPTIONS.split(), "--depth-scale", 1, "--out", "out")
    assert "2 of 2 had depths that exceed 16 bits" in stdout
    np.testing.assert_array_equal(np.load("out/metres/1.npy")[12:], np.nan_to_num(depth_m[12:]))


def test_recording_keeps_the_depth_that_exceeds_16_bits():
    path = write_straight_drive(Path("drive.h5"), lengths=[1])
    run_command("dynafill-run", path, "--out", "out")
    with Recording(path) as recording:
        expected_depth_m = recording.read("dynamic/depth", 0)[10:]
    assert expected_depth_m.max() > 256
    np.testing.assert_array_equal(np.load("out/metres/000000.npy")[10:], expected_depth_m)


def test_depth_that_fits_16_bits_is_not_written_as_floats():
    run_command("dynafill-run", *VALID_INPUT.split(), "--out", "out")
    expected_names = {"comparison.jpg", "confidence", "depth", "inpainted.mp4", "rgb", "video.mp4"}
    assert {path.name for path in Path("out").iterdir()} == expected_names


def test_unreadable_video_gives_one_line_from_the_process():
    """Native libraries write to the process's stderr, which only a subprocess shows."""
    Path("text.mp4").write_text("text")
    result = run_subprocess("dynafill-run", "text.mp4", "--out", "out")
    assert result.returncode == 1
    (error_message,) = result.stderr.splitlines()
    assert "not a video" in error_message
    assert not Path("out").exists()


def test_intrinsics_override_an_invalid_camera_file_for_a_baseline():
    Path("in/camera.yaml").write_text("fx: x")
    arguments = ("dynafill-run", "in", "--model", "nearest", "--depth-scale", 1000, "--out", "out")
    assert "set --intrinsics" in assert_command_fails(*arguments)
    run_command(*arguments, "--intrinsics", "32,32,15.5,15.5")


def test_model_without_weights_or_a_run_is_an_error(drive_path, working_directory):
    error = assert_command_fails("dynafill-run", drive_path, "--model", "paper", "--out", "clean")
    assert "no 'paper' run in runs/: train one" in error
