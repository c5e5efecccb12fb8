"""A capture covers a town, alone or in shards, and stops cleanly on Ctrl-C."""

import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import carla
import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.support.captures import assert_run_is_rejected, capture_small_map, list_file_names
from tests.support.commands import run_in_process, run_subprocess, start_process, wait_for_path
from tests.support.maps import write_small_map
from tests.support.recordings import assert_valid_recording, read_datasets
from town_graphs.lanes import read_opendrive
from town_graphs.streets import street_graph

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_passes(tmp_path_factory, healthy_server_options):
    """A capture of two passes in two weathers, which is resumed twice, and the stdout of each of its commands."""
    directory = tmp_path_factory.mktemp("passes")
    config = {"weathers": ["clearnoon", "CloudySunset"], "sequence_frames": 150}
    stdouts = [capture_small_map(directory, *healthy_server_options, **config)]
    pair_count = len(read_datasets(directory / "tiny.h5")["time"])
    stdouts.append(capture_small_map(directory, *healthy_server_options, "--pairs", pair_count + 200, **config))
    stdouts.append(capture_small_map(directory, *healthy_server_options, "--passes", 2, **config))
    return SimpleNamespace(directory=directory, stdouts=stdouts, datasets=assert_valid_recording(directory / "tiny.h5"))


def test_resumed_capture_continues_into_the_next_pass(two_passes):
    first_stdout, second_stdout, third_stdout = two_passes.stdouts
    assert "pass 1 covers 100.0%" in first_stdout
    assert "pass 2 covers" in second_stdout
    assert "pass 2 covers 100.0%" in third_stdout


@pytest.mark.parametrize("weather", [b"ClearNoon", b"CloudySunset"])
def test_passes_cover_every_street_in_every_weather(two_passes, weather):
    datasets = two_passes.datasets
    frame_weathers = datasets["sequences/weather"][datasets["sequence"]]
    ego_positions_m = datasets["dynamic/ego_pose"][frame_weathers == weather, :2]
    waypoints = carla.Map("tiny", (two_passes.directory / "tiny.xodr").read_text()).generate_waypoints(2.0)
    locations = [waypoint.transform.location for waypoint in waypoints if not waypoint.is_junction]
    distances_m, _ = KDTree(ego_positions_m).query([(location.x, location.y) for location in locations])
    assert np.mean(distances_m < 2.5) > 0.95
    assert distances_m.max() < 7


@pytest.fixture(scope="module")
def interrupted_capture(tmp_path_factory):
    """What was observed while a capture ran, and after it received SIGINT."""
    directory = tmp_path_factory.mktemp("interrupted")
    options = ("--sim", "builtin", *write_small_map(directory, sequence_frames=30))
    with start_process("carla-capture", "run", *options, "--pairs", 100_000, cwd=directory) as process:
        wait_for_path(directory / "tiny.h5.parts/000007.h5", process)
        network_namespace = Path(f"/proc/{process.pid}/ns/net").readlink()
        concurrent_result = run_subprocess("carla-capture", "run", *options, cwd=directory)
        os.killpg(process.pid, signal.SIGINT)
        output, _ = process.communicate()
    return SimpleNamespace(
        directory=directory,
        network_namespace=network_namespace,
        concurrent_result=concurrent_result,
        exit_code=process.returncode,
        output=output,
    )


def test_running_capture_has_its_own_network_namespace(interrupted_capture):
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode != 0:
        pytest.skip("this system does not let a user create a network namespace")
    assert interrupted_capture.network_namespace != Path("/proc/self/ns/net").readlink()


def test_running_capture_locks_its_output(interrupted_capture):
    assert interrupted_capture.concurrent_result.returncode == 1
    (message,) = interrupted_capture.concurrent_result.stderr.splitlines()
    assert "another command" in message


def test_interrupted_capture_says_how_to_resume(interrupted_capture):
    assert interrupted_capture.exit_code == 130
    assert "the same command resumes" in interrupted_capture.output


def test_interrupted_capture_leaves_only_a_complete_recording(interrupted_capture):
    assert list_file_names(interrupted_capture.directory) == ["a.yaml", "tiny.h5", "tiny.xodr"]
    datasets = assert_valid_recording(interrupted_capture.directory / "tiny.h5")
    assert len(datasets["sequences/ended"]) >= 8


def test_interrupted_capture_can_be_trained_on(interrupted_capture, tmp_path):
    recording_path = interrupted_capture.directory / "tiny.h5"
    # This interpreter has no PyTorch, so the command needs a process of its own.
    result = run_subprocess("dynafill-train", "--h5", recording_path, "--max-minutes", 0.01, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.glob("runs/*/*.safetensors"))


@pytest.fixture(scope="module")
def shards(tmp_path_factory, healthy_server_options):
    """Both shards of one pass, with the options that they were captured with and the stdout of each."""
    directory = tmp_path_factory.mktemp("shards")
    stdouts = [capture_small_map(directory, *healthy_server_options, "--shard", shard) for shard in ("1/2", "2/2")]
    options = (*write_small_map(directory), *healthy_server_options)
    return SimpleNamespace(directory=directory, options=options, stdouts=stdouts)


def merge_shards(shards, output_path, *file_names):
    result = run_in_process("carla-capture", "merge", *file_names, "--out", output_path, cwd=shards.directory)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_each_shard_covers_only_a_part_of_the_town(shards):
    for stdout in shards.stdouts:
        assert "covers 100.0%" not in stdout


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--shard", "1/2", "--passes", 2), "with passes 1, not 2"),
        (("--shard", "2/2", "--out", "tiny-1of2.h5"), "with shard [1, 2, 'tiny'], not [2, 2,"),
    ],
)
def test_shard_cannot_resume_with_another_part_of_the_route(shards, options, expected_message):
    assert expected_message in assert_run_is_rejected(*shards.options, *options, cwd=shards.directory)


def test_merge_names_a_missing_shard(shards, tmp_path):
    assert "missing: 1" in merge_shards(shards, tmp_path / "half.h5", "tiny-2of2.h5")


def test_merged_shards_cover_every_street_in_one_pass(shards, tmp_path):
    assert "cover at least 100.0%" in merge_shards(shards, tmp_path / "all.h5", "tiny-2of2.h5", "tiny-1of2.h5")
    datasets = assert_valid_recording(tmp_path / "all.h5")
    assert not datasets["sequences/pass_index"].any()
    assert datasets["sequences/coverage"][-1] == 1
    town = street_graph(read_opendrive((shards.directory / "tiny.xodr").read_text()))
    assert set(datasets["street"]) - {-1} == {street.id for street in town.streets}
