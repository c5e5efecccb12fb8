"""Keeps a library's TCP server off the network, although the library binds it to every interface."""

import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from carla_capture.errors import CaptureError, WorkerError
from carla_capture.system.network import LOOPBACK_HOST, find_free_port
from carla_capture.system.network_namespace import unshare_thread_network
from carla_capture.system.seccomp import disable_bind_and_listen

CAN_ISOLATE_LISTENERS = sys.platform == "linux"


def start_isolated_listener[Result](start_listener: Callable[[int], Result]) -> Result:
    """Return `start_listener(port)`, which must start one TCP server on `port`. No other host can ever connect to it.

    `start_listener` runs in a new thread. The threads that it starts can connect to `port` on `LOOPBACK_HOST`, and can
    use existing connections, but must open no others. Where possible they get a network namespace, which excludes
    local processes too; see `acquire_namespace_capabilities`. Otherwise the server is bound to `LOOPBACK_HOST`.
    """
    port = find_free_port()
    if not CAN_ISOLATE_LISTENERS:
        return start_listener(port)

    with ThreadPoolExecutor(max_workers=1) as thread:
        if not thread.submit(unshare_thread_network).exception():
            return thread.submit(start_listener, port).result()

    # Restricting a socket that already listens would leave an interval in which it accepts any connection.
    with ThreadPoolExecutor(max_workers=1) as thread:
        error = thread.submit(disable_bind_and_listen).exception()
        if error:
            raise CaptureError(
                f"cannot keep port {port} off the network: permit network namespaces or seccomp filters ({error})"
            )
        result = thread.submit(start_listener, port).result()
    _listen_on_loopback(port)
    return result


def _listen_on_loopback(port: int) -> None:
    """Bind the one unbound server socket of this process to `port` on `LOOPBACK_HOST`, and listen."""
    with ExitStack() as duplicates:
        server_sockets = []
        for path in list(Path("/proc/self/fd").iterdir()):
            with suppress(OSError):  # another thread has closed the descriptor
                if path.is_socket():
                    duplicate = duplicates.enter_context(socket.socket(fileno=socket.dup(int(path.name))))
                    if _is_unbound_server_socket(duplicate):
                        server_sockets.append(duplicate)
        if len(server_sockets) != 1:
            raise WorkerError(f"expected one unbound server socket for port {port}, got {len(server_sockets)}")
        server_sockets[0].bind((LOOPBACK_HOST, port))
        server_sockets[0].listen()


def _is_unbound_server_socket(candidate: socket.socket) -> bool:
    if candidate.family != socket.AF_INET or candidate.type != socket.SOCK_STREAM:
        return False
    _host, port = candidate.getsockname()
    reuses_address = candidate.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)  # unlike a client's socket
    return port == 0 and bool(reuses_address)
