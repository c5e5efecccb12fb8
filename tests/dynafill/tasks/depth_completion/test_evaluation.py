import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from dynafill.tasks.depth_completion.evaluation import DepthEvaluationFrame, _render_example
from dynafill.tasks.depth_completion.registry import BASELINES
from tests.support.commands import assert_command_fails, run_command
from tests.support.depth_completion import read_lidar_sample
from tests.support.kitti import write_kitti_dataset


def read_results(report_directory):
    return json.loads(Path(report_directory, "metrics.json").read_text())


@pytest.fixture(scope="module")
def nl3a_report(nl3a_run, tmp_path_factory):
    """The report directory and the stdout of `dynafill-eval` on the newest run, a copy of `nl3a_run`."""
    directory = tmp_path_factory.mktemp("evaluation")
    run_directory = shutil.copytree(nl3a_run.directory, directory / "runs" / "nl3a")
    stdout = run_command("dynafill-eval", "--max-frames", 6, cwd=directory)
    return run_directory / "eval", stdout


def test_evaluation_scores_the_baselines_and_the_model(nl3a_report):
    report_directory, stdout = nl3a_report
    methods = read_results(report_directory)["methods"]
    assert "ip-basic" in stdout
    assert list(methods) == [*BASELINES, "model"]
    assert methods["linear"]["boundary_rmse"] > 0


def test_evaluation_defaults_to_the_sensor_of_the_run(nl3a_report):
    report_directory, _ = nl3a_report
    assert read_results(report_directory)["protocol"]["sensor"] == "beams:16"


def test_report_shows_the_learned_factor_and_neighbors(nl3a_report):
    report_directory, _ = nl3a_report
    assert read_results(report_directory)["methods"]["model"]["factor"] != 8
    assert "Learned neighbours" in (report_directory / "report.html").read_text()


def test_example_hides_only_the_depth_without_support_and_ground_truth():
    target_depth_m = np.zeros((60, 80), np.float32)
    target_depth_m[10:] = 5
    sparse_depth_m = np.zeros_like(target_depth_m)
    sparse_depth_m[40::2] = 5
    frame = DepthEvaluationFrame("1", np.zeros((60, 80, 3), np.uint8), sparse_depth_m, target_depth_m, None)
    panel = _render_example(frame, {"model": np.full_like(target_depth_m, 5)})["model"]
    np.testing.assert_array_equal(panel.any(2), target_depth_m > 0)


def test_evaluation_keeps_the_report_of_another_sensor(nl3a_report):
    report_directory, _ = nl3a_report
    options = ("--run", report_directory.parent, "--sensor", "holes", "--out", report_directory)
    assert "another --out" in assert_command_fails("dynafill-eval", *options)


def test_kitti_root_is_scored_on_its_validation_selection(working_directory, kitti_run, depth_source):
    unseen_samples = [read_lidar_sample(depth_source, frame_index) for frame_index in (207, 208)]
    kitti_root = write_kitti_dataset(working_directory / "kitti", unseen_samples)
    run_command("dynafill-eval", "--run", kitti_run.directory, "--data", kitti_root, "--out", "report")
    protocol = read_results("report")["protocol"]
    assert protocol["recording"] == "val_selection_cropped"
    assert protocol["frames"] == 2
    assert protocol["sensor"] == "its own"
    assert "neither trained nor validated on" in protocol["runs"]["model"]["data"]


def test_evaluation_rejects_a_simulated_lidar_on_kitti(kitti_run, kitti_root):
    options = ("--run", kitti_run.directory, "--data", kitti_root, "--sensor", "beams:16")
    assert "dense depth of a recording" in assert_command_fails("dynafill-eval", *options)


def test_evaluation_rejects_the_kitti_test_set(kitti_run, kitti_test_set):
    options = ("--run", kitti_run.directory, "--data", kitti_test_set)
    assert "lacks ground truth" in assert_command_fails("dynafill-eval", *options)


def test_evaluation_rejects_a_root_with_only_a_training_split(working_directory):
    Path("root/train/a").mkdir(parents=True)
    assert "specify the split" in assert_command_fails("dynafill-eval", "--model", "linear", "--data", "root")


def test_nyu_is_scored_on_500_points(working_directory, samples_directory):
    Path("nyu/val/official").mkdir(parents=True)
    with h5py.File("nyu/val/official/00001.h5", "w") as file:
        file["rgb"] = np.array(Image.open(samples_directory / "nyu_v2/rgb/rgb_00000.jpg")).transpose(2, 0, 1)
        file["depth"] = np.array(Image.open(samples_directory / "nyu_v2/depth/sync_depth_00000.png")) / 1000
    assert "linear" in run_command("dynafill-eval", "--model", "anchors", "--data", "nyu", "--out", "report")
    assert read_results("report")["protocol"]["sensor"] == "points:500"
