import json
from pathlib import Path

import pytest

from dynafill.common.locks import lock_output
from tests.support.commands import assert_command_fails, run_command
from tests.support.synthetic_recordings import write_straight_drive

BASELINE_EVALUATION = ("dynafill-eval", "--model", "nearest", "--max-frames", 1)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--study noise --estimate-poses", "omit --estimate-poses"),
        ("--sensor radar", "unknown sensor"),
        ("--sensor holes", "no 'depth' run"),
        ("--model nearest", "no 'depth' run"),
        ("--masks dino", "no 'inpaint' run"),
        ("--model paper", "no 'paper' run"),
        ("--run fast-1 --h5 drive.h5", "use --model fast-1"),
        ("--run anchors --h5 drive.h5", "use --model anchors"),
        ("--model fast --h5 drive.h5 --task inpaint --sensor holes", "--sensor is for --task depth"),
        ("--model dino --h5 drive.h5 --task segment --study rows", "--study is for --task inpaint"),
        ("--model fast --h5 drive.h5 --predictions model=frames", "different names"),
        ("--model fast --h5 drive.h5 --metrics none --metrics all", "--metrics none has no effect"),
        ("--predictions other=frames --h5 drive.h5 --estimate-poses", "--estimate-poses has no effect"),
        ("--model nearest --h5 drive.h5 --task inpaint", "baseline of another task"),
    ],
)
def test_eval_rejects_conflicting_options_without_writing(tmp_path, arguments, expected_message):
    assert expected_message in assert_command_fails("dynafill-eval", *arguments.split(), cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def same_name_recordings(working_directory):
    for seed, directory in enumerate(["day", "night"]):
        Path(directory).mkdir()
        write_straight_drive(Path(directory, "town.h5"), lengths=[1], seed=seed)


def test_recordings_with_the_same_name_get_separate_default_directories(same_name_recordings):
    assert "eval-town/report.html" in run_command(*BASELINE_EVALUATION, "--h5", "day/town.h5")
    expected_metrics = json.loads(Path("eval-town/metrics.json").read_text())
    for _ in range(2):
        assert "eval-town-2/report.html" in run_command(*BASELINE_EVALUATION, "--h5", "night/town.h5")
    assert json.loads(Path("eval-town/metrics.json").read_text()) == expected_metrics


def test_figure_of_another_program_is_not_replaced(same_name_recordings):
    Path("day/examples.png").write_text("another program's")
    assert "examples.png exists" in assert_command_fails(*BASELINE_EVALUATION, "--h5", "day/town.h5", "--out", "day")
    assert Path("day/examples.png").read_text() == "another program's"


def test_unrelated_point_cloud_does_not_prevent_a_report(same_name_recordings):
    Path("day/map.ply").write_text("another program's")
    run_command(*BASELINE_EVALUATION, "--h5", "day/town.h5", "--out", "day")
    assert Path("day/map.ply").read_text() == "another program's"


def test_locked_report_directory_is_rejected(same_name_recordings):
    with lock_output(Path("out")):
        assert "another command" in assert_command_fails(*BASELINE_EVALUATION, "--h5", "day/town.h5", "--out", "out")
