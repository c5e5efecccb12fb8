"""Starting and stopping servers through fakes of CARLA's script and of Docker."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest

from carla_capture.servers.docker_cli import DOCKERFILE_PATH
from tests.support.captures import assert_run_is_rejected, list_file_names
from tests.support.commands import run_command, start_process, wait_for_path
from tests.support.fake_executables import find_leaked_processes, install_fake_executables
from tests.support.maps import write_small_map
from tests.support.recordings import assert_valid_recording, read_datasets

# A file that appears in each phase of a capture.
STARTING = "carla/launches-1"
DRIVING = "tiny.h5.parts/000003.h5"
JOINING = "tiny.h5.parts/joined.tmp"


class KilledCapture(NamedTuple):
    directory: Path
    leaked_processes: list  # after any of its commands
    finished_parts: dict  # the datasets of each sequence that was on disk after a kill, by index


def kill_and_resume_capture(directory, launcher_options, phase_paths):
    """Kill only the main process of a capture when each of `phase_paths` appears, and then let it finish."""
    arguments = ("run", *write_small_map(directory, sequence_frames=4), *launcher_options, "--max-frames", 120)
    popen_options = {"cwd": directory, "env": os.environ | {"PATH": f"{directory / 'carla'}:{os.environ['PATH']}"}}
    leaked_processes = []
    finished_parts = {}
    for phase_path in phase_paths:
        with start_process("carla-capture", *arguments, **popen_options) as process:
            wait_for_path(directory / phase_path, process)
            process.kill()
            process.wait()
            leaked_processes += find_leaked_processes(directory)  # before `start_process` kills what is left
        for part_path in directory.glob("tiny.h5.parts/*.h5"):
            finished_parts[int(part_path.stem)] = read_datasets(part_path)
    run_command("carla-capture", *arguments, **popen_options)
    leaked_processes += find_leaked_processes(directory)
    return KilledCapture(directory, leaked_processes, finished_parts)


@pytest.fixture(scope="module")
def directory_capture(tmp_path_factory):
    directory = tmp_path_factory.mktemp("directory_launcher")
    options = install_fake_executables(directory / "carla")
    return kill_and_resume_capture(directory, options, [STARTING, DRIVING, JOINING])


@pytest.fixture(scope="module")
def docker_capture(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docker_launcher")
    install_fake_executables(directory / "carla")
    return kill_and_resume_capture(directory, ("--gpus", "0,1"), [DRIVING])


@pytest.fixture(params=["directory_capture", "docker_capture"])
def killed_capture(request):
    return request.getfixturevalue(request.param)


@pytest.mark.slow
def test_sigkill_leaks_no_process(killed_capture):
    assert killed_capture.leaked_processes == []


@pytest.mark.slow
def test_capture_resumes_after_sigkill_with_every_finished_sequence(killed_capture):
    datasets = assert_valid_recording(killed_capture.directory / "tiny.h5")
    assert len(datasets["time"]) == 120
    assert not (killed_capture.directory / "tiny.h5.parts").exists()
    assert len(killed_capture.finished_parts) >= 4
    for sequence_index, part in killed_capture.finished_parts.items():
        assert np.array_equal(datasets["dynamic/rgb"][datasets["sequence"] == sequence_index], part["dynamic/rgb"])


@pytest.mark.slow
def test_each_gpu_gets_a_headless_server(killed_capture):
    for gpu_index in (0, 1):
        launches = (killed_capture.directory / f"carla/launches-{gpu_index}").read_text()
        assert "-RenderOffScreen -nosound -quality-level=Epic" in launches


@pytest.mark.slow
def test_docker_containers_are_removed(docker_capture):
    calls = (docker_capture.directory / "carla/docker-calls").read_text()
    started_names = re.findall(r"--name (\S+) --publish 127.0.0.1:", calls)
    removed_names = re.findall(r"force (\S+)", calls)
    assert len(started_names) == 4
    assert set(removed_names) == set(started_names[2:])  # those of the killed capture ended by themselves


@pytest.mark.slow
def test_docker_image_is_built_once(docker_capture):
    assert (docker_capture.directory / "carla/built").read_text() == DOCKERFILE_PATH.read_text()
    assert (docker_capture.directory / "carla/docker-calls").read_text().count("build") == 1


def test_missing_docker_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Docker: it is not installed" in assert_run_is_rejected("--sim", "carla", cwd=tmp_path)
    assert list_file_names(tmp_path) == []


def test_docker_that_exposes_loopback_ports_is_rejected(tmp_path, monkeypatch):
    install_fake_executables(tmp_path / "carla")
    monkeypatch.setenv("PATH", f"{tmp_path / 'carla'}:{os.environ['PATH']}")
    monkeypatch.setenv("FAKE_DOCKER_VERSION", "27.5.1")
    assert re.search("Docker 27 .* --allow-network-exposure", assert_run_is_rejected("--sim", "carla", cwd=tmp_path))
    assert (tmp_path / "carla/docker-calls").read_text() == "info\n"


def test_missing_carla_script_is_reported(tmp_path):
    assert "has no CarlaUE4.sh" in assert_run_is_rejected("--carla", ".", cwd=tmp_path)
    assert list_file_names(tmp_path) == []


def test_broken_driver_is_reported(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho version mismatch; exit 18")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "'version mismatch': repair the NVIDIA driver" in assert_run_is_rejected(cwd=tmp_path)


SUPERVISOR_PROGRAM = """
import sys, time
from pathlib import Path
from carla_capture.servers.launchers import DirectoryLauncher, DockerLauncher

launcher = DirectoryLauncher(Path(sys.argv[1]), []) if sys.argv[1] else DockerLauncher([])
with launcher.launch_server(0, 2000, Path("server.log")):
    time.sleep(600)
"""


@pytest.mark.parametrize("uses_docker", [False, True], ids=["directory", "docker"])
def test_server_ends_with_its_supervisor_after_its_shells_were_killed(fake_directory, uses_docker):
    (fake_directory / "CarlaUE4.sh").write_text("sleep 600 & touch started; wait")
    arguments = ("-c", SUPERVISOR_PROGRAM, "" if uses_docker else fake_directory)
    with start_process(sys.executable, *arguments, cwd=fake_directory.parent) as supervisor:
        wait_for_path(fake_directory / "started", supervisor)
        descendants = psutil.Process(supervisor.pid).children(recursive=True)
        shells = [process for process in descendants if process.name() in ("sh", "bash")]
        if uses_docker:  # A container ends with its first process, so kill only the innermost wrapper.
            shells = [shell for shell in shells if shell.name() == "sh"][-1:]
        kill_processes(shells)
        supervisor.kill()
        supervisor.wait()
        leaked_processes = find_leaked_processes(fake_directory, timeout_s=5)
        kill_processes(descendants)
    assert leaked_processes == []


def kill_processes(processes):
    """Kill `processes`, after suspending all of them so that none can react to the death of another."""
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)
