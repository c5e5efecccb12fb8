"""`carla-capture merge`."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from dynafill.recording import Recording
from tests.support.recording_tools import assert_tool_fails, run_tool
from tests.support.recordings import read_datasets
from tests.support.synthetic_recordings import write_straight_drive
from town_graphs.catalogue import town_opendrive


@pytest.fixture
def second_path():
    """A recording of one frame with other tolerances and without the `camera` column."""
    path = write_straight_drive(Path("second.h5"), (1,), seed=1, max_drift_m=0.02, max_drift_deg=0.001)
    with h5py.File(path, "r+") as file:
        file["static/rgb"][0] = 7  # h5py's compressor gives other bytes than ours, which exposes a recompression.
        del file["sequences/camera"]
    return path


@pytest.fixture
def merged_path(original_path, second_path):
    run_tool("merge", original_path, second_path, "--out", "merged.h5")
    return Path("merged.h5")


def read_settings(path):
    with Recording(path) as recording:
        return recording.settings


def read_raw_chunk(path, frame_index):
    with h5py.File(path) as file:
        return file["static/rgb"].id.read_direct_chunk((frame_index, 0, 0, 0))


def write_shard(name, number, seed, **settings):
    """Write 5 pairs as shard `number` of 6, of a capture of the towns A and B."""
    settings = {"pairs": 3 + number, "max_frames": None} | settings
    town = "AB"[(number - 1) % 2]
    return write_straight_drive(Path(name), seed=seed, town=town, shard=[number, 6, "A,B"], **settings)


def test_merge_concatenates_the_datasets(original_path, second_path, merged_path):
    first = read_datasets(original_path)
    second = read_datasets(second_path)
    merged = read_datasets(merged_path)
    for name in ("dynamic/rgb", "static/depth", "dynamic/tags", "static/pose", "time", "street", "sequences/town"):
        np.testing.assert_array_equal(merged[name], np.concatenate([first[name], second[name]]))


def test_merge_continues_the_indices(merged_path):
    merged = read_datasets(merged_path)
    assert merged["sequence"].tolist() == [0, 0, 0, 1, 1, 2]
    assert merged["actors/frame"].tolist() == list(range(6))
    assert merged["sequences/pass_index"].tolist() == [0, 0, 1]


def test_merge_copies_chunks_without_recompressing(second_path, merged_path):
    assert read_raw_chunk(merged_path, 5) == read_raw_chunk(second_path, 0)


def test_repeated_merge_keeps_the_settings_of_every_source(original_path, second_path, merged_path):
    third_path = write_straight_drive(Path("third.h5"), seed=2)
    run_tool("merge", merged_path, third_path, "--out", "all.h5")
    settings = read_settings("all.h5")
    source_settings = [source["settings"] for source in settings.pop("merged_from")]
    assert source_settings == [read_settings(path) for path in (original_path, second_path, third_path)]
    assert settings == {"max_drift_m": 0.02, "max_drift_deg": 0.01}


@pytest.mark.slow
def test_different_maps_with_one_name_stay_separate():
    first_map = town_opendrive("random:1")
    second_map = town_opendrive("random:2")
    for seed, opendrive in enumerate([first_map, second_map, second_map]):
        write_straight_drive(Path(f"{seed}.h5"), (1,), seed, opendrive=opendrive)
    assert "becomes Town#2" in run_tool("merge", "0.h5", "1.h5", "--out", "a.h5")

    run_tool("merge", "2.h5", "a.h5", "--out", "b.h5")
    with Recording("b.h5") as merged:
        assert [merged.read_opendrive(town) for town in merged.column("town")] == [second_map, first_map, second_map]
    assert "Town pass 1: 50.0%, Town#2 pass 1: 50.0%, Town pass 2: 50.0%" in run_tool("info", "b.h5")
    run_tool("preview", "b.h5")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"size": 16}, "different cameras: 32×32 at 90°, and 16×16"),
        ({"fov_deg": 60}, "at 60°"),
        ({"mount_m": (1, 0, 1.8)}, "mounted at (2.0, 0.0, 1.8), and at (1.0, 0.0, 1.8)"),
        ({"size": (32, 16)}, "32×32 at 90°, and 32×16"),
        ({"mount_deg": (0, -5, 0)}, "rotated by (0.0, 0.0, 0.0)°, and by (0.0, -5.0, 0.0)°"),
        ({"sensors": ("lidar",)}, "different sensors: [rgb, depth, semantics], and [rgb, depth, semantics, lidar]"),
        ({"version": "0.9.13"}, "different simulators"),
        ({"lengths": (3,)}, "only one"),
    ],
)
def test_incompatible_recording_is_rejected(original_path, options, expected_message):
    other_path = write_straight_drive(Path("other.h5"), **options)
    assert expected_message in assert_tool_fails("merge", original_path, other_path, "--out", "a.h5")


def test_optional_datasets_are_merged():
    options = {"size": (48, 20), "mount_deg": (2, -10, 180), "sensors": ("instances", "lidar")}
    paths = [write_straight_drive(Path(f"{seed}.h5"), seed=seed, **options) for seed in (0, 1)]
    run_tool("merge", *paths, "--out", "a.h5")
    merged_datasets = read_datasets("a.h5")
    for name in ("dynamic/instances", "static/lidar_depth", "dynamic/lidar_points", "actors/id"):
        assert np.array_equal(merged_datasets[name], np.concatenate([read_datasets(path)[name] for path in paths]))
    assert "rgb, depth, semantics, instances, lidar" in run_tool("info", "a.h5")


def test_repeated_input_is_rejected(original_path):
    assert "only one" in assert_tool_fails("merge", original_path, original_path, "--out", "a.h5")


def test_input_as_output_is_rejected(original_path):
    assert "one of the inputs" in assert_tool_fails("merge", original_path, "--out", original_path)


def test_shorter_run_of_the_same_capture_is_rejected():
    long_path = write_straight_drive(Path("long.h5"), (5,), max_frames=5)
    short_path = write_straight_drive(Path("short.h5"), (3,), max_frames=3)
    assert "is also in" in assert_tool_fails("merge", long_path, short_path, "--out", "both.h5")


def test_incomplete_shards_are_listed_by_number():
    stdout = run_tool("merge", write_shard("1.h5", 1, seed=0), write_shard("3.h5", 3, seed=1), "--out", "a.h5")
    assert "are missing: 2, 4-6\n" in stdout
    assert "stopped early: 3\n" in stdout


def test_duplicate_shard_is_rejected():
    paths = [write_shard("1.h5", 1, seed=0), write_shard("3.h5", 3, seed=1), write_shard("again.h5", 3, seed=2)]
    assert "are both shard 3" in assert_tool_fails("merge", *paths, "--out", "a.h5")


def test_shards_of_one_pass_add_their_coverage():
    paths = [write_shard("1.h5", 1, seed=0, pairs=None), write_shard("3.h5", 3, seed=1, pairs=None)]
    assert "The shards of A cover at least 100.0%" in run_tool("merge", *paths, "--out", "a.h5")
    merged = read_datasets("a.h5")
    assert merged["sequences/pass_index"].tolist() == [0, 0, 0, 0]
    assert merged["sequences/coverage"].tolist() == [0.5, 0.5, 1, 1]


def test_unjoined_parts_of_an_input_are_reported(second_path):
    Path("second.h5.parts").mkdir()
    assert "Left out second.h5.parts" in run_tool("merge", second_path, "--out", "a.h5")
