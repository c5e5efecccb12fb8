"""Requests to an object in a child process. The hosted object is a `deque`, which any child can import."""

from collections import deque
from contextlib import closing

import pytest

from carla_capture.errors import WorkerError
from carla_capture.system.worker_process import WorkerProcess

TIMEOUT_S = 60


@pytest.fixture
def worker(tmp_path):
    with closing(WorkerProcess("the worker", tmp_path / "worker.log", deque, check_health=lambda: None)) as worker:
        yield worker


def test_responses_arrive_in_the_order_of_the_requests(worker):
    requests = [worker.send_request(deque.extend, [1, 2])]
    requests += [worker.send_request(deque.popleft), worker.send_request(deque.popleft)]
    with pytest.raises(ValueError, match="oldest pending"):
        worker.receive_response(requests[1], TIMEOUT_S)
    assert [worker.receive_response(request, TIMEOUT_S) for request in requests] == [None, 1, 2]


def test_unexpected_exception_becomes_a_worker_error_with_a_logged_traceback(worker, tmp_path):
    with pytest.raises(WorkerError, match="the worker: pop from an empty deque"):
        worker.receive_response(worker.send_request(deque.pop), TIMEOUT_S)
    assert "Traceback" in (tmp_path / "worker.log").read_text()
