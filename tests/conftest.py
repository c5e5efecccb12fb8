"""Fixtures that the tests of several packages share."""

import importlib.util
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from dynafill.common.allocator import defer_full_collections, raise_mmap_threshold
from tests.support.commands import run_command
from tests.support.recordings import DRIVE_OPTIONS

TESTS_DIRECTORY = Path(__file__).parent
CARLA_DIRECTORIES = (TESTS_DIRECTORY / "carla_capture", TESTS_DIRECTORY / "town_graphs")
SLOW_FIXTURES = {"drive_path", "trained_run"}

if "DYNAFILL_TEST_GPU" not in os.environ:  # Most tests assume the CPU's defaults and its deterministic sums.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

defer_full_collections()  # as every command does
raise_mmap_threshold()

# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path):
    """Skip the directories that need CARLA's client where it is missing; `make test` runs them on Python 3.12."""
    if collection_path in CARLA_DIRECTORIES and not importlib.util.find_spec("carla"):
        return True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def torch_seed():
    """Seed PyTorch, so that no test depends on the tests that its worker ran before."""
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty directory that is the current directory during the test."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def samples_directory():
    if "DYNAFILL_SAMPLES" not in os.environ:
        pytest.skip("DYNAFILL_SAMPLES does not name the directory of sample files")
    return Path(os.environ["DYNAFILL_SAMPLES"])


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """A function `build_once(name, build)` that calls `build(directory)` in one worker, and returns the directory.

    `make test` sets DYNAFILL_TEST_CACHE to a new directory, so that both of its pytest sessions share the results.
    """
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent
    cache_directory = Path(os.environ.get("DYNAFILL_TEST_CACHE", base_directory))

    def get_directory(name, build):
        directory = cache_directory / name
        completion_marker = cache_directory / f"{name}.complete"
        with FileLock(cache_directory / f"{name}.lock"):
            if not completion_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                build(directory)
                completion_marker.touch()
        return directory

    return get_directory


@pytest.fixture(scope="session")
def drive_path(build_once):
    """A recording of 520 pairs at 128 px, captured through the real client. Tests must not modify it."""

    def capture_drive(directory):
        (directory / "drive.yaml").write_text("sequence_frames: 60\n")
        options = ("--config", "drive.yaml", "--max-frames", 520, "--out", "drive.h5")
        run_command("carla-capture", "run", *DRIVE_OPTIONS, *options, cwd=directory)

    return build_once("drive", capture_drive) / "drive.h5"


@pytest.fixture(scope="session")
def paired_dataset(drive_path):
    from dynafill.datasets.paired_frames import PairedDataset
    from dynafill.recording import Recording

    return PairedDataset(Recording(drive_path))


@pytest.fixture(scope="session")
def trained_run(build_once, drive_path):
    """A run of `fast`, under `runs/` of the directory where it was trained and evaluated. Tests must not modify it."""

    def train_and_evaluate(directory):
        (directory / "<b>é 1.h5").symlink_to(shutil.copy(drive_path, directory / "<i>.h5"))
        (directory / "a.yaml").write_text("crops: [[48, 96], [80, 64]]\nsteps_per_check: 30\nvalidation_frames: 32")
        run_command("dynafill-train", "--h5", "<b>é 1.h5", "--max-steps", 60, "--config", "a.yaml", cwd=directory)
        run_command("dynafill-eval", cwd=directory)

    (run_directory,) = (build_once("trained", train_and_evaluate) / "runs").iterdir()
    return run_directory


@pytest.fixture(scope="session")
def vgg_layers():
    from dynafill.nn.pretrained import WeightsUnavailableError, load_vgg_layers

    try:
        return load_vgg_layers()
    except WeightsUnavailableError as error:
        pytest.skip(str(error))
