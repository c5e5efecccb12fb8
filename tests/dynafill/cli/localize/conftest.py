import shutil
from contextlib import chdir

import numpy as np
import pytest

from dynafill.tasks.localization.evaluation import report
from tests.support.commands import run_command
from tests.support.localization import write_image_directory
from tests.support.localize_command import COMMAND, SMALL_INPUTS


@pytest.fixture
def blank_plots(monkeypatch):
    """Matplotlib takes most of the time of a small run. The runs of the fixtures with a wider scope do plot."""
    for name in ("plot_recall_curves", "plot_hit_maps"):
        monkeypatch.setattr(report, name, lambda *_: np.zeros((1, 1, 3), np.uint8))


@pytest.fixture(scope="session")
def small_inputs_directory(paired_dataset, tmp_path_factory):
    """Six locations without traffic and with it, and their index. The queries' names contain markup."""
    directory = tmp_path_factory.mktemp("small")
    frames = {10 * number: paired_dataset[20 + 80 * number] for number in range(6)}
    with chdir(directory):
        write_image_directory("database é", {f"{number}.png": frame.target_rgb for number, frame in frames.items()})
        write_image_directory("queries", {f"=<b>{number}.JPG": frame.rgb for number, frame in frames.items()})
        run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    return directory


@pytest.fixture
def small_inputs(small_inputs_directory, working_directory):
    """A copy of the directories of `SMALL_INPUTS`, which keeps the modification times."""
    for name in ("database é", "queries"):
        shutil.copytree(small_inputs_directory / name, working_directory / name)


@pytest.fixture
def small_index(small_inputs, small_inputs_directory, working_directory):
    """`small_inputs`, with an up-to-date index in out/index."""
    shutil.copytree(small_inputs_directory / "out" / "index", working_directory / "out" / "index")
