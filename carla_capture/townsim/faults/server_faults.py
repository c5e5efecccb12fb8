"""Injects the faults of the server process and of its responses."""

import os
import signal
import socket
import threading
from contextlib import suppress

from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType
from carla_capture.townsim.protocol import EpisodeSettings

MAP_LOAD_METHOD = "load_new_episode"
LAYER_UNLOAD_METHOD = "unload_map_layer"
EPISODE_JOIN_METHOD = "get_episode_info"  # a client calls it to get the world
SETTINGS_METHOD = "set_episode_settings"
TRAFFIC_MANAGER_START_METHOD = "is_traffic_manager_running"  # a client calls it just before it binds the port
TRAFFIC_MANAGER_STEP_METHOD = "get_vehicle_light_states"  # the Traffic Manager's thread calls it at every step


class ServerFaultInjector:
    """Injects the server faults of `schedule`. PORT_CONFLICT binds its port on `host`."""

    def __init__(self, schedule: FaultSchedule, host: str) -> None:
        self._schedule = schedule
        self._host = host
        self._occupying_sockets: list[socket.socket] = []  # referenced so that they stay open
        self._unloading_thread: threading.Thread | None = None  # serves the client that has unloaded a layer

    def intercept_request(self, method_name: str, arguments: list) -> str | None:
        """Inject the faults that precede a call of `method_name` with `arguments`.

        Returns an error to respond with instead of making the call, or None. It may also never return.
        """
        is_triggered = self._schedule.is_triggered
        is_map_load = method_name == MAP_LOAD_METHOD
        if is_map_load:
            self._schedule.load_count += 1
        if self._is_join_after_unload(method_name) and is_triggered(FaultType.CRASH_AFTER_UNLOAD):
            os.kill(os.getpid(), signal.SIGKILL)
        if is_triggered(FaultType.CRASH) or (is_map_load and is_triggered(FaultType.CRASH_ON_LOAD)):
            os.kill(os.getpid(), signal.SIGKILL)
        if is_triggered(FaultType.FREEZE):
            os.kill(os.getpid(), signal.SIGSTOP)
        if _is_teardown(method_name, arguments) and is_triggered(FaultType.HANG_TEARDOWN):
            threading.Event().wait()

        if method_name == TRAFFIC_MANAGER_START_METHOD and is_triggered(FaultType.PORT_CONFLICT):
            port = arguments[0]
            with suppress(OSError):
                self._occupying_sockets.append(socket.create_server((self._host, port)))
        if method_name == TRAFFIC_MANAGER_STEP_METHOD:
            if is_triggered(FaultType.HANG_CLIENT):
                threading.Event().wait()
            if is_triggered(FaultType.ABORT_CLIENT):
                return f"injected fault: {FaultType.ABORT_CLIENT}"
        return None

    def _is_join_after_unload(self, method_name: str) -> bool:
        """Track layer unloads, and return whether another client joins their episode by calling `method_name`."""
        if method_name == MAP_LOAD_METHOD:
            self._unloading_thread = None
        elif method_name == LAYER_UNLOAD_METHOD:
            self._unloading_thread = threading.current_thread()
        return method_name == EPISODE_JOIN_METHOD and self._unloading_thread not in (None, threading.current_thread())


def _is_teardown(method_name: str, arguments: list) -> bool:
    """Return whether a call of `method_name` with `arguments` switches synchronous mode off."""
    return method_name == SETTINGS_METHOD and not EpisodeSettings(*arguments[0]).synchronous_mode
