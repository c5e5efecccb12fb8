"""Writing recordings: round trips, resumption, crashes and full disks."""

import os
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dynafill.recording import Recording, RecordingError
from dynafill.recording.schema import ACTOR_DTYPE, WORLDS, FramePair, WorldView, get_parts_directory
from tests.support.commands import run_subprocess
from tests.support.recordings import read_datasets
from tests.support.strategies import DETERMINISTIC_SETTINGS, IMAGE_SIZES, POSES
from tests.support.synthetic_recordings import (
    LARGE_SIZE,
    OPENDRIVE,
    SEQUENCE_INFO,
    add_random_sequences,
    create_large_pair,
    create_random_pair,
    create_writer,
    write_random_recording,
)

MAX_DEPTH_ERROR_M = 2**-15


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


@pytest.fixture
def resumed_pairs(path):
    """The pairs of a recording at `path` that two writers wrote one after the other."""
    return write_random_recording(path, (3, 1), seed=0) + write_random_recording(path, (2,), seed=1)


@pytest.fixture
def run_scenario(pytestconfig):
    """A function that runs a scenario of `tests.support.writer_failures`, optionally under a wrapper command."""

    def run(name, directory, wrapper=()):
        command = [*wrapper, sys.executable, "-m", "tests.support.writer_failures", name, directory]
        result = run_subprocess(*command, cwd=pytestconfig.rootpath)
        assert result.returncode == 0, result.stderr
        assert result.stderr == ""

    return run


@pytest.mark.parametrize("world", WORLDS)
def test_plain_h5py_reads_the_written_views(path, resumed_pairs, world):
    datasets = read_datasets(path)
    for name in ("rgb", "depth", "semantics", "tags", "pose", "ego_pose"):
        expected = np.array([getattr(getattr(pair, world), name) for pair in resumed_pairs])
        tolerance = MAX_DEPTH_ERROR_M if name == "depth" else 0
        np.testing.assert_allclose(datasets[f"{world}/{name}"], expected, rtol=0, atol=tolerance, strict=True)


def test_resumed_recording_continues_the_indices(path, resumed_pairs):
    datasets = read_datasets(path)
    assert datasets["sequence"].tolist() == [0, 0, 0, 1, 2, 2]
    assert datasets["actors/frame"].tolist() == np.repeat(range(6), 2).tolist()


def test_close_leaves_only_the_recording(path, resumed_pairs):
    assert list(path.parent.iterdir()) == [path]


def test_reader_returns_the_written_contents(path, resumed_pairs):
    with Recording(path) as recording:
        assert recording.sequences == [range(3), range(3, 4), range(4, 6)]
        assert recording.sequence_infos == [SEQUENCE_INFO] * 3
        assert recording.intrinsics[:2, 2].tolist() == [3.5, 2.5]
        assert recording.read_opendrive("Town") == OPENDRIVE
        np.testing.assert_array_equal(recording.read("static/depth", 4), read_datasets(path)["static/depth"][4])


@st.composite
def draw_sequences(draw):
    """Draw a list of (pairs, weather), with arbitrary images of one size."""
    size = draw(IMAGE_SIZES)
    views = st.builds(
        WorldView,
        rgb=arrays(np.uint8, (*size, 3)),
        depth=arrays(np.float32, size, elements=st.floats(0, 1000, width=32)),
        semantics=arrays(np.uint8, size, elements=st.integers(0, 12)),
        tags=arrays(np.uint8, size),
        pose=POSES,
        ego_pose=POSES,
    )
    no_actors = st.just(np.zeros(0, ACTOR_DTYPE))
    pairs = st.builds(FramePair, views, views, st.floats(0, 1e6), st.integers(-1, 999), no_actors)
    weathers = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
    sequences = st.tuples(st.lists(pairs, min_size=1, max_size=2), weathers)
    return draw(st.lists(sequences, min_size=1, max_size=2))


def assert_view_is_stored(recording, world, frame_index, view):
    for name in ("rgb", "semantics", "tags"):
        np.testing.assert_array_equal(recording.read(f"{world}/{name}", frame_index), getattr(view, name))
    assert np.abs(recording.read(f"{world}/depth", frame_index) - view.depth).max() <= MAX_DEPTH_ERROR_M
    np.testing.assert_array_equal(recording[f"{world}/pose"][frame_index], view.pose)


@pytest.mark.slow
@settings(DETERMINISTIC_SETTINGS, max_examples=20)
@given(draw_sequences())
def test_arbitrary_sequences_survive_a_round_trip(sequences):
    with TemporaryDirectory() as directory:
        writer = create_writer(Path(directory, "a é.h5"))
        for pairs, weather in sequences:
            for pair in pairs:
                writer.add_pair(pair)
            writer.end_sequence(replace(SEQUENCE_INFO, weather=weather), OPENDRIVE)
        writer.close()

        with Recording(writer.path) as recording:
            assert recording.column("weather") == [weather for _, weather in sequences]
            for frame_indices, (pairs, _) in zip(recording.sequences, sequences, strict=True):
                for frame_index, pair in zip(frame_indices, pairs, strict=True):
                    assert_view_is_stored(recording, "dynamic", frame_index, pair.dynamic)
                    assert_view_is_stored(recording, "static", frame_index, pair.static)


def test_enum_metadata_is_stored_as_its_value(path):
    class Reason(StrEnum):
        COLLISION = "hit"

    writer = create_writer(path)
    writer.add_pair(create_random_pair(np.random.default_rng(0)))
    writer.end_sequence(replace(SEQUENCE_INFO, ended=Reason.COLLISION), OPENDRIVE)
    writer.close()
    assert read_datasets(path)["sequences/ended"].tolist() == [b"hit"]


def test_crash_neither_loses_nor_repeats_a_sequence(path, tmp_path):
    crashed_writer = create_writer(path)
    add_random_sequences(crashed_writer, (2, 3))
    crashed_writer.add_pair(create_random_pair(np.random.default_rng(0)))
    shutil.copytree(get_parts_directory(path), tmp_path / "copy")
    create_writer(path).close()
    shutil.move(tmp_path / "copy", get_parts_directory(path))  # This is the state of a crash just after the join.

    write_random_recording(path, (1,))
    assert read_datasets(path)["sequence"].tolist() == [0, 0, 1, 1, 1, 2]


def test_parts_without_their_earlier_sequences_are_rejected(path):
    write_random_recording(path, (1,))
    add_random_sequences(create_writer(path), (1,))
    path.unlink()
    with pytest.raises(RecordingError, match="sequences that are missing"):
        create_writer(path)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork and SIGKILL")
def test_kill_at_any_step_of_the_join_neither_loses_nor_repeats_a_sequence(tmp_path, run_scenario):
    start_directory = tmp_path / "start"
    start_directory.mkdir()
    pairs = write_random_recording(start_directory / "a.h5", (2,))
    pairs += add_random_sequences(create_writer(start_directory / "a.h5"), (1, 3), seed=1)
    run_scenario("killed-join", start_directory)

    states = set()  # (frames in the recording, files in its parts directory)
    for directory in tmp_path.glob("start-*"):
        path = directory / "a.h5"
        with Recording(path) as recording:
            states.add((len(recording), len(list(directory.glob("*/*")))))
        create_writer(path).close()
        datasets = read_datasets(path)
        assert datasets["sequence"].tolist() == [0, 0, 1, 2, 2, 2]
        assert list(directory.iterdir()) == [path]
        np.testing.assert_array_equal(datasets["static/rgb"], [pair.static.rgb for pair in pairs])
    assert states == {(2, 2), (2, 3), (6, 2), (6, 1), (6, 0)}


def test_full_disk_loses_only_the_open_sequence(tmp_path, run_scenario):
    mount_script = f'mount -t tmpfs -o size=4m small "{tmp_path}" && exec "$@"'
    wrapper = [shutil.which("unshare"), "--map-root-user", "--mount", "sh", "-c", mount_script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user mount a tmpfs")
    run_scenario("full-disk", tmp_path, wrapper)


def test_long_sequence_is_not_held_in_memory(path):
    writer = create_writer(path, LARGE_SIZE, LARGE_SIZE)
    pair = create_large_pair()
    tracemalloc.start()
    try:
        for _ in range(100):  # 16 MB after compression
            writer.add_pair(pair)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    writer.close()
    assert peak_bytes < 4e6


def test_caller_may_reuse_its_arrays(path):
    writer = create_writer(path, LARGE_SIZE, LARGE_SIZE)
    pair = create_large_pair()
    for frame_index in range(100):
        pair.static.depth[:] = frame_index
        writer.add_pair(pair)
    writer.end_sequence(SEQUENCE_INFO, OPENDRIVE)
    assert read_datasets(writer.source_paths[0])["static/depth"][:, 0, 0].tolist() == list(range(100))


def test_image_of_another_size_is_never_stored(path):
    writer = create_writer(path)
    (pair,) = add_random_sequences(writer, (1,))
    writer.add_pair(pair)
    writer.add_pair(create_large_pair())
    with pytest.raises(ValueError, match="dynamic/rgb"):
        writer.end_sequence(SEQUENCE_INFO, OPENDRIVE)
    assert writer.frame_count == 1


def test_recording_without_the_camera_column_can_be_continued(path):
    pairs = write_random_recording(path, (2,))
    with h5py.File(path, "r+") as file:
        del file["sequences/camera"]
    writer = create_writer(path)
    writer.add_pair(pairs[0])
    writer.end_sequence(replace(SEQUENCE_INFO, camera='{"iso": "100"}'), OPENDRIVE)
    writer.close()
    with Recording(path) as recording:
        assert recording.column("camera") == ["{}", '{"iso": "100"}']


def test_repacked_recording_can_be_continued(path):
    pairs = write_random_recording(path, (2,))
    with h5py.File(path, "r+") as file:
        file["static/rgb"] = file.pop("static/rgb")[:]
    write_random_recording(path, (1,))
    np.testing.assert_array_equal(read_datasets(path)["static/rgb"][1], pairs[1].static.rgb)
