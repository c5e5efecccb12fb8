"""The decisions that follow a drive."""

import pytest

from carla_capture.pipeline.retry_policy import MAX_FAILED_DRIVES, RetryBudget, needs_server_restart
from carla_capture.reasons import RejectionReason, TerminationReason


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (TerminationReason.END_OF_ROUTE, False),
        (TerminationReason.COLLISION, False),
        (RejectionReason.DRIFT, False),
        (RejectionReason.SCENERY_DIFFERS, False),
        (RejectionReason.TRAFFIC_IN_STATIC_FRAME, False),
        (RejectionReason.VEGETATION_DIFFERS, False),
        (RejectionReason.EXPOSURE, True),
        (TerminationReason.WORKER_FAILURE, True),
    ],
)
def test_servers_restart_only_when_they_may_be_at_fault(reason, expected):
    assert needs_server_restart(reason) == expected


@pytest.mark.parametrize(
    ("reason", "total_pair_count", "expected"),
    [
        (TerminationReason.WORKER_FAILURE, 50, True),
        (RejectionReason.DRIFT, 50, True),
        (TerminationReason.BLOCKED, 50, False),
        (RejectionReason.EXPOSURE, 50, False),
        (TerminationReason.BLOCKED, 0, True),
    ],
)
def test_retry_budget_ignores_local_failures_once_a_pair_is_stored(reason, total_pair_count, expected):
    budget = RetryBudget()
    for _ in range(MAX_FAILED_DRIVES):
        assert not budget.is_exhausted
        budget.record_drive(reason, new_pair_count=0, total_pair_count=total_pair_count)
    assert budget.is_exhausted == expected


def test_retry_budget_is_reset_by_a_stored_pair():
    budget = RetryBudget()
    for new_pair_count in [0] * (MAX_FAILED_DRIVES - 1) + [1, 0]:
        budget.record_drive(TerminationReason.WORKER_FAILURE, new_pair_count, total_pair_count=50)
    assert budget.empty_drive_count == 1
    assert not budget.is_exhausted
