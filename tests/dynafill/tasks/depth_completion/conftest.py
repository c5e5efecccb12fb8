from pathlib import Path
from typing import NamedTuple

import pytest

from dynafill import Completer
from dynafill.datasets.depth_dataset import RecordedDepthDataset
from dynafill.recording import Recording
from tests.support.commands import run_command
from tests.support.depth_completion import read_lidar_sample, write_small_config
from tests.support.kitti import TEST_SELECTION, write_kitti_dataset


class FinishedRun(NamedTuple):
    directory: Path  # Tests must not modify it.
    options: tuple  # of `dynafill-train`, without the budget and the output directory
    stdout: str


@pytest.fixture(scope="session")
def depth_source(drive_path):
    return RecordedDepthDataset(Recording(drive_path), None)


@pytest.fixture(scope="session")
def completer():
    """The included model. Tests must not adapt it."""
    return Completer.load()


@pytest.fixture(scope="session")
def lidar_samples(depth_source):
    """Frames 205 and 206 of the drive, with sparse depth."""
    return [read_lidar_sample(depth_source, frame_index) for frame_index in (205, 206)]


@pytest.fixture(scope="session")
def kitti_root(lidar_samples, tmp_path_factory):
    return write_kitti_dataset(tmp_path_factory.mktemp("kitti"), lidar_samples)


@pytest.fixture(scope="session")
def kitti_test_set(kitti_root):
    return kitti_root / TEST_SELECTION


@pytest.fixture(scope="session")
def nl3a_run(drive_path, tmp_path_factory):
    """Six steps of a narrow `nl3a` on a simulated 16-beam LiDAR."""
    directory = tmp_path_factory.mktemp("nl3a")
    config_options = write_small_config(directory / "a.yaml", schedule="constant", width=4, sensor="beams:16")
    options = ("--task", "depth", "--model", "nl3a", "--h5", drive_path, *config_options)
    stdout = run_command("dynafill-train", *options, "--max-steps", 6, "--out", directory / "run")
    return FinishedRun(directory / "run", options, stdout)


@pytest.fixture(scope="session")
def kitti_run(kitti_root, tmp_path_factory):
    """Two epochs of the recipe `penet-kitti`, with a narrow network."""
    directory = tmp_path_factory.mktemp("penet")
    config_options = write_small_config(directory / "a.yaml", width=4, epochs=2)
    options = ("--data", kitti_root, "--recipe", "penet-kitti", *config_options)
    stdout = run_command("dynafill-train", *options, "--out", directory / "run")
    return FinishedRun(directory / "run", options, stdout)
