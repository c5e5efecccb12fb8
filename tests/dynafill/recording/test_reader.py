"""Opening recordings that are damaged, unfinished or repacked by another tool."""

import pickle
import zlib

import h5py
import numpy as np
import pytest

from dynafill.recording import Recording, RecordingError
from tests.support.synthetic_recordings import add_random_sequences, create_writer, write_random_recording


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a.h5"
    write_random_recording(path, (2,))
    return path


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-1000])


def replace_with_text(path):
    path.write_text("hello")


def replace_with_empty_hdf5(path):
    h5py.File(path, "w").close()


def set_future_version(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99


def delete_file(path):
    path.unlink()


def delete_dataset(path):
    with h5py.File(path, "r+") as file:
        del file["street"]


def shorten_dataset(path):
    with h5py.File(path, "r+") as file:
        file["static/rgb"].resize(1, axis=0)


@pytest.mark.parametrize(
    ("damage_file", "expected_message"),
    [
        (truncate_file, "truncated"),
        (replace_with_text, "as HDF5"),
        (replace_with_empty_hdf5, "not a DynaFill"),
        (set_future_version, "version 99"),
        (delete_file, "no such file"),
        (delete_dataset, "it has no street"),
        (shorten_dataset, "static/rgb has 1 frames of 2"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(path, damage_file, expected_message):
    damage_file(path)
    with pytest.raises(RecordingError, match=expected_message):
        Recording(path)


def test_unfinished_capture_error_says_how_to_finish_it(tmp_path):
    add_random_sequences(create_writer(tmp_path / "a.h5"), (1,))
    with pytest.raises(RecordingError, match=r"unfinished.*carla-capture run"):
        Recording(tmp_path / "a.h5")


def test_repacked_dataset_reads_the_same(path):
    with h5py.File(path, "r+") as file:
        images = file.pop("static/rgb")[:]
        file["static/rgb"] = images
    with Recording(path) as recording:
        np.testing.assert_array_equal(recording.read("static/rgb", 1), images[1])


def test_chunk_that_skipped_a_filter_is_decoded(path):
    with h5py.File(path, "r+") as file:
        depth_m = file["static/depth"][0]
        file["static/depth"].id.write_direct_chunk((0, 0, 0), zlib.compress(depth_m.tobytes()), filter_mask=1)
    with Recording(path) as recording:
        np.testing.assert_array_equal(recording.read("static/depth", 0), depth_m)


def test_empty_chunk_is_reported_with_its_frame(path):
    with h5py.File(path, "r+") as file:
        file["static/depth"].id.write_direct_chunk((1, 0, 0), zlib.compress(b""))
    with Recording(path) as recording, pytest.raises(RecordingError, match="static/depth cannot be read at frame 1"):
        recording.read("static/depth", 1)


def test_pickled_recording_opens_its_own_handle(path):
    with Recording(path) as recording:
        copy = pickle.loads(pickle.dumps(recording))
        expected_rgb = recording.read("static/rgb", 1)
    with copy:
        np.testing.assert_array_equal(copy.read("static/rgb", -1), expected_rgb)
