"""Launching and relaunching managed servers, and waiting for external ones."""

import os

import pytest

from carla_capture.servers import server_pair
from carla_capture.system.network import find_free_port
from tests.support.captures import assert_run_is_rejected, capture_small_map
from tests.support.commands import build_server_options, run_subprocess
from tests.support.fake_executables import find_leaked_processes, install_fake_executables
from tests.support.maps import write_small_map
from tests.support.recordings import assert_valid_recording


@pytest.mark.slow
def test_scheduled_restart_outlasts_failed_relaunches(tmp_path):
    config = {"profile": "carla", "shutter_speed": 1000, "sequence_frames": 10, "restart_minutes": 1e-3}
    options = install_fake_executables(tmp_path / "carla", ["", "unknown", "unknown", "unknown"])  # an invalid fault
    stdout = capture_small_map(tmp_path, *options, "--max-frames", 20, "--skip-checks", **config)
    assert "Checking the servers" not in stdout
    assert "Restart" not in stdout
    assert stdout.count("cannot start") == 3
    assert assert_valid_recording(tmp_path / "tiny.h5")["sequences/ended"].tolist() == [b"full", b"full"]


@pytest.mark.slow
def test_server_that_cannot_start_is_reported_with_its_output_and_a_hint(tmp_path):
    install_fake_executables(tmp_path / "carla")
    (tmp_path / "carla/CarlaUE4.sh").write_text("echo no device; exit 1")
    environment = os.environ | {"PATH": f"{tmp_path / 'carla'}:{os.environ['PATH']}"}
    result = run_subprocess("carla-capture", "run", cwd=tmp_path, env=environment)
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert "no device" in message
    assert "Vulkan" in message
    assert "--sim builtin" in message
    assert not (tmp_path / "town01.h5").exists()
    assert find_leaked_processes(tmp_path) == []


def test_carla_directory_is_rejected_without_a_network_namespace(tmp_path, monkeypatch):
    install_fake_executables(tmp_path / "carla")
    monkeypatch.setattr(server_pair, "enter_loopback_namespace", lambda: False)
    assert "--allow-network-exposure" in assert_run_is_rejected("--carla", "carla", "--gpus", "0", cwd=tmp_path)
    assert not (tmp_path / "carla/launches-0").exists()


def test_allowed_exposure_needs_no_network_namespace(tmp_path, monkeypatch):
    install_fake_executables(tmp_path / "carla")
    (tmp_path / "carla/CarlaUE4.sh").write_text("echo launched; exit 1")
    monkeypatch.setattr(server_pair, "enter_loopback_namespace", lambda: False)
    assert "launched" in assert_run_is_rejected("--carla", "carla", "--allow-network-exposure", cwd=tmp_path)


def test_absent_external_server_is_reported(tmp_path):
    port = find_free_port(2)
    assert f"no server at 127.0.0.1:{port}" in assert_run_is_rejected(
        *build_server_options(port, port + 1), cwd=tmp_path
    )


@pytest.mark.slow
def test_external_server_that_never_returns_ends_the_capture(start_townsim, healthy_ports, tmp_path):
    server_options = build_server_options(healthy_ports[0], start_townsim("--fault", "die@30"))
    options = (*write_small_map(tmp_path, timeout_s=6), *server_options, "--wait", 1)
    result = run_subprocess("carla-capture", "run", *options, cwd=tmp_path)
    assert result.returncode == 1
    assert "no server at 127.0.0.1" in result.stderr.splitlines()[-1]
    assert len(assert_valid_recording(tmp_path / "tiny.h5")["time"]) >= 5
