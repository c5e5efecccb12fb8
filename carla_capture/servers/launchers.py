"""The three ways to start a server. None leaves it running after this process has ended, even by SIGKILL."""

import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from carla_capture.config import SimulatorType
from carla_capture.errors import CaptureError, NetworkExposureError
from carla_capture.servers.docker_cli import NVIDIA_RUNTIME, ensure_server_image, get_docker_major_version, run_docker
from carla_capture.servers.exit_reports import ExitReport, diagnose_carla_exit, diagnose_container_exit
from carla_capture.servers.gpus import GpuId, list_nvidia_gpus, select_gpus
from carla_capture.system.network import LOOPBACK_HOST
from carla_capture.system.subprocesses import get_last_line, start_process_group
from carla_capture.system.vulkan import list_vulkan_uuids

PORTS_PER_SERVER = 3  # CARLA binds its RPC port and the next two
MIN_DOCKER_MAJOR_VERSION = 28  # Earlier engines forward packets from the local network to ports on 127.0.0.1.

# At Low quality, the server crashes when it loads a map.
CARLA_OPTIONS = ("-RenderOffScreen", "-nosound", "-quality-level=Epic")
# Even off screen, every tick renders the spectator's viewport, which capture does not use. Without -ForceRes, the
# engine replaces a size that exceeds the desktop's, which a headless machine may report as 0.
VIEWPORT_OPTIONS = ("-windowed", "-ForceRes", "-ResX=320", "-ResY=180")

# A command prefix that ends a container when the command exits, or when stdin closes because Docker's client has died.
# The shell that reads stdin is the container's main process, so the container cannot outlive that shell either.
CONTAINER_WRAPPER = ("sh", "-c", '("$@"; kill -s KILL 0) </dev/null & read -r _; kill -s KILL 0', "sh")


class ServerLauncher(ABC):
    """Starts one simulator server at a time."""

    simulator: ClassVar[SimulatorType]
    simulator_name: ClassVar[str]
    needs_host_network: ClassVar[bool] = False  # otherwise capture isolates itself and the servers from the network

    @abstractmethod
    def validate_host_network(self) -> None:
        """Raise `NetworkExposureError` if other hosts could connect to a server that runs in the host's network."""

    @abstractmethod
    def launch_server(self, server_index: int, port: int, log_path: Path) -> AbstractContextManager[subprocess.Popen]:
        """Run server `server_index` (0 or 1) on `port` until the block ends, and append its output to `log_path`."""

    def diagnose_exit(self, exit_code: int, output: bytes) -> ExitReport:
        """Return why a server's process exited with `exit_code`, after it wrote `output`."""
        return ExitReport(get_last_line(output))


@dataclass
class TownsimLauncher(ServerLauncher):
    """Starts the built-in simulator, whose buildings and trees are generated from `scenery_seed`.

    It imitates the simulator `profile`.
    """

    scenery_seed: int
    profile: SimulatorType = SimulatorType.BUILTIN

    simulator = SimulatorType.BUILTIN
    simulator_name = "townsim"

    def validate_host_network(self) -> None:
        """Do nothing: townsim listens on `LOOPBACK_HOST`."""

    def launch_server(self, server_index: int, port: int, log_path: Path) -> AbstractContextManager[subprocess.Popen]:
        """Run `carla-capture serve` on `port`, logging to `log_path`. `server_index` makes no difference."""
        program = [sys.executable, "-P", "-m", "carla_capture", "serve"]
        options = [f"--port={port}", "--town=Town02", f"--seed={self.scenery_seed}", f"--profile={self.profile}"]
        return start_process_group([*program, *options], log_path)


@dataclass
class DirectoryLauncher(ServerLauncher):
    """Starts the CARLA release that is unpacked in `directory`. `gpus` is empty, or has one for each server."""

    directory: Path
    gpus: Sequence[GpuId]

    simulator = SimulatorType.CARLA
    simulator_name = "CARLA"

    def __post_init__(self) -> None:
        if not (self.directory / "CarlaUE4.sh").is_file():
            raise CaptureError(
                f"--carla must be the directory of CARLA 0.9.16, but {self.directory} has no CarlaUE4.sh"
            )

    def validate_host_network(self) -> None:
        """Always raise `NetworkExposureError`, because CARLA has no option for its listening address."""
        raise NetworkExposureError(
            "this system permits no network namespace, so the servers of --carla would listen on every interface",
            "omit --carla to use Docker",
        )

    def launch_server(self, server_index: int, port: int, log_path: Path) -> AbstractContextManager[subprocess.Popen]:
        """Run CarlaUE4.sh on `port` and on the GPU of `server_index`, logging to `log_path`."""
        command = _build_carla_command(port)
        if self.gpus:
            command.append(f"-graphicsadapter={self._adapter_indices[server_index]}")
        return start_process_group(command, log_path, self.directory)

    def diagnose_exit(self, exit_code: int, output: bytes) -> ExitReport:
        """Return the engine's fatal error in `output`. `exit_code` makes no difference."""
        return diagnose_carla_exit(output)

    @cached_property
    def _adapter_indices(self) -> list[int]:
        """The index of each of `gpus` among Vulkan's devices."""
        return [gpu if isinstance(gpu, int) else _find_adapter_index(gpu) for gpu in self.gpus]


@dataclass
class DockerLauncher(ServerLauncher):
    """Starts CARLA in containers. `gpus` is empty, or has one for each server."""

    gpus: Sequence[GpuId]

    simulator = SimulatorType.CARLA
    simulator_name = "CARLA"
    needs_host_network = True  # Docker publishes the ports on the host's loopback interface

    def validate_host_network(self) -> None:
        """Raise `NetworkExposureError` if the Docker engine is older than `MIN_DOCKER_MAJOR_VERSION`."""
        major_version = get_docker_major_version()
        if major_version and major_version < MIN_DOCKER_MAJOR_VERSION:
            raise NetworkExposureError(
                f"Docker {major_version} lets hosts on the local network reach ports on {LOOPBACK_HOST}",
                f"upgrade it to {MIN_DOCKER_MAJOR_VERSION} or later",
            )

    @contextmanager
    def launch_server(self, server_index: int, port: int, log_path: Path) -> Generator[subprocess.Popen]:
        """Run a container on `port` and on the GPU of `server_index`, logging to `log_path`."""
        container_name = f"dynafill-carla-{os.getpid()}-{port}"
        port_range = f"{port}-{port + PORTS_PER_SERVER - 1}"
        gpu = self.gpus[server_index] if self.gpus else 0
        command = ["docker", "run", "--interactive", "--rm", "--init", "--name", container_name]
        command += ["--publish", f"{LOOPBACK_HOST}:{port_range}:{port_range}", "--runtime", NVIDIA_RUNTIME]
        command += ["--env", f"NVIDIA_VISIBLE_DEVICES={gpu}", "--env", "NVIDIA_DRIVER_CAPABILITIES=all"]
        command += [self._image_tag, *CONTAINER_WRAPPER, *_build_carla_command(port)]
        with start_process_group(command, log_path) as process:
            try:
                yield process
            finally:
                run_docker("rm", "--force", container_name)  # returns once the GPU's memory is free

    def diagnose_exit(self, exit_code: int, output: bytes) -> ExitReport:
        """Return Docker's or the engine's fatal error in `output`, depending on `exit_code`."""
        return diagnose_container_exit(exit_code, output)

    @cached_property
    def _image_tag(self) -> str:
        return ensure_server_image()


def select_launcher(
    simulator: SimulatorType | None, carla_directory: Path | None, gpu_ids: Sequence[str], townsim: TownsimLauncher
) -> ServerLauncher:
    """Return the launcher for `carla_directory` if it is given, and otherwise for `simulator`.

    If `simulator` is None, that is CARLA if `gpu_ids`, of `--gpus`, is not empty or the machine has an NVIDIA GPU.
    `townsim` is the launcher of the built-in simulator.
    """
    if carla_directory:
        return DirectoryLauncher(carla_directory, select_gpus(gpu_ids))
    if simulator is SimulatorType.BUILTIN:
        return townsim
    if simulator is SimulatorType.CARLA or gpu_ids or list_nvidia_gpus():
        return DockerLauncher(select_gpus(gpu_ids))
    return townsim


def _build_carla_command(port: int) -> list[str]:
    return ["bash", "CarlaUE4.sh", *CARLA_OPTIONS, *VIEWPORT_OPTIONS, f"-carla-rpc-port={port}"]


def _find_adapter_index(gpu_uuid: str) -> int:
    vulkan_uuids = list_vulkan_uuids()
    if gpu_uuid not in vulkan_uuids:
        raise CaptureError(
            f"{gpu_uuid} is not among Vulkan's {len(vulkan_uuids)} devices, so CARLA cannot render on it: "
            "install the NVIDIA driver's graphics libraries"
        )
    return vulkan_uuids.index(gpu_uuid)
