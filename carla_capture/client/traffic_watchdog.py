"""Wakes the Traffic Manager when it has missed its signal.

TrafficManagerLocal.cpp notifies the start and the end of each step without holding their mutex. On a busy machine a
notification is lost every few thousand ticks, and `world.tick()` then blocks forever. Leaving synchronous mode sends
the notification again.
"""

import logging
import socket
import threading
import time

import carla
import msgpack

from carla_capture.system.network import LOOPBACK_HOST

logger = logging.getLogger(__name__)

STALL_TIMEOUT_S = 0.5
MAX_IDLE_CPU_TIME_S = 0.005  # within that timeout; with more, the manager is only slow
RPC_REQUEST_TYPE = 0  # the first element of a msgpack-RPC request


class TrafficManagerWatchdog:
    """Ticks `world`, while a thread watches for a stall of the Traffic Manager that listens on `manager_port`."""

    def __init__(self, world: carla.World, manager_port: int) -> None:
        self._world = world
        self._manager_port = manager_port
        self._previous_tick_id: int | None = None  # None unless a tick is in progress
        threading.Thread(target=self._monitor_ticks, daemon=True).start()

    def tick_world(self) -> int:
        """Tick the world, and return the tick's id."""
        self._previous_tick_id = self._world.get_snapshot().frame
        try:
            return self._world.tick()
        finally:
            self._previous_tick_id = None

    def _monitor_ticks(self) -> None:
        while True:
            waiting_tick_id = self._get_waiting_tick_id()
            start_cpu_time_s = time.process_time()
            time.sleep(STALL_TIMEOUT_S)
            is_idle = time.process_time() - start_cpu_time_s < MAX_IDLE_CPU_TIME_S
            if is_idle and waiting_tick_id is not None and self._get_waiting_tick_id() == waiting_tick_id:
                logger.warning("Waking the Traffic Manager after frame %d", waiting_tick_id)
                wake_traffic_manager(self._manager_port)

    def _get_waiting_tick_id(self) -> int | None:
        """Return the id from which the tick in progress started, if it now waits only for the manager.

        The manager steps after the server has responded, so a slow server does not count as a stall.
        """
        tick_id = self._previous_tick_id
        if tick_id is not None and self._world.get_snapshot().frame > tick_id:
            return tick_id
        return None


def wake_traffic_manager(port: int) -> None:
    """Switch synchronous mode off and on through the manager's RPC `port`.

    The Python API would wait for a lock that the blocked tick holds.
    """
    requests = [
        msgpack.packb([RPC_REQUEST_TYPE, request_id, "set_synchronous_mode", [is_synchronous]])
        for request_id, is_synchronous in enumerate((False, True))
    ]
    with socket.create_connection((LOOPBACK_HOST, port)) as connection, connection.makefile("rb", 0) as stream:
        connection.sendall(b"".join(requests))
        for _request, response in zip(requests, msgpack.Unpacker(stream)):
            _message_type, _request_id, error, _result = response
            if error:
                raise RuntimeError(error)
