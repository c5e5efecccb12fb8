"""Runs `carla-capture serve` in forks of one process that has already loaded townsim and the tests' two towns.

A new process takes 2 s for that, and the tests launch about 70 servers. `LAUNCH_COMMAND` stands in for `carla-capture`.
Its fork takes over its arguments, directory, output and namespaces, and each of the two ends with the other.
"""

import os
import socket
import struct
import sys
from contextlib import contextmanager
from pathlib import Path
from socketserver import BaseRequestHandler, ForkingUnixStreamServer

import psutil
import pytest

from carla_capture.cli import main
from carla_capture.system.subprocesses import kill_group_on_hangup
from tests.support.commands import start_process
from tests.support.maps import SMALL_LAYOUT
from town_graphs.generation.opendrive_writer import generate_opendrive
from town_graphs.opendrive.normalization import normalize_opendrive

INITIAL_TOWN = "random:3"
SOCKET_VARIABLE = "DYNAFILL_TEST_FORK_SERVER"
LAUNCH_PROGRAM = f"""import os, socket
connection = socket.socket(socket.AF_UNIX)
connection.connect(os.environ["{SOCKET_VARIABLE}"])
connection.recv(1)"""
LAUNCH_COMMAND = (sys.executable, "-S", "-c", LAUNCH_PROGRAM)
CREDENTIALS = struct.Struct("iII")  # `struct ucred`: the ids of a process, its user and its group


@contextmanager
def run_fork_server(socket_path):
    """Make `LAUNCH_COMMAND` work within the block, through a socket at `socket_path`."""
    with socket.socket(socket.AF_UNIX) as listener, pytest.MonkeyPatch.context() as monkeypatch:
        listener.bind(str(socket_path))
        listener.listen()  # Launches wait in its queue until the server has loaded.
        monkeypatch.setenv(SOCKET_VARIABLE, str(socket_path))
        options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
        with start_process(sys.executable, "-m", __name__, stdin=listener, stdout=None, **options):
            listener.close()  # If the server fails, launches then fail too, instead of waiting.
            yield


class LaunchHandler(BaseRequestHandler):
    def handle(self):
        os.setsid()
        kill_group_on_hangup(self.request.fileno(), os.getpid())
        credentials = self.request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        launcher_id, _, _ = CREDENTIALS.unpack(credentials)
        arguments = psutil.Process(launcher_id).cmdline()[len(LAUNCH_COMMAND) :]
        adopt_process_context(Path(f"/proc/{launcher_id}"))
        main(arguments)


def adopt_process_context(process_directory):
    """Take over the working directory, stdout, stderr and namespaces of the process in `process_directory`."""
    os.chdir(process_directory / "cwd")
    for descriptor in (1, 2):
        os.dup2(os.open(process_directory / f"fd/{descriptor}", os.O_WRONLY | os.O_APPEND), descriptor)
    for namespace in ("ns/user", "ns/net"):
        if (process_directory / namespace).readlink() != Path("/proc/self", namespace).readlink():
            os.setns(os.open(process_directory / namespace, os.O_RDONLY))


def preload_townsim():
    """Import the server, load its kernels, and cache `INITIAL_TOWN` and the small map with the default scenery."""
    import warp

    import carla_capture.townsim.server.rpc_server  # noqa: F401
    from carla_capture.townsim.server.simulator import UPLOADED_MAP_NAME, load_town
    from town_graphs.catalogue import town_opendrive

    small_xodr = normalize_opendrive(generate_opendrive(SMALL_LAYOUT), "tiny.xodr").xodr
    for name, xodr in {INITIAL_TOWN: town_opendrive(INITIAL_TOWN), UPLOADED_MAP_NAME: small_xodr}.items():
        _ = load_town(name, xodr, 0).renderer
    for name in ("image_passes", "rasterizer", "shadow_maps"):
        warp.load_module(f"carla_capture.townsim.render.{name}")


if __name__ == "__main__":
    preload_townsim()
    with ForkingUnixStreamServer(None, LaunchHandler, bind_and_activate=False) as server:
        server.socket = socket.socket(fileno=sys.stdin.fileno())
        server.serve_forever()
