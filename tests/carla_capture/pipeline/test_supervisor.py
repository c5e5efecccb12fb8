"""Real captures recover from townsim's server and driving faults. Faults of one type share a capture."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from carla_capture.pipeline import retry_policy
from tests.support.captures import capture_small_map
from tests.support.commands import build_server_options, execute_command
from tests.support.fake_executables import (
    DYNAMIC_SERVER,
    STATIC_SERVER,
    find_leaked_processes,
    install_fake_executables,
    read_triggered_faults,
)
from tests.support.maps import write_small_map
from tests.support.recordings import assert_valid_recording

pytestmark = pytest.mark.slow


class ServerFault(NamedTuple):
    server: int
    name: str
    tick: int
    expected_message: str


class CaptureResult(NamedTuple):
    directory: Path
    stdout: str
    datasets: dict


# One for each launch of the two servers.
SERVER_FAULTS = [
    ServerFault(STATIC_SERVER, "die-on-load", 1, "the empty server exited"),
    ServerFault(DYNAMIC_SERVER, "die", 40, "the traffic server exited"),
    ServerFault(STATIC_SERVER, "die", 40, "the empty server exited"),
    ServerFault(DYNAMIC_SERVER, "freeze", 40, "the traffic server: no response"),
    ServerFault(STATIC_SERVER, "freeze", 40, "the empty server: no response"),
    ServerFault(DYNAMIC_SERVER, "die-on-load", 1, "the traffic server exited"),
    ServerFault(DYNAMIC_SERVER, "abort-client", 40, "the traffic server: its client crashed"),
    ServerFault(DYNAMIC_SERVER, "hang-client", 40, "the traffic server: no response"),
]


def format_launch_faults(server):
    return [f"{fault.name}@{fault.tick}" if fault.server == server else "" for fault in SERVER_FAULTS]


@pytest.fixture(scope="module")
def server_faults(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server_faults")
    launch_faults = [format_launch_faults(server) for server in (DYNAMIC_SERVER, STATIC_SERVER)]
    options = install_fake_executables(directory / "carla", *launch_faults, repeat_until_triggered=True)
    stdout = capture_small_map(directory, *options, "--max-frames", 130, timeout_s=6, sequence_frames=8)
    return CaptureResult(directory, stdout, assert_valid_recording(directory / "tiny.h5"))


@pytest.mark.parametrize("fault", SERVER_FAULTS, ids=lambda fault: f"{fault.server}-{fault.name}")
def test_failed_server_or_client_is_restarted(server_faults, fault):
    triggered_faults = read_triggered_faults(server_faults.directory / "carla")
    assert (fault.server, f"{fault.name}:rgb") in [(entry.server, entry.name) for entry in triggered_faults]
    # A timeout on a busy machine can add a restart between those of the faults.
    faults_so_far = SERVER_FAULTS[: SERVER_FAULTS.index(fault) + 1]
    patterns = [f"Restarting[^\n]*{entry.expected_message}" for entry in faults_so_far]
    assert re.search(".*".join(patterns), server_faults.stdout, re.DOTALL), server_faults.stdout
    assert fault.expected_message in (server_faults.directory / "tiny.h5.logs/events.log").read_text()


def test_restarts_lose_no_pair(server_faults):
    datasets = server_faults.datasets
    assert len(datasets["time"]) == 130
    assert (np.diff(datasets["sequences/coverage"]) >= 0).all()
    # Each restart reports the number of pairs so far, and a sequence of the file must end there.
    reported_counts = {int(count) for count in re.findall(r"Restarting after (\d+) pairs", server_faults.stdout)}
    sequence_ends = np.bincount(datasets["sequence"]).cumsum().tolist()
    assert len(reported_counts) >= 6
    assert reported_counts <= {0, *sequence_ends}


def test_restarts_leak_no_process(server_faults):
    assert find_leaked_processes(server_faults.directory) == []


@pytest.fixture(scope="module")
def driving_faults(tmp_path_factory):
    directory = tmp_path_factory.mktemp("driving_faults")
    # The extra building comes last, because its dropped pairs would end the sequences before the other faults do.
    dynamic_faults = ["no-room@0 hit@60 wrong-exit@130 block@600"]
    options = install_fake_executables(directory / "carla", dynamic_faults, ["scenery@800"])
    # The checks accept a line of one pixel at the extra building's edge, which is 3% of an image of 32 px.
    stdout = capture_small_map(directory, *options, "--sync", "pose", blocked_s=3, size=64)
    return CaptureResult(directory, stdout, assert_valid_recording(directory / "tiny.h5"))


@pytest.mark.parametrize("cause", ["the traffic server: no room", "hit", "blocked", "left the route"])
def test_drive_restarts_after_a_driving_failure(driving_faults, cause):
    assert re.search(f"Restarting after .*: {cause}", driving_faults.stdout)


@pytest.mark.parametrize("reason", [b"hit", b"left the route"])
def test_driving_failure_ends_the_open_sequence(driving_faults, reason):
    assert reason in driving_faults.datasets["sequences/ended"]


def test_location_of_a_spawn_failure_is_postponed(driving_faults):
    match = re.search(r"no room for the ego at \((.*), (.*)\)", driving_faults.stdout)
    failed_position_m = np.array(match.groups(), float)
    first_position_m = driving_faults.datasets["dynamic/ego_pose"][0, :2]
    assert np.linalg.norm(first_position_m - failed_position_m) > 10


def test_pairs_with_different_scenery_are_dropped(driving_faults):
    assert re.search(r"Dropping pairs at \(.*\): scenery differs", driving_faults.stdout)


def test_town_is_covered_despite_failures_and_dropped_pairs(driving_faults):
    assert "covers 100.0%" in driving_faults.stdout


@pytest.fixture(scope="module")
def drift_capture(tmp_path_factory, start_townsim, healthy_ports):
    """The stdout of a capture whose static ego drifts and of two resumptions, and the datasets."""
    directory = tmp_path_factory.mktemp("drift")
    options = build_server_options(healthy_ports[0], start_townsim("--fault", "drift"))
    stdouts = [capture_small_map(directory, *options, "--max-frames", count) for count in (110, 180, 240)]
    return stdouts, assert_valid_recording(directory / "tiny.h5")


def test_third_drift_of_a_recording_switches_to_mirroring_permanently(drift_capture):
    stdouts, datasets = drift_capture
    assert ["From now on the pose is mirrored" in stdout for stdout in stdouts] == [False, True, False]
    assert "Restarting" not in stdouts[-1]
    expected_reasons = [b"drift", b"drift", b"frame limit", b"drift", b"frame limit", b"frame limit"]
    assert datasets["sequences/ended"].tolist() == expected_reasons
    assert datasets["sequences/sync"].tolist() == [b"controls"] * 4 + [b"pose"] * 2


def test_drift_restarts_both_worlds_nearby_at_the_tolerance(drift_capture):
    *_, datasets = drift_capture
    positions_m = datasets["dynamic/pose"][:, :3]
    drifts_m = np.abs(positions_m - datasets["static/pose"][:, :3]).sum(axis=1)
    assert drifts_m.max() > 0.0048
    assert drifts_m[datasets["sequence"] >= 4].max() < 1e-4
    restart_indices = np.flatnonzero(np.diff(datasets["sequence"]))[[0, 1, 3]] + 1
    for index in restart_indices:
        assert drifts_m[index] < 0.002
        assert np.linalg.norm(positions_m[index] - positions_m[index - 1]) < 25


def test_capture_gives_up_if_every_image_is_white(start_townsim, healthy_ports, tmp_path, monkeypatch):
    monkeypatch.setattr(retry_policy, "MAX_FAILED_DRIVES", 2)  # Each takes seconds.
    options = build_server_options(healthy_ports[0], start_townsim("--fault", "white"))
    result = execute_command("carla-capture", "run", *write_small_map(tmp_path), *options, cwd=tmp_path)
    assert result.returncode == 1
    assert not (tmp_path / "tiny.h5").exists()
    assert re.search("stored nothing.*dropped for: (exposure|stale image).*doctor", result.stderr.splitlines()[-1])
