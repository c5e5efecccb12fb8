"""Serves msgpack-rpc on a loopback port, and streams on the next port."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

import msgpack

from carla_capture.townsim.errors import TownsimError
from carla_capture.townsim.faults.schedule import FaultSchedule, parse_fault
from carla_capture.townsim.faults.server_faults import ServerFaultInjector
from carla_capture.townsim.protocol import WORLD_STREAM_ID
from carla_capture.townsim.server.dispatcher import RpcResponse, dispatch_request
from carla_capture.townsim.server.simulator import DEFAULT_TIME_STEP_S, Simulator
from carla_capture.townsim.server.stream_server import StreamServer

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
RESPONSE_MESSAGE_TYPE = 1  # of msgpack-rpc
RECEIVE_BYTE_COUNT = 1 << 16
MAX_ARRAY_LENGTH = 10**6
MAX_LOGGED_ERROR_LENGTH = 200
MALFORMED_MESSAGE_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, msgpack.UnpackException)

type ConnectionHandler = Callable[[socket.socket], None]


def run_server(port: int, town: str, scenery_seed: int, fault_specs: Iterable[str]) -> NoReturn:
    """Serve on `port` and `port + 1` until the process ends, and log when clients can connect.

    `town` is the first map, `scenery_seed` varies the scenery, and each of `fault_specs` is NAME[:CAMERA][@N].
    """
    faults = FaultSchedule([parse_fault(spec) for spec in fault_specs])
    stream_port = port + 1
    rpc_listener = _create_listener(port)
    stream_listener = _create_listener(stream_port)
    stream_server = StreamServer(stream_port)
    rpc_server = RpcServer(Simulator(town, scenery_seed, faults, stream_server))
    _start_daemon_thread(_accept_connections, rpc_listener, rpc_server.handle_connection)
    _start_daemon_thread(_accept_connections, stream_listener, stream_server.handle_connection)
    logger.info("townsim is ready on %s:%d", HOST, port)
    rpc_server.run_asynchronous_ticks()


class RpcServer:
    """Gives any number of connections access to `simulator`, one request at a time."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._lock = threading.Lock()
        self._fault_injector = ServerFaultInjector(simulator.faults, HOST)

    def handle_connection(self, connection: socket.socket) -> None:
        """Respond to the requests on `connection` until the client closes it."""
        requests = msgpack.Unpacker(max_array_len=MAX_ARRAY_LENGTH, max_map_len=0)  # the protocol has no maps
        while True:
            data = connection.recv(RECEIVE_BYTE_COUNT)
            if not data:
                return
            requests.feed(data)
            for request in requests:
                connection.sendall(self._handle_request(request))

    def _handle_request(self, request: list) -> bytes:
        _message_type, request_id, method_name, (_metadata, *arguments) = request
        # This is outside the lock, so that a fault can hang one connection while the others are served.
        injected_error = self._fault_injector.intercept_request(method_name, arguments)
        with self._lock:
            if injected_error is None:
                response = dispatch_request(self._simulator, method_name, arguments)
            else:
                response = RpcResponse(error=injected_error)
            return msgpack.packb([RESPONSE_MESSAGE_TYPE, request_id, response.error, response.result])

    def run_asynchronous_ticks(self) -> NoReturn:
        """Tick in real time whenever synchronous mode is off, as clients expect. Without a client, the world pauses."""
        while True:
            time.sleep(DEFAULT_TIME_STEP_S)
            with self._lock:
                is_asynchronous = not self._simulator.settings.synchronous_mode
                if is_asynchronous and self._simulator.streams.has_subscriber(WORLD_STREAM_ID):
                    self._simulator.run_tick()


def _create_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError:
        raise TownsimError(f"port {port} is in use or not allowed; townsim needs --port and the one after it") from None


def _accept_connections(listener: socket.socket, handler: ConnectionHandler) -> NoReturn:
    while True:
        connection, _ = listener.accept()
        _start_daemon_thread(_serve_connection, connection, handler)


def _serve_connection(connection: socket.socket, handler: ConnectionHandler) -> None:
    """Run `handler`. A malformed message closes `connection`, and affects no other."""
    with connection, suppress(ConnectionError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            handler(connection)
        except MALFORMED_MESSAGE_ERRORS as error:
            logger.info("Closed a connection for a malformed message: %r", str(error)[:MAX_LOGGED_ERROR_LENGTH])


def _start_daemon_thread(function: Callable, *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()
