"""Server fixtures. The tests in this directory use CARLA's client, so they run in its environment, without torch."""

from contextlib import ExitStack, contextmanager

import pytest

from carla_capture.system.network import find_free_port
from tests.support.captures import capture_small_map
from tests.support.commands import build_server_options, start_process
from tests.support.fork_server import INITIAL_TOWN, LAUNCH_COMMAND, run_fork_server


@pytest.fixture(scope="session", autouse=True)
def fork_server(tmp_path_factory):
    with run_fork_server(tmp_path_factory.mktemp("fork") / "socket"):
        yield


@contextmanager
def manage_servers():
    """Yield a function that starts townsim with the given options and returns its port. All are killed on exit."""
    with ExitStack() as servers:

        def start_server(*options):
            port = find_free_port(2)
            arguments = ("serve", "--port", port, "--town", INITIAL_TOWN, *options)
            server = servers.enter_context(start_process(*LAUNCH_COMMAND, *arguments, stderr=None))
            assert any("ready" in line for line in server.stdout)
            return port

        yield start_server


@pytest.fixture(scope="module")
def start_townsim():
    """A function `start_townsim(*options)` that returns the port of a new server, which lives as long as the module."""
    with manage_servers() as start_server:
        yield start_server


@pytest.fixture(scope="session")
def healthy_ports():
    """The ports of two servers without faults, which the whole session shares."""
    with manage_servers() as start_server:
        yield start_server(), start_server()


@pytest.fixture(scope="session")
def healthy_server_options(healthy_ports):
    """The `carla-capture` options that attach to the servers of `healthy_ports`."""
    return build_server_options(*healthy_ports)


@pytest.fixture(scope="session")
def small_recording_path(build_once, healthy_server_options):
    """100 pairs of the small map in one sequence, captured without faults. Tests must not modify it."""

    def capture_pairs(directory):
        capture_small_map(directory, *healthy_server_options, "--max-frames", 100)

    return build_once("small_recording", capture_pairs) / "tiny.h5"
