"""An imported recording, which has no streets, tags or map, can be trained and evaluated on."""

import json

import numpy as np
import pytest
from scipy.spatial import KDTree

from dynafill.datasets.splits import split_by_street
from dynafill.recording import Recording
from tests.support.commands import run_command
from tests.support.recording_tools import run_tool
from tests.support.synthetic_recordings import write_straight_drive


@pytest.fixture(scope="module")
def imported_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("imported")
    run_tool("export", write_straight_drive(directory / "original.h5", (30, 20)), "--out", directory / "split")
    run_tool("import", directory / "split", "--out", directory / "imported.h5")
    return directory / "imported.h5"


@pytest.fixture(scope="module")
def run_directory(imported_path):
    run_directory = imported_path.with_name("run")
    run_command("dynafill-train", "--h5", imported_path, "--max-steps", 1, "--out", run_directory)
    return run_directory


def test_split_separates_training_from_validation_by_distance(imported_path):
    with Recording(imported_path) as recording:
        (split,) = split_by_street([recording])
        positions_m = recording["dynamic/pose"][:, :3]
    training_positions_m = positions_m[np.concatenate(split.training)]
    validation_positions_m = positions_m[np.concatenate(split.validation)]
    assert len(training_positions_m) > len(validation_positions_m) > 0
    distances_m, _ = KDTree(validation_positions_m).query(training_positions_m)
    assert distances_m.min() > 15


@pytest.mark.slow
def test_run_is_evaluated_on_its_validation_frames(run_directory):
    assert "telea" in run_command("dynafill-eval", "--run", run_directory)


@pytest.mark.slow
def test_report_says_that_the_training_town_is_unknown(run_directory, tmp_path):
    other_path = write_straight_drive(tmp_path / "other.h5", seed=1)
    run_command("dynafill-eval", "--run", run_directory, "--h5", other_path, "--out", tmp_path / "report")
    protocol = json.loads((tmp_path / "report/metrics.json").read_text())["protocol"]
    assert "perhaps" in protocol["runs"]["model"]["data"]
