"""Matching files to frames."""

import pytest

from dynafill.common.errors import DynaFillError
from dynafill.io.file_matching import match_files_to_frame_indices, match_files_to_frames, match_files_with_gaps


@pytest.mark.parametrize(
    ("frame_names", "file_names", "expected_stems"),
    [
        ("a b", "B.png A.png c.png", "A B"),
        ("rgb_05 rgb_07", "d_4.png d_5.png d_7.npy", "d_5 d_7"),
        ("0 1 2", "1.png 2.png 3.png", "1 2 3"),
        ("1.02 1.53", "1.03.png 1.3.png 1.52.png", "1.03 1.52"),
        ("car car_big", "car_mask.png car_big_mask.png", "car_mask car_big_mask"),
    ],
)
def test_each_frame_gets_its_own_file(create_directory, frame_names, file_names, expected_stems):
    paths = match_files_to_frames(frame_names.split(), create_directory(file_names))
    assert [path.stem for path in paths] == expected_stems.split()


@pytest.mark.parametrize(
    ("frame_names", "file_names"),
    [
        ("1 2 3 5", "1.png 2.png 3.png 4.png"),
        ("a b", "b.png c.png"),
        ("10 11 12", "12.png 13.png 14.png"),
        ("1.000 1.033", "1.034.png 1.067.png"),
        ("1 2 3", "1.png 3.png"),
    ],
)
def test_ambiguous_or_incomplete_files_are_rejected(create_directory, frame_names, file_names):
    with pytest.raises(DynaFillError, match="no unambiguous match"):
        match_files_to_frames(frame_names.split(), create_directory(file_names))


def test_gap_is_allowed_if_every_file_has_a_frame(create_directory):
    directory = create_directory("1.png 3.png")
    assert match_files_with_gaps(["1", "2", "3"], directory) == [directory / "1.png", None, directory / "3.png"]


def test_gap_is_rejected_if_a_file_has_no_frame(create_directory):
    with pytest.raises(DynaFillError, match="no unambiguous match for 2"):
        match_files_with_gaps(["1", "2", "3"], create_directory("1.png 7.png"))


@pytest.mark.parametrize(("frame_count", "expected_stems"), [(2, {0: "a_3", 1: "a_10"}), (20, {3: "a_3", 10: "a_10"})])
def test_frame_index_is_the_position_or_else_the_last_number(create_directory, frame_count, expected_stems):
    paths = match_files_to_frame_indices(create_directory("a_10.png a_3.png notes.png"), [], frame_count)
    assert {index: path.stem for index, path in paths.items()} == expected_stems


@pytest.mark.parametrize(
    ("file_names", "expected_message"), [("0.png 00.jpg 1.png", "two images"), ("0.png", "lacks 1 of the frames")]
)
def test_each_requested_index_needs_exactly_one_image(create_directory, file_names, expected_message):
    with pytest.raises(DynaFillError, match=expected_message):
        match_files_to_frame_indices(create_directory(file_names), [0, 1], 20)
