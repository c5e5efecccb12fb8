"""`dynafill-eval` on inpainting runs."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from dynafill import Inpainter
from dynafill.datasets.paired_frames import PairedDataset
from dynafill.datasets.splits import split_by_street
from dynafill.recording import Recording
from dynafill.tasks.inpainting.evaluation_names import STUDY_NAMES
from tests.support.commands import assert_command_fails, run_command
from tests.support.recordings import DYNAMIC_CLASS_IDS
from tests.support.synthetic_recordings import write_straight_drive


def read_results(directory):
    return json.loads((directory / "metrics.json").read_text())


@pytest.fixture(scope="module")
def validation_frames(paired_dataset):
    (split,) = split_by_street([paired_dataset.recording])
    return [paired_dataset[index] for clip in split.validation for index in clip]


@pytest.fixture(scope="module")
def results(trained_run):
    return read_results(trained_run / "eval")


@pytest.fixture(scope="module")
def telea_psnrs(validation_frames):
    """The PSNR of Telea's method on each scored frame, computed without the evaluation's code."""
    psnrs = []
    for frame in validation_frames:
        mask = np.isin(frame.classes, DYNAMIC_CLASS_IDS).astype(np.uint8)
        if mask.sum() >= 64:
            rgb = cv2.inpaint(frame.rgb, cv2.dilate(mask, np.ones((3, 3))), 3, cv2.INPAINT_TELEA)
            psnrs.append(peak_signal_noise_ratio(frame.target_rgb, rgb))
    return psnrs


@pytest.fixture(scope="module")
def comparison_directory(tmp_path_factory, trained_run, validation_frames):
    """One report of two equal runs, `first` and `second`, of all studies, and of the ground truth as `<b>`."""
    directory = tmp_path_factory.mktemp("comparison")
    for name in ("rgb", "depth"):
        (directory / "stored" / name).mkdir(parents=True)
    for frame in validation_frames:
        rgba_image = Image.fromarray(frame.target_rgb).convert("RGBA")
        rgba_image.save(directory / f"stored/rgb/Frame {frame.frame_index}.PNG", compress_level=1)
        stored_depth = np.where(frame.target_depth_m < 255, frame.target_depth_m * 256, 0).astype(np.uint16)
        cv2.imwrite(str(directory / f"stored/depth/{frame.frame_index:06d}.png"), stored_depth)
    options = ["--predictions", "<b>=stored", "--size", 64, "--max-frames", 9, "--out", "out"]
    options += [f"--study={name}" for name in STUDY_NAMES]
    for name in ("first", "second"):
        options += ["--run", shutil.copytree(trained_run, directory / name)]
    run_command("dynafill-eval", *options, cwd=directory)
    return directory / "out"


@pytest.fixture(scope="module")
def compared_methods(comparison_directory):
    return read_results(comparison_directory)["methods"]


def test_short_run_outperforms_telea_on_held_out_streets(results):
    model = results["methods"]["model"]
    telea = results["methods"]["telea"]
    assert telea["hole_psnr"] > results["methods"]["input"]["hole_psnr"] + 1
    assert model["hole_psnr"] > telea["hole_psnr"] + 1
    assert model["psnr"] > telea["psnr"]
    assert model["depth_mae"] < telea["depth_mae"]


def test_metric_is_the_mean_over_the_scored_frames(results, telea_psnrs):
    assert results["methods"]["telea"]["psnr"] == pytest.approx(np.mean(telea_psnrs))


@pytest.mark.parametrize("breakdown", ["by_weather", "by_mask_size"])
def test_breakdown_partitions_the_scored_frames(results, telea_psnrs, breakdown):
    total = sum(group["frames"] * group["methods"]["telea"]["psnr"] for group in results[breakdown].values())
    assert total == pytest.approx(sum(telea_psnrs))


def test_stored_ground_truth_gets_perfect_scores(compared_methods):
    assert compared_methods["<b>"]["psnr"] == 60
    assert compared_methods["<b>"]["depth_rmse"] < 1 / 256
    assert compared_methods["<b>"]["flicker"] < 1e-5


def test_report_escapes_method_names(comparison_directory):
    assert "&lt;b&gt;" in (comparison_directory / "report.html").read_text("utf-8")


def test_equal_runs_get_equal_scores(compared_methods):
    assert compared_methods["first"]["psnr"] == compared_methods["second"]["psnr"]


def test_noise_study_degrades_the_scores(compared_methods):
    assert compared_methods["mask noise 1.0"]["psnr"] < compared_methods["first"]["psnr"]
    assert compared_methods["odometry noise 1.0"]["hole_flicker"] > compared_methods["first"]["hole_flicker"]


def test_noise_study_is_plotted(comparison_directory):
    assert (comparison_directory / "noise.png").exists()


def test_memory_study_changes_the_result(compared_methods):
    """Nine frames are too few to show the gain, which `test_included_model_improves_with_history` checks."""
    assert compared_methods["without memory"]["hole_psnr"] != compared_methods["first"]["hole_psnr"]


def test_rows_study_improves_on_the_input_depth(compared_methods):
    assert compared_methods["rows"]["depth_mae"] < compared_methods["input"]["depth_mae"]


@pytest.mark.parametrize("source", ["raw", "inpainted"])
def test_odometry_study_reports_the_motion_error(compared_methods, source):
    assert 0 < compared_methods[f"odometry from {source} frames"]["motion_error_m"] < 1


def test_frames_above_the_pixel_limit_are_scored_as_inference_returns_them(trained_run, working_directory):
    dataset = PairedDataset(Recording(write_straight_drive(working_directory / "large.h5", lengths=[1], size=160)))
    frame = dataset[0]
    result = Inpainter.load(trained_run, dataset.intrinsics).step(frame.rgb, frame.mask, frame.depth_m)
    run_command("dynafill-eval", "--run", trained_run, "--h5", "large.h5", "--out", "out")
    psnr = read_results(working_directory / "out")["methods"]["model"]["psnr"]
    assert psnr == pytest.approx(peak_signal_noise_ratio(frame.target_rgb, result.rgb), abs=1e-4)


def test_included_model_requires_a_recording(working_directory):
    assert "--h5" in assert_command_fails("dynafill-eval", "--model", "fast")


def test_included_model_is_reported_in_the_working_directory(drive_path, working_directory):
    run_command("dynafill-eval", "--model", "fast", "--h5", drive_path, "--max-frames", 4)
    protocol = read_results(working_directory / "eval-drive-fast")["protocol"]
    assert protocol["runs"]["model"]["data"] == "a town that the model never saw"


@pytest.fixture(scope="module")
def invalid_inputs_directory(tmp_path_factory, trained_run, drive_path):
    """An evaluated run, a run with other weights, one with truncated weights, and predictions for only one frame."""
    directory = tmp_path_factory.mktemp("invalid")
    for name in ("run", "other", "truncated"):
        shutil.copytree(trained_run, directory / name)
    other_weights_path = directory / "other/model.safetensors"
    other_weights_path.write_bytes(other_weights_path.read_bytes()[:-4] + bytes(4))  # zeroes the last float
    weights_path = directory / "truncated/model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:1000])
    (directory / "incomplete").mkdir()
    Image.new("RGB", (128, 128)).save(directory / "incomplete/000000.png")
    (directory / "drive.h5").symlink_to(drive_path)
    return directory


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("", "no run in runs/"),
        ("--run truncated --out new", "damaged"),
        ("--run other --out run/eval", "no earlier result for the same inputs"),
        ("--run run --predictions incomplete", "NAME=DIR"),
        ("--run run --predictions telea=incomplete", "different names"),
        ("--h5 drive.h5 --predictions a=incomplete", "lacks 519 of the frames, the first being 000001.png"),
        ("--run run --masks run --out new", "trained for task 'inpaint'"),
    ],
)
def test_eval_rejects_invalid_input_without_writing(invalid_inputs_directory, arguments, expected_message):
    paths_before = sorted(invalid_inputs_directory.rglob("*"))
    assert expected_message in assert_command_fails("dynafill-eval", *arguments.split(), cwd=invalid_inputs_directory)
    assert sorted(invalid_inputs_directory.rglob("*")) == paths_before
