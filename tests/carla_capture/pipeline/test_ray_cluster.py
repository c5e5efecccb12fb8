"""A capture on a Ray cluster of one node."""

import os
from contextlib import nullcontext
from unittest.mock import MagicMock

import numpy as np
import psutil
import pytest

from carla_capture.config import CaptureConfig
from carla_capture.errors import CaptureError
from carla_capture.system.network import find_free_port
from tests.support.captures import list_file_names
from tests.support.commands import start_process, wait_for_path
from tests.support.fake_executables import GPU_UUIDS, install_fake_executables
from tests.support.maps import write_small_map
from tests.support.recordings import assert_valid_recording, read_datasets


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    """The address and the head process of a new cluster."""
    pytest.importorskip("ray")
    if set(psutil.net_if_addrs()) != {"lo"}:
        pytest.skip("Ray listens on every interface: run the tests in a network that has only loopback")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    port = find_free_port()
    options = ["--head", "--block", f"--port={port}", "--node-ip-address=127.0.0.1", "--num-cpus=2"]
    options += ["--include-dashboard=false", "--disable-usage-stats", "--object-store-memory=100000000"]
    options.append(f"--temp-dir={tmp_path_factory.mktemp('r')}")  # short, since it holds socket paths
    with start_process("ray", "start", *options, env=os.environ | {"PYTHONUNBUFFERED": "1"}) as head:
        assert any("Ray runtime started" in line for line in head.stdout)
        yield f"127.0.0.1:{port}", psutil.Process(head.pid)


def is_job_worker(process):
    """Return whether `process` runs a shard. Ray puts the task's name into its worker's title."""
    return "_run_shard_job" in "".join(process.cmdline()[:1])


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_job_of_a_killed_worker_resumes(cluster, tmp_path):
    address, head = cluster
    options = (*write_small_map(tmp_path, sequence_frames=30), "--jobs", 2, "--ray", address)
    with start_process("carla-capture", "run", *options, cwd=tmp_path) as capture:
        part_path = tmp_path / "tiny.h5.shards/1of2.h5.parts/000001.h5"
        wait_for_path(part_path, capture)
        finished_poses = read_datasets(part_path)["dynamic/pose"]
        (worker,) = filter(is_job_worker, head.children(recursive=True))
        job_processes = worker.children(recursive=True)
        worker.kill()
        output, _ = capture.communicate()
    assert job_processes
    assert not any(map(is_alive, job_processes))
    assert capture.returncode == 0, output
    assert "at least 100.0%" in output
    assert np.array_equal(assert_valid_recording(tmp_path / "tiny.h5")["dynamic/pose"][30:60], finished_poses)
    assert list_file_names(tmp_path) == ["a.yaml", "tiny.h5", "tiny.xodr"]


@pytest.fixture
def ray_cluster():
    return pytest.importorskip("carla_capture.pipeline.ray_cluster")


@pytest.mark.parametrize(
    ("resources", "expected_message", "expected_reservations"),
    [
        ({"CPU": 16, "GPU": 4}, "submitted", [(6, 1)]),
        ({"CPU": 16}, "submitted", [(2, 0)]),
        ({"CPU": 4, "GPU": 1}, "6 cores and a GPU", []),
    ],
)
def test_jobs_reserve_what_their_simulator_needs(
    ray_cluster, tmp_path, monkeypatch, resources, expected_message, expected_reservations
):
    fake_ray = MagicMock()
    fake_ray.init.return_value = nullcontext()
    fake_ray.nodes.return_value = [{"Alive": True, "Resources": resources}]
    fake_ray.wait.side_effect = CaptureError("submitted")
    monkeypatch.setattr(ray_cluster, "ray", fake_ray)
    defaults = dict.fromkeys(["job_count", "opendrive_xml", "simulator", "carla_directory"])
    defaults |= {"allow_network_exposure": False, "skip_checks": False}
    with pytest.raises(CaptureError, match=expected_message):
        ray_cluster.run_capture_on_ray(CaptureConfig(), tmp_path / "a.h5", address="auto", **defaults)
    calls = fake_ray.remote.return_value.options.call_args_list
    assert [(call.kwargs["num_cpus"], call.kwargs["num_gpus"]) for call in calls] == expected_reservations


@pytest.mark.slow
def test_job_runs_on_the_gpu_that_ray_assigns(ray_cluster, tmp_path, monkeypatch):
    fake_directory = tmp_path / "carla"
    install_fake_executables(fake_directory)
    (fake_directory / "run.override").write_text("echo docker: refused; exit 125")
    (tmp_path / ray_cluster.CONFIG_FILE_NAME).touch()
    monkeypatch.setenv("PATH", f"{fake_directory}:{os.environ['PATH']}")
    monkeypatch.setattr(ray_cluster.ray, "get_gpu_ids", lambda: [1])  # an index inside Ray's own device cgroup
    assert "docker: refused" in ray_cluster._run_shard_job(ray_cluster.ShardJob(1, 1, tmp_path, ["--sim", "carla"]))
    assert f"NVIDIA_VISIBLE_DEVICES={GPU_UUIDS[1]}" in (fake_directory / "docker-calls").read_text()
