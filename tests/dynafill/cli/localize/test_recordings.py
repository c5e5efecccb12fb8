"""`dynafill-localize` on a capture and on real frames."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from dynafill.datasets.registry import open_sequence
from tests.support.commands import run_command
from tests.support.localization import require_dino_weights, write_image_directory, write_recording_excerpt
from tests.support.localize_command import COMMAND, DENSE_VLAD, QUERIES, read_csv, read_scores

EXCERPT_FRAMES = slice(180, 220)

pytestmark = pytest.mark.usefixtures("working_directory", "blank_plots")


@pytest.fixture(scope="module")
def excerpt_path(drive_path, tmp_path_factory):
    return write_recording_excerpt(drive_path, tmp_path_factory.mktemp("excerpt") / "excerpt.h5", EXCERPT_FRAMES)


@pytest.fixture(scope="module")
def recording_output(excerpt_path, tmp_path_factory):
    """The output directory of the paper's protocol, with every removal."""
    directory = tmp_path_factory.mktemp("recording")
    inputs = ("--database", excerpt_path, "--database-step", 5, "--queries", excerpt_path, "--query-step", 10)
    removals = ["--inpaint"]
    for removal in ("fast:hole", "telea", "drop", "static"):
        removals += ["--removal", removal]
    run_command(COMMAND, *inputs, *DENSE_VLAD, *removals, "--out", "out", cwd=directory)
    return directory / "out"


def test_recording_is_scored_with_every_removal(recording_output):
    scores = read_scores(recording_output)
    assert len(scores) == 6
    assert scores["densevlad, static"]["top1"] == 100
    assert scores["densevlad, fast"]["top1"] > 90
    assert scores["densevlad, fast"]["refined_within_25cm"] > 90


def test_matches_csv_has_five_ranks_for_each_query(recording_output):
    matches = read_csv(recording_output / "matches.csv")
    assert list(matches[0]) == ["query", "rank", "match", "score"]
    assert len(matches) == 4 * 5
    assert [(match["query"], match["rank"]) for match in matches[4:6]] == [("0", "5"), ("10", "1")]


def test_poses_csv_has_the_true_pose(recording_output, paired_dataset):
    row = read_csv(recording_output / "poses.csv")[2]
    position = [float(row[column]) for column in ("x", "y", "z")]
    quaternion = [float(row[column]) for column in ("qx", "qy", "qz", "qw")]
    expected_pose = paired_dataset.get_pose(EXCERPT_FRAMES.start + 20)
    assert np.allclose(position, expected_pose[:3, 3], atol=0.1)
    assert np.allclose(Rotation.from_quat(quaternion).as_matrix(), expected_pose[:3, :3], atol=0.02)


def test_report_includes_its_figures(recording_output):
    assert (recording_output / "report.html").read_text().count("<img") >= 4
    with Image.open(recording_output / "map.png") as figure:
        assert figure.width == 1000


def test_scratch_directory_is_removed(recording_output):
    assert list(recording_output.parent.iterdir()) == [recording_output]


def test_queries_of_another_size_need_query_intrinsics_for_poses(recording_output, paired_dataset):
    enlarged_rgb = paired_dataset[EXCERPT_FRAMES.start + 20].rgb.repeat(2, axis=0).repeat(2, axis=1)
    write_image_directory("queries", {"a.png": enlarged_rgb})
    options = ("--index", recording_output / "index", "--intrinsics", "64,64,63.5,63.5")
    stdout = run_command(COMMAND, *QUERIES, *DENSE_VLAD, *options, "--out", "out")
    assert "without --query-intrinsics" in stdout
    assert read_csv("out/matches.csv")[0]["match"] == "20"


@pytest.mark.slow
def test_refinement_recovers_the_poses_of_tum_rgbd(samples_directory):
    (sequence_directory,) = (samples_directory / "tum_rgbd").iterdir()
    database = ("--database", sequence_directory, "--database-step", 12)
    queries = ("--queries", sequence_directory, "--query-step", 3)
    run_command(COMMAND, *database, *queries, *DENSE_VLAD, "--out", "out")
    scores = read_scores("out")["densevlad, none"]
    assert scores["within_25cm"] == 25
    assert scores["refined_within_25cm"] == 100
    assert scores["median_error_m"] < 0.02
    assert read_csv("out/matches.csv")[0]["query"] == open_sequence(sequence_directory).file_names[0]


@pytest.mark.slow
def test_default_descriptor_is_precise_on_real_frames_by_day_and_night(samples_directory):
    require_dino_weights()
    dataset_directory = samples_directory / "gardens_point"
    for name, min_precision in {"day_right": 100, "night_right": 90}.items():
        inputs = ("--database", dataset_directory / "day_left", "--queries", dataset_directory / name)
        run_command(COMMAND, *inputs, "--query-step", 4, "--index", "index", "--out", name)
        results = json.loads(Path(name, "metrics.json").read_text())
        assert results["protocol"]["reranked"] == ["dino, none"]
        assert results["methods"]["dino, none"]["precision"] >= min_precision
