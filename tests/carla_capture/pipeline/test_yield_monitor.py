"""When dropped pairs stop a capture, or remove its vegetation."""

import pytest

from carla_capture.pipeline.yield_monitor import MAX_VEGETATION_REJECTIONS, YIELD_WINDOW_PAIRS, YieldMonitor
from carla_capture.reasons import RejectionReason


@pytest.mark.parametrize(("dropped_count", "expected"), [(1, False), (3, True)])
def test_yield_is_judged_only_on_the_recent_pairs(dropped_count, expected):
    monitor = YieldMonitor()
    monitor.record_pairs(None, pair_count=50 * YIELD_WINDOW_PAIRS)
    for _ in range(YIELD_WINDOW_PAIRS):
        monitor.record_pairs(None)
        monitor.record_pairs(RejectionReason.SCENERY_DIFFERS, dropped_count)
    assert monitor.is_yield_low == expected


def test_yield_is_not_low_until_the_window_is_full():
    monitor = YieldMonitor()
    monitor.record_pairs(RejectionReason.EXPOSURE, YIELD_WINDOW_PAIRS - 1)
    assert not monitor.is_yield_low
    monitor.record_pairs(None)
    assert monitor.is_yield_low
    assert "1999 were dropped for `exposure`: images are white or black" in monitor.describe_low_yield()


def test_retries_of_failed_locations_are_not_counted():
    monitor = YieldMonitor()
    monitor.is_paused = True
    monitor.record_pairs(RejectionReason.VEGETATION_DIFFERS, YIELD_WINDOW_PAIRS)
    assert not monitor.is_yield_low
    assert not monitor.is_vegetation_unstable


@pytest.mark.parametrize(("stored_count", "expected"), [(1, True), (9, False)])
def test_vegetation_is_unstable_only_if_it_differs_often(stored_count, expected):
    monitor = YieldMonitor()
    for _ in range(2 * MAX_VEGETATION_REJECTIONS):
        monitor.record_pairs(None, stored_count)
        monitor.record_pairs(RejectionReason.VEGETATION_DIFFERS)
    assert monitor.is_vegetation_unstable == expected
