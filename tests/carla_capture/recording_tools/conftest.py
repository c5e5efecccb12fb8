"""A small recording and its export. Every test here runs in an empty working directory."""

import shutil

import pytest

from tests.support.recording_tools import run_tool
from tests.support.synthetic_recordings import write_straight_drive


@pytest.fixture(autouse=True)
def isolated_directory(working_directory):
    return working_directory


@pytest.fixture(scope="session")
def original_path(tmp_path_factory):
    """A recording with sequences of 3 and 2 frames. Tests must not modify it."""
    return write_straight_drive(tmp_path_factory.mktemp("original") / "original.h5")


@pytest.fixture(scope="session")
def exported_directory(original_path):
    directory = original_path.with_name("split")
    run_tool("export", original_path, "--out", directory)
    return directory


@pytest.fixture
def split_directory(exported_directory, tmp_path):
    """A copy of the export of `original_path`, which the test may modify."""
    return shutil.copytree(exported_directory, tmp_path / "split")
