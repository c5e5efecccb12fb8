"""Fixtures for the tests of file listing and matching."""

import pytest


@pytest.fixture
def create_directory(tmp_path):
    """A function that creates empty files with the space-separated `file_names`, and returns their directory."""

    def create_empty_files(file_names):
        for file_name in file_names.split():
            (tmp_path / file_name).touch()
        return tmp_path

    return create_empty_files
