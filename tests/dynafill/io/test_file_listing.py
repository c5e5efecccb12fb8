"""Listing the files of a user's directory."""

import pytest

from dynafill.common.errors import DynaFillError
from dynafill.io.file_listing import find_child, list_files


@pytest.mark.parametrize(
    ("file_names", "expected"),
    [
        ("f10.PNG F2.jpg f1.png ._f1.png Thumbs.db notes.txt", "f1.png F2.jpg f10.PNG"),
        ("1.5.png 1.25.png 10.0.png", "1.25.png 1.5.png 10.0.png"),
    ],
)
def test_images_are_listed_in_natural_order(create_directory, file_names, expected):
    assert [path.name for path in list_files(create_directory(file_names))] == expected.split()


def test_duplicate_stems_are_rejected(create_directory):
    with pytest.raises(DynaFillError, match="2 files named x"):
        list_files(create_directory("x.png X.jpg"))


def test_directory_without_images_suggests_a_subdirectory(tmp_path):
    (tmp_path / "frames").mkdir()
    with pytest.raises(DynaFillError, match=r"no images.*frames$"):
        list_files(tmp_path)


def test_first_existing_name_is_found_in_any_case(create_directory):
    assert find_child(create_directory("Color images"), "rgb", "color", "images").name == "Color"


def test_names_that_differ_only_in_case_are_rejected(create_directory):
    directory = create_directory("RGB rgb")
    if len(list(directory.iterdir())) == 1:
        pytest.skip("this file system ignores case")
    with pytest.raises(DynaFillError, match="both RGB and rgb"):
        find_child(directory, "rgb")
