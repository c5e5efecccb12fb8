"""The streaming port, which has one connection for each subscription to the world or to a sensor."""

import socket
import threading
from collections import Counter, defaultdict
from contextlib import suppress

from carla_capture.townsim.protocol import STREAM_TOKEN, TOKEN_ADDRESS_OF_SERVER, TOKEN_PROTOCOL_TCP

SUBSCRIPTION_TIMEOUT_S = 2.0
UINT32_BYTE_COUNT = 4  # of a stream id, and of a message's length


class StreamServer:
    """Sends messages to the subscribers that connect to `port`."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._condition = threading.Condition()
        self._subscribers: dict[int, list[socket.socket]] = defaultdict(list)  # by stream id
        self._pending_counts: Counter[int] = Counter()  # of announced subscribers that have not connected yet

    def create_token(self, stream_id: int) -> bytes:
        """Return the token with which a client subscribes to `stream_id`."""
        return STREAM_TOKEN.pack(stream_id, self._port, TOKEN_PROTOCOL_TCP, TOKEN_ADDRESS_OF_SERVER)

    def expect_subscriber(self, stream_id: int) -> None:
        """Make the next message of `stream_id` wait for a client that is about to subscribe."""
        with self._condition:
            self._pending_counts[stream_id] += 1

    def handle_connection(self, connection: socket.socket) -> None:
        """Read a stream id from `connection`, and keep it subscribed until the client closes it."""
        stream_id = int.from_bytes(connection.recv(UINT32_BYTE_COUNT, socket.MSG_WAITALL), "little")
        with self._condition:
            self._subscribers[stream_id].append(connection)
            self._pending_counts -= Counter([stream_id])  # never below zero
            self._condition.notify_all()
        try:
            connection.recv(1)
        finally:
            with self._condition, suppress(ValueError):  # it may have been evicted
                self._subscribers[stream_id].remove(connection)

    def evict_subscribers(self, stream_id: int) -> None:
        """Stop sending `stream_id` to its current subscribers, but keep their connections open."""
        with self._condition:
            self._subscribers[stream_id].clear()

    def has_subscriber(self, stream_id: int) -> bool:
        """Return whether `stream_id` has a subscriber, after up to SUBSCRIPTION_TIMEOUT_S for the expected ones."""
        with self._condition:
            # The client's listen() returns before it connects, so without waiting it would lose its first frame.
            self._condition.wait_for(lambda: not self._pending_counts[stream_id], SUBSCRIPTION_TIMEOUT_S)
            del self._pending_counts[stream_id]
            return bool(self._subscribers.get(stream_id))

    def send_message(self, stream_id: int, header: bytes, payload: bytes | memoryview) -> None:
        """Send `header` and `payload` as one message to each subscriber of `stream_id`."""
        length_prefix = (len(header) + len(payload)).to_bytes(UINT32_BYTE_COUNT, "little")
        with self._condition:
            if not self.has_subscriber(stream_id):
                return
            for connection in self._subscribers[stream_id]:
                with suppress(OSError):  # `handle_connection` also sees a broken connection, and unsubscribes it
                    connection.sendall(length_prefix + header)
                    connection.sendall(payload)
