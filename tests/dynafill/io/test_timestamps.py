"""Timestamps in file names."""

import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.io.file_matching import match_files_with_gaps
from dynafill.io.timestamps import parse_name_times

TIMES_MS = (900, 933, 967, 1000)
UNIX_OFFSET_MS = 1_700_000_000_000
NAME_FORMATS = {
    "unix_ns": lambda ms: f"{(UNIX_OFFSET_MS + ms) * 10**6}",
    "unix_us": lambda ms: f"{(UNIX_OFFSET_MS + ms) * 10**3}",
    "unix_ms": lambda ms: f"cam0_{UNIX_OFFSET_MS + ms}",
    "unix_s": lambda ms: f"frame_{(UNIX_OFFSET_MS + ms) / 1000}",
    "ros_stamp": lambda ms: f"{(UNIX_OFFSET_MS + ms) // 1000}_{ms % 1000 * 10**6:09d}",
    "realsense": lambda ms: f"_Color_{UNIX_OFFSET_MS + ms:.14f}",
    "uptime_ns": lambda ms: f"{(1_500_000 + ms) * 10**6}",
    "uptime_us": lambda ms: f"{ms * 10**3}",
    "uptime_ms": lambda ms: f"{ms}",
    "uptime_s": lambda ms: f"t{ms / 1000}",
}


@pytest.mark.parametrize("format_name", NAME_FORMATS.values(), ids=NAME_FORMATS)
def test_name_times_are_converted_to_seconds(format_name):
    times_s = parse_name_times([format_name(time_ms) for time_ms in TIMES_MS]).times_s
    assert np.allclose(np.diff(times_s), np.diff(TIMES_MS) / 1000, atol=1e-5)


@pytest.mark.parametrize("format_name", NAME_FORMATS.values(), ids=NAME_FORMATS)
def test_stream_that_starts_later_is_matched_by_time(create_directory, format_name):
    stems = [format_name(time_ms + 2) for time_ms in (*TIMES_MS[1:], 1033)]
    directory = create_directory(" ".join(f"{stem}.png" for stem in stems))
    paths = match_files_with_gaps([format_name(time_ms) for time_ms in TIMES_MS], directory)
    assert [path and path.stem for path in paths] == [None, *stems[:-1]]


@pytest.mark.parametrize("names", ["0 1 2", "0000000001 0000000002", "a_1.5 b_1.6", "1_10 2_20", "a b"])
def test_other_names_are_not_times(names):
    assert parse_name_times(names.split()) is None


def test_sparse_frame_numbers_are_not_matched_approximately(create_directory):
    with pytest.raises(DynaFillError, match="no unambiguous match for 50"):
        match_files_with_gaps(["10", "50", "90"], create_directory("10.png 51.png 90.png"))
