import os
from pathlib import Path

import pytest

from dynafill.common.errors import DynaFillError
from dynafill.config.training import TrainingConfig
from dynafill.runs.migrations import RUN_FORMAT_VERSION
from dynafill.runs.run_directory import (
    CHECKPOINT_FILE_NAME,
    INCLUDED_MODELS_DIRECTORY,
    WEIGHTS_FILE_NAME,
    RunManifest,
    find_model_directory,
    find_newest_run,
    read_manifest,
    resolve_run_directory,
    write_manifest,
)
from dynafill.tasks.registry import MODELS

pytestmark = pytest.mark.usefixtures("working_directory")


def create_run(path, checkpoint_time_s=0, **config):
    directory = Path(path)
    directory.mkdir(parents=True)
    write_manifest(RunManifest(RUN_FORMAT_VERSION, TrainingConfig(**config), (), ()), directory)
    (directory / WEIGHTS_FILE_NAME).touch()
    checkpoint_path = directory / CHECKPOINT_FILE_NAME
    checkpoint_path.touch()
    os.utime(checkpoint_path, (checkpoint_time_s, checkpoint_time_s))
    return directory


@pytest.fixture
def three_runs(working_directory):
    create_run("runs/a", 20, model="paper")
    create_run("runs/b", 30, model="anchors", task="depth")
    create_run("runs/c", 10, model="fast")


@pytest.mark.parametrize(("filters", "expected"), [({}, "b"), ({"task": "inpaint"}, "a"), ({"model": "fast"}, "c")])
def test_newest_run_matches_the_filters(three_runs, filters, expected):
    assert find_newest_run(CHECKPOINT_FILE_NAME, **filters) == Path("runs", expected)


def test_missing_run_is_reported_with_its_filter(three_runs):
    with pytest.raises(DynaFillError, match="there is no 'segment' run in runs/"):
        find_newest_run(CHECKPOINT_FILE_NAME, task="segment")


@pytest.mark.parametrize(
    ("model", "expected"),
    [("fast", INCLUDED_MODELS_DIRECTORY / "fast"), ("paper", Path("runs/a")), ("./fast", Path("fast"))],
)
def test_model_name_selects_included_weights_before_runs(three_runs, model, expected):
    assert resolve_run_directory(model, MODELS) == expected


def test_model_name_skips_a_run_that_was_interrupted_before_its_first_validation(three_runs):
    (create_run("runs/d", 40, model="paper") / WEIGHTS_FILE_NAME).unlink()
    assert resolve_run_directory("paper", MODELS) == Path("runs/a")


def test_run_named_like_an_included_model_is_ambiguous():
    create_run("fast")
    with pytest.raises(DynaFillError, match=r"write \./fast for the run"):
        find_model_directory("fast")


def test_damaged_manifest_is_rejected():
    Path("run.json").write_text('{"format_version": 2}')
    with pytest.raises(DynaFillError, match="is damaged"):
        read_manifest(Path())
