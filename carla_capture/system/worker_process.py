"""Hosts an object in a child process, and calls its methods asynchronously.

CARLA's client keeps process-wide state, and aborts or hangs when its server fails, so each client needs a process.
"""

import ctypes
import faulthandler
import logging
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Concatenate, cast, overload

from carla_capture.errors import CaptureError, WorkerError
from dynafill.common.allocator import raise_mmap_threshold

logger = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.2
PR_SET_PDEATHSIG = 1  # the `prctl` option that sets the signal which a process gets when its parent dies


@dataclass(frozen=True)
class DeferredResult[Result]:
    """What a hosted method returns to have `compute` run on a second thread, concurrently with the next request."""

    compute: Callable[[], Result]


@dataclass(frozen=True)
class PendingRequest[Result]:
    """A request that has been sent. Its type parameter is the type of its response."""

    index: int


class WorkerProcess[Target]:
    """A child process that hosts the object `create_target()`, and that does not outlive this process.

    `send_request` returns immediately, so several workers can run concurrently. The child appends its output to
    `log_path`. Error messages begin with `name`, and `check_health` is called during long waits and may raise.
    """

    def __init__(
        self, name: str, log_path: Path, create_target: Callable[[], Target], check_health: Callable[[], None]
    ) -> None:
        self._name = name
        self._check_health = check_health
        self._request_count = 0
        self._response_count = 0
        self._has_failed = False

        self._connection, child_connection = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=_serve_requests, args=(child_connection, log_path, create_target), daemon=True
        )
        self._process.start()
        child_connection.close()

        self._responses: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._reader_thread = threading.Thread(target=self._read_responses, daemon=True)
        self._reader_thread.start()

    @overload
    def send_request[**Parameters, Result](
        self,
        method: Callable[Concatenate[Target, Parameters], DeferredResult[Result]],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> PendingRequest[Result]: ...

    @overload
    def send_request[**Parameters, Result](
        self,
        method: Callable[Concatenate[Target, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> PendingRequest[Result]: ...

    def send_request(self, method: Callable[..., object], *args: object, **kwargs: object) -> PendingRequest:
        """Start the call of `method`, given as `Class.method`, on the hosted object. An override takes precedence."""
        request: PendingRequest = PendingRequest(self._request_count)
        self._request_count += 1
        with suppress(OSError):  # the child has died, which `receive_response` reports
            self._connection.send((method.__name__, args, kwargs))
        return request

    def receive_response[Result](self, request: PendingRequest[Result], timeout_s: float) -> Result:
        """Wait up to `timeout_s` for the result of `request`, which must be the oldest pending one.

        A `CaptureError` of the method is raised with its type. Any other failure raises `WorkerError`.
        """
        if request.index != self._response_count:
            raise ValueError(f"request must be the oldest pending one, {self._response_count}, got {request.index}")
        response = self._wait_for_response(timeout_s)
        if isinstance(response, CaptureError):
            self._has_failed = isinstance(response, WorkerError)
            raise type(response)(f"{self._name}: {response}")
        return cast(Result, response)

    def wait_until_idle(self, deadline: float) -> bool:
        """Discard the pending responses, until the first error or `deadline` on the monotonic clock.

        Return whether the child has completed every request.
        """
        with suppress(CaptureError):
            while self._response_count < self._request_count and not self._has_failed:
                self.receive_response(PendingRequest(self._response_count), deadline - time.monotonic())
        return self._response_count == self._request_count and not self._has_failed

    def close(self) -> None:
        """Kill the child process, and release its resources."""
        self._process.kill()
        self._reader_thread.join()
        self._process.join()
        self._process.close()
        self._connection.close()

    def _wait_for_response(self, timeout_s: float) -> object:
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                response = self._responses.get(timeout=POLL_INTERVAL_S)
            except queue.Empty:
                self._check_health()
                if time.monotonic() > deadline:
                    return WorkerError(f"no response within {timeout_s:.0f} s")
            else:
                self._response_count += 1
                return response

    def _read_responses(self) -> None:
        """Drain the pipe continuously, so that the child never blocks on a large response."""
        with suppress(EOFError, OSError):
            while True:
                self._responses.put(self._connection.recv())
        self._responses.put(WorkerError("its client crashed"))


def _serve_requests(connection: Connection, log_path: Path, create_target: Callable[[], object]) -> None:
    """Run the child's main loop. The target is created by the first request, which so reports any failure."""
    _detach_from_terminal(log_path)
    raise_mmap_threshold()
    get_target = cache(create_target)
    sender = ThreadPoolExecutor(max_workers=1)

    def call_method(method_name: str, args: tuple, kwargs: dict[str, object]) -> object:
        return getattr(get_target(), method_name)(*args, **kwargs)

    def send_response(response: object) -> None:
        if isinstance(response, DeferredResult):
            response = _get_result_or_error(response.compute)
        connection.send(response)

    while True:
        method_name, args, kwargs = connection.recv()
        response = _get_result_or_error(partial(call_method, method_name, args, kwargs))
        sender.submit(send_response, response)


def _detach_from_terminal(log_path: Path) -> None:
    if sys.platform == "linux":
        # A worker that hangs inside the client would never notice that its pipe has closed.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()  # only the parent handles Ctrl-C and a closed terminal
    with log_path.open("ab") as log_file:
        os.dup2(log_file.fileno(), 1)  # stdout
        os.dup2(log_file.fileno(), 2)  # stderr
    faulthandler.enable()


def _get_result_or_error(function: Callable[[], object]) -> object:
    try:
        return function()
    except CaptureError as error:
        return error
    except Exception as error:
        logger.exception("The request failed")
        return WorkerError(str(error) or type(error).__name__)
