"""Waking the real Traffic Manager."""

import multiprocessing

import pytest

from tests.support.traffic_manager import measure_first_throttles


@pytest.mark.slow
def test_waking_makes_the_traffic_manager_step(healthy_ports):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(measure_first_throttles, [healthy_ports[0]])
        throttle_without_waking, throttle_after_waking = result.get(timeout=100)
    assert throttle_without_waking == 0
    assert throttle_after_waking > 0
