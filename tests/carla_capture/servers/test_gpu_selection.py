"""Each server runs on the GPU that `--gpus` or the scheduler assigns, with a small viewport."""

import re
from pathlib import Path

import pytest
import yaml

from carla_capture.servers import launchers
from carla_capture.servers.docker_cli import DOCKERFILE_PATH
from tests.support.captures import assert_run_is_rejected
from tests.support.fake_executables import GPU_UUIDS

FIRST_UUID, SECOND_UUID = GPU_UUIDS
INTEGRATED_UUID = "GPU-86806949-0100-0000-0002-000000000000"
COMPOSE_PATH = Path(__file__).parents[3] / "docker/compose.yaml"


def run_capture(fake_directory, *options):
    return assert_run_is_rejected(*options, cwd=fake_directory.parent)


def read_launches(fake_directory):
    """Return the GPU variable and the arguments of the first two launches, in the order of the servers."""
    lines = (fake_directory / "launches").read_text().splitlines()[:2]
    return sorted(lines, key=lambda line: re.search(r"-carla-rpc-port=(\d+)", line)[1])


@pytest.mark.parametrize(
    ("visible_devices", "options", "expected_gpus"),
    [
        ("", (), ["0", "0"]),
        ("NoDevFiles", (), ["0", "0"]),
        ("1", (), [SECOND_UUID, SECOND_UUID]),  # Docker's own indices differ from those inside a device cgroup.
        ("1,0", (), [SECOND_UUID, FIRST_UUID]),
        (SECOND_UUID[:12], (), [SECOND_UUID, SECOND_UUID]),
        ("1", ("--gpus", "0"), ["0", "0"]),
        ("", ("--gpus", f"{SECOND_UUID},0"), [SECOND_UUID, "0"]),
    ],
)
def test_containers_get_the_assigned_gpus(fake_directory, monkeypatch, visible_devices, options, expected_gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    run_capture(fake_directory, *options)
    assert [launch.split()[0] for launch in read_launches(fake_directory)] == expected_gpus


@pytest.mark.parametrize(
    ("visible_devices", "options", "expected_adapters"),
    [
        ("", (), []),
        ("0", (), ["2", "2"]),
        (f"{SECOND_UUID},0", (), ["1", "2"]),
        ("", ("--gpus", FIRST_UUID), ["2", "2"]),
        ("1", ("--gpus", "0"), ["0", "0"]),
    ],
)
def test_carla_directory_gets_vulkan_indices(fake_directory, monkeypatch, visible_devices, options, expected_adapters):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.setattr(launchers, "list_vulkan_uuids", lambda: [INTEGRATED_UUID, SECOND_UUID, FIRST_UUID])
    run_capture(fake_directory, "--carla", fake_directory, *options)
    assert re.findall(r"-graphicsadapter=(\d+)", " ".join(read_launches(fake_directory))) == expected_adapters


def test_gpu_that_vulkan_does_not_list_is_rejected(fake_directory):
    message = run_capture(fake_directory, "--carla", fake_directory, "--gpus", FIRST_UUID)
    assert "Vulkan" in message
    assert not (fake_directory / "launches").exists()


@pytest.mark.parametrize("visible_devices", ["2", "GPU-ffff", "GPU-", "MIG-22bcf639"])
def test_unknown_assigned_gpu_is_rejected(fake_directory, monkeypatch, visible_devices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert re.search(f"CUDA_VISIBLE_DEVICES .*'{visible_devices}'", run_capture(fake_directory))
    assert not (fake_directory / "docker-calls").exists()


def test_every_launch_method_sets_a_small_viewport(fake_directory):
    run_capture(fake_directory)
    services = yaml.safe_load(COMPOSE_PATH.read_text())["services"]
    image_command = DOCKERFILE_PATH.read_text().rpartition("CMD")[2]
    commands = [*read_launches(fake_directory), services["traffic"]["command"], services["empty"]["command"]]
    for command in [*commands, image_command]:
        assert {"-windowed", "-ForceRes", "-ResX=320", "-ResY=180"} <= set(re.findall(r"-[\w=-]+", command))
