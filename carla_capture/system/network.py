"""Parses server addresses, probes servers, and finds free ports."""

import random
import re
import socket
from contextlib import ExitStack, suppress
from typing import NamedTuple

import msgpack
import psutil

from carla_capture.errors import CaptureError

LOOPBACK_HOST = "127.0.0.1"
ADDRESS_PATTERN = re.compile(r"([\w.-]{1,253}):([0-9]{1,5})", re.ASCII)
MAX_RPC_PORT = 65534  # a server streams its sensor data on the next port
FREE_PORT_RANGE = range(20_000, 32_000)  # below the ephemeral ports of outgoing connections

# A msgpack-RPC request. `version` would not do, because a server answers it before it is ready.
READINESS_REQUEST = msgpack.packb([0, 0, "get_episode_info", [[False]]])
RPC_RESPONSE_PREFIX = b"\x94\x01"  # an array of four elements whose first is the message type "response"
RESPONSE_BUFFER_BYTES = 1024


class ServerAddress(NamedTuple):
    """The host and the RPC port of a simulator server."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_server_addresses(text: str) -> list[ServerAddress]:
    """Parse the value of `--servers`, `text`, into two different addresses."""
    parts = text.split(",")
    addresses = []
    for part in parts:
        match = ADDRESS_PATTERN.fullmatch(part.strip())
        if match and 1 <= int(match[2]) <= MAX_RPC_PORT:
            addresses.append(ServerAddress(match[1], int(match[2])))
    if len(parts) != 2 or len(set(addresses)) != 2:
        raise CaptureError(f"--servers must be two different addresses as HOST:PORT,HOST:PORT, got {text!r}")
    return addresses


def get_connection_error(address: ServerAddress, timeout_s: float) -> str | None:
    """Return why no ready server responds at `address` within `timeout_s`, or None if one does.

    Docker accepts connections before the server listens, so this sends a request.
    """
    try:
        # A few hundred connections crash a server, so an accepted one waits for its response instead of reconnecting.
        with socket.create_connection(address, timeout_s) as connection:
            connection.sendall(READINESS_REQUEST)
            response = connection.recv(RESPONSE_BUFFER_BYTES)
    except (OSError, UnicodeError) as error:
        return getattr(error, "strerror", None) or str(error)
    if not response.startswith(RPC_RESPONSE_PREFIX) or b"not ready" in response:
        return "it is not ready, or not CARLA"
    return None


def find_free_port(port_count: int = 1) -> int:
    """Return the first of `port_count` consecutive loopback ports that are currently free."""
    while True:
        first_port = random.choice(FREE_PORT_RANGE)
        with ExitStack() as sockets, suppress(OSError):
            for port in range(first_port, first_port + port_count):
                sockets.enter_context(socket.create_server((LOOPBACK_HOST, port)))
            return first_port


def get_server_memory_mb(address: ServerAddress) -> float | None:
    """Return the resident memory of the server at `address`, or None if its process is not visible on this machine.

    The process is identified by its command line, because under Docker another process owns the port.
    """
    if address.host not in ("localhost", LOOPBACK_HOST):
        return None
    port_option = re.compile(rf"(-carla-rpc-port=|serve .*--port[= ]){address.port}\b")
    resident_bytes = []
    for process in psutil.process_iter(["cmdline", "memory_info"]):
        command_line = " ".join(process.info["cmdline"] or ())
        memory_info = process.info["memory_info"]
        if memory_info and port_option.search(command_line):
            resident_bytes.append(memory_info.rss)
    return max(resident_bytes) / 1e6 if resident_bytes else None
