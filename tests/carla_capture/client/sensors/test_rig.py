"""Real captures from faulty, old and CARLA-like cameras. Faults of one type share a capture."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from dynafill.recording import Recording
from dynafill.recording.labels import LegacyTag, Tag
from tests.support.captures import capture_small_map
from tests.support.commands import assert_command_fails, build_server_options
from tests.support.fake_executables import (
    DYNAMIC_SERVER,
    STATIC_SERVER,
    install_fake_executables,
    read_triggered_faults,
)
from tests.support.maps import write_small_map
from tests.support.recordings import FRAME_INTERVAL_S, assert_valid_recording, read_datasets

pytestmark = pytest.mark.slow

FIRST_RECORDED_TICK = 4
TICK_INTERVAL_S = 0.05


class CameraFault(NamedTuple):
    server: int
    name: str
    tick: int
    rejection_reason: str | None


CAMERA_FAULTS = [
    CameraFault(DYNAMIC_SERVER, "late:rgb", 30, None),
    CameraFault(STATIC_SERVER, "repeat:depth", 42, None),
    CameraFault(DYNAMIC_SERVER, "drop:labels", 54, "missing image"),
    CameraFault(STATIC_SERVER, "old-stamp:rgb", 66, "missing image"),
    CameraFault(DYNAMIC_SERVER, "new-stamp:depth", 78, "wrong stamp"),
    CameraFault(STATIC_SERVER, "old-pose:labels", 90, "wrong stamp"),
    CameraFault(DYNAMIC_SERVER, "stale:rgb", 102, "stale image"),
    CameraFault(STATIC_SERVER, "stale:depth", 114, "stale image"),
    CameraFault(DYNAMIC_SERVER, "stale:labels", 126, "stale image"),
    CameraFault(STATIC_SERVER, "stale:labels", 138, "stale image"),
    CameraFault(DYNAMIC_SERVER, "white:rgb", 150, "exposure"),
    CameraFault(STATIC_SERVER, "black:rgb", 162, "exposure"),
]


def format_faults(server):
    return " ".join(f"{fault.name}@{fault.tick}" for fault in CAMERA_FAULTS if fault.server == server)


@pytest.fixture(scope="module")
def reference_datasets(small_recording_path):
    return read_datasets(small_recording_path)


@pytest.fixture(scope="module")
def faulty_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faulty")
    options = install_fake_executables(
        directory / "carla", [format_faults(DYNAMIC_SERVER)], [format_faults(STATIC_SERVER)]
    )
    capture_small_map(directory, *options, "--max-frames", 90, timeout_s=12)
    return directory


@pytest.fixture(scope="module")
def faulty_datasets(faulty_directory):
    return assert_valid_recording(faulty_directory / "tiny.h5")


@pytest.mark.parametrize("fault", CAMERA_FAULTS, ids=lambda fault: f"{fault.server}-{fault.name}")
def test_camera_fault_drops_at_most_its_own_pair(faulty_directory, faulty_datasets, fault):
    assert (fault.server, fault.name, fault.tick) in read_triggered_faults(faulty_directory / "carla")
    times_s = faulty_datasets["time"]
    fault_time_s = times_s[0] + TICK_INTERVAL_S * (fault.tick - FIRST_RECORDED_TICK)
    is_previous_frame = np.isclose(times_s, fault_time_s - FRAME_INTERVAL_S)
    assert is_previous_frame.any()
    assert np.isclose(times_s, fault_time_s + FRAME_INTERVAL_S).any()
    assert np.isclose(times_s, fault_time_s).any() == (fault.rejection_reason is None)
    if fault.rejection_reason:
        (sequence_index,) = faulty_datasets["sequence"][is_previous_frame]
        assert faulty_datasets["sequences/ended"][sequence_index].decode() == fault.rejection_reason


def test_pairs_from_faulty_cameras_equal_those_from_healthy_ones(faulty_datasets, reference_datasets):
    time_differences_s = np.abs(faulty_datasets["time"][:, None] - reference_datasets["time"])
    reference_indices = time_differences_s.argmin(axis=1)
    for name, reference in reference_datasets.items():
        if name.startswith(("dynamic/", "static/")):
            assert np.array_equal(faulty_datasets[name], reference[reference_indices]), name
    dropped_count = reference_indices[-1] + 1 - len(reference_indices)
    assert dropped_count == sum(fault.rejection_reason is not None for fault in CAMERA_FAULTS)


@pytest.fixture(scope="module")
def old_server_options(start_townsim):
    return build_server_options(start_townsim("--fault", "old-release"), start_townsim("--fault", "old-release"))


def test_undeclared_older_release_is_rejected(old_server_options, tmp_path):
    message = assert_command_fails(
        "carla-capture", "run", *write_small_map(tmp_path), *old_server_options, cwd=tmp_path
    )
    assert "--server-version 0.9.13" in message
    assert list(tmp_path.glob("*.h5*")) == []


def test_declared_older_release_is_decoded_with_its_own_tags(old_server_options, reference_datasets, tmp_path):
    capture_small_map(tmp_path, *old_server_options, "--server-version", "0.9.13", "--max-frames", 20)
    datasets = assert_valid_recording(tmp_path / "tiny.h5")
    assert np.array_equal(datasets["static/semantics"], reference_datasets["static/semantics"][:20])
    assert np.array_equal(datasets["static/tags"] == LegacyTag.SKY, reference_datasets["static/tags"][:20] == Tag.SKY)
    with Recording(tmp_path / "tiny.h5") as recording:
        assert recording.simulator_version == "0.9.13"


@pytest.fixture(scope="module")
def carla_profile_capture(tmp_path_factory):
    """The stdout and datasets of a capture with CARLA's timing, swaying trees, and lost and stale images."""
    directory = tmp_path_factory.mktemp("carla_profile")
    stale_images = "stale:rgb@100 stale:labels@120 stale:depth@141"
    options = install_fake_executables(directory / "carla", [stale_images], ["sway lose-first"] * 3)
    config = {"profile": "carla", "weathers": ["ClearNoon", "CloudySunset"], "size": 64, "sequence_frames": 40}
    stdout = capture_small_map(directory, *options, "--max-frames", 120, **config)
    return stdout, read_datasets(directory / "tiny.h5")


def test_carla_profile_drops_only_stale_images_of_recorded_ticks(carla_profile_capture):
    stdout, datasets = carla_profile_capture
    assert (datasets["dynamic/depth"] != datasets["static/depth"]).mean() > 0.02  # the trees did sway
    assert "Dropped pairs: stale image 2\n" in stdout  # the third is on a tick between two frames
    assert "Restarting" not in stdout


def test_carla_profile_waits_for_the_world_to_settle(carla_profile_capture):
    _, datasets = carla_profile_capture
    assert datasets["time"].min() > 3


def test_carla_profile_measures_the_exposure_of_each_weather(carla_profile_capture):
    _, datasets = carla_profile_capture
    shutter_speeds = {
        weather: float(json.loads(camera)["shutter_speed"])
        for weather, camera in zip(datasets["sequences/weather"], datasets["sequences/camera"])
    }
    assert shutter_speeds[b"ClearNoon"] > 1.1 * shutter_speeds[b"CloudySunset"]
    frame_weathers = datasets["sequences/weather"][datasets["sequence"]]
    for weather in shutter_speeds:
        assert 100 < datasets["dynamic/rgb"][frame_weathers == weather].mean() < 136  # townsim's target is 118
