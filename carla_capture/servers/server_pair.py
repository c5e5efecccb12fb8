"""The two servers of a capture: either managed by this process, or external. Only managed ones are ever stopped."""

import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar, NamedTuple

from carla_capture.errors import CaptureError, WorkerError
from carla_capture.servers.exit_reports import ExitReport
from carla_capture.servers.launchers import PORTS_PER_SERVER, ServerLauncher
from carla_capture.system.event_log import EventLog
from carla_capture.system.network import LOOPBACK_HOST, ServerAddress, find_free_port, get_connection_error
from carla_capture.system.network_namespace import enter_loopback_namespace

SERVER_NAMES = ("traffic", "empty")  # of the dynamic and the static world's server, in messages and log file names
STARTUP_TIMEOUT_S = 180.0
STARTUP_POLL_INTERVAL_S = 0.2
PROBE_TIMEOUT_S = 10.0
RECONNECT_TIMEOUT_S = 300.0  # for an external server that has failed
RECONNECT_POLL_INTERVAL_S = 1.0

# The delay before each attempt to launch the pair. CARLA sometimes crashes during startup. A setup that has worked
# gets longer, since it may recover, as Docker does after an update.
FIRST_LAUNCH_DELAYS_S = (0, 0, 0)
RELAUNCH_DELAYS_S = (0, 0, 1, 5, 30, 60, 120, 300, 600)


class ServerPair(ABC):
    """The server of the dynamic world and that of the static world, in this order."""

    can_restart: ClassVar[bool]  # whether `start_servers` replaces the server processes
    addresses: list[ServerAddress]  # valid after `start_servers`

    @abstractmethod
    def start_servers(self) -> None:
        """Return once both servers are ready, initially or after a failure."""

    @abstractmethod
    def check_health(self) -> None:
        """Raise `WorkerError` if a server is known to have exited."""

    @abstractmethod
    def close(self) -> None:
        """Stop the servers that this object started."""


type ServerPairFactory = Callable[[EventLog], ServerPair]


class ServerProcess(NamedTuple):
    """One launch of a server. Its output starts at byte `log_offset` of `log_path`, after that of earlier launches."""

    process: subprocess.Popen
    log_path: Path
    log_offset: int

    def read_output(self) -> bytes:
        """Return what this launch has written."""
        with self.log_path.open("rb") as log_file:
            log_file.seek(self.log_offset)
            return log_file.read()


class ManagedServers(ServerPair):
    """Servers that `launcher` starts, logging to `event_log`. Creating them isolates this process if possible.

    Unless `allow_network_exposure` is set, servers that other hosts could connect to raise `NetworkExposureError`.
    """

    can_restart = True

    def __init__(self, launcher: ServerLauncher, event_log: EventLog, allow_network_exposure: bool) -> None:
        self._launcher = launcher
        self._event_log = event_log
        self._exit_stack = ExitStack()
        self._servers: dict[str, ServerProcess] = {}
        self._exit_report: ExitReport | None = None  # of the current launch
        self._has_started = False
        self.addresses = []
        is_isolated = not launcher.needs_host_network and enter_loopback_namespace()
        if not is_isolated and not allow_network_exposure:
            launcher.validate_host_network()

    def start_servers(self) -> None:
        """Launch two new servers in place of any running ones, with retries."""
        cause = ""
        for delay_s in RELAUNCH_DELAYS_S if self._has_started else FIRST_LAUNCH_DELAYS_S:
            time.sleep(delay_s)
            try:
                self._launch_servers()
                self._wait_until_ready()
            except WorkerError as error:
                cause = f"cannot start {self._launcher.simulator_name}: {error}"
                self._event_log.record_event(cause)
                if self._exit_report and not self._exit_report.is_retryable and not self._has_started:
                    break
            else:
                self._has_started = True
                return
        hint = self._exit_report.hint if self._exit_report else None
        message_parts = (cause, hint, f"see {self._event_log.directory}")
        raise CaptureError("; ".join(part for part in message_parts if part))

    def check_health(self) -> None:
        """Raise `WorkerError` if a server has exited, which its client would notice only at its timeout."""
        for name, server in self._servers.items():
            exit_code = server.process.poll()
            if exit_code is not None:
                self._exit_report = self._launcher.diagnose_exit(exit_code, server.read_output())
                raise WorkerError(f"the {name} server exited with the output {self._exit_report.message!r}")

    def close(self) -> None:
        """Stop both servers."""
        self._exit_stack.close()

    def _launch_servers(self) -> None:
        self.close()
        first_port = find_free_port(len(SERVER_NAMES) * PORTS_PER_SERVER)
        self.addresses = []
        self._servers = {}
        self._exit_report = None
        for index, name in enumerate(SERVER_NAMES):
            port = first_port + index * PORTS_PER_SERVER
            log_path = self._event_log.register_process_log(f"{name}-server")
            self.addresses.append(ServerAddress(LOOPBACK_HOST, port))
            log_offset = log_path.stat().st_size if log_path.exists() else 0
            process = self._exit_stack.enter_context(self._launcher.launch_server(index, port, log_path))
            self._servers[name] = ServerProcess(process, log_path, log_offset)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + STARTUP_TIMEOUT_S
        for name, address in zip(SERVER_NAMES, self.addresses):
            while get_connection_error(address, PROBE_TIMEOUT_S):
                self.check_health()
                if time.monotonic() > deadline:
                    raise WorkerError(f"the {name} server did not respond within {STARTUP_TIMEOUT_S:.0f} s")
                time.sleep(STARTUP_POLL_INTERVAL_S)


class ExternalServers(ServerPair):
    """Servers at `addresses` that something else runs, and may restart after a failure.

    `timeout_s` limits each wait for them. If it is None, that is 0 at first, and `RECONNECT_TIMEOUT_S` afterwards.
    """

    can_restart = False

    def __init__(self, addresses: list[ServerAddress], timeout_s: float | None) -> None:
        self.addresses = addresses
        self._timeout_s = 0.0 if timeout_s is None else timeout_s
        self._reconnect_timeout_s = RECONNECT_TIMEOUT_S if timeout_s is None else timeout_s

    def start_servers(self) -> None:
        """Wait until both servers respond."""
        deadline = time.monotonic() + self._timeout_s
        for address in self.addresses:
            self._wait_for_server(address, deadline)
        self._timeout_s = self._reconnect_timeout_s

    def check_health(self) -> None:
        """Do nothing: only their clients can detect that these servers have failed."""

    def close(self) -> None:
        """Do nothing: these servers belong to someone else."""

    def _wait_for_server(self, address: ServerAddress, deadline: float) -> None:
        probe_timeout_s = min(PROBE_TIMEOUT_S, self._timeout_s) if self._timeout_s > 0 else PROBE_TIMEOUT_S
        while True:
            connection_error = get_connection_error(address, probe_timeout_s)
            if not connection_error:
                return
            if time.monotonic() > deadline:
                raise CaptureError(f"no server at {address}: {connection_error}")
            time.sleep(RECONNECT_POLL_INTERVAL_S)
