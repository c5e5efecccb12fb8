"""The control of one intersection."""

import numpy as np
import pytest

from carla_capture.townsim.scene.traffic_lights import TrafficLightController, TrafficLightLayout
from town_graphs.signal_control import SignalTiming, TrafficLightState

RED = TrafficLightState.RED
YELLOW = TrafficLightState.YELLOW
GREEN = TrafficLightState.GREEN
TIME_STEP_S = 0.5


@pytest.fixture
def controller():
    """Three lights, of which light i controls and detects lane point i."""
    layout = TrafficLightLayout(np.zeros((3, 6)), np.zeros((3, 3)), [[0, 1, 2]], np.arange(3), np.arange(3))
    return TrafficLightController(layout)


def run_controller(controller, occupied_point_indices, duration_s):
    for _ in range(round(duration_s / TIME_STEP_S)):
        controller.advance_time(np.array(occupied_point_indices, int), TIME_STEP_S)
    return controller.states.tolist()


def test_green_lasts_while_no_other_street_is_occupied(controller):
    assert run_controller(controller, [], duration_s=20) == [GREEN, RED, RED]


def test_green_lasts_six_seconds_when_two_streets_are_occupied(controller):
    assert run_controller(controller, [0, 1], duration_s=5.5) == [GREEN, RED, RED]
    assert run_controller(controller, [0, 1], duration_s=0.5) == [YELLOW, RED, RED]


def test_green_skips_empty_streets_after_an_all_red_phase(controller):
    assert run_controller(controller, [2], duration_s=0.5) == [YELLOW, RED, RED]
    assert run_controller(controller, [2], duration_s=1) == [RED, RED, RED]
    assert run_controller(controller, [2], duration_s=1.5) == [RED, RED, GREEN]


def test_fixed_timing_gives_green_to_empty_streets(controller):
    controller.use_fixed_timing(SignalTiming(green_s=10, yellow_s=3, clearance_s=2))
    assert run_controller(controller, [2], duration_s=9.5) == [GREEN, RED, RED]
    assert run_controller(controller, [2], duration_s=3) == [YELLOW, RED, RED]
    assert run_controller(controller, [2], duration_s=2) == [RED, RED, RED]
    assert run_controller(controller, [2], duration_s=0.5) == [RED, GREEN, RED]


def test_frozen_lights_keep_their_states(controller):
    controller.is_frozen = True
    assert run_controller(controller, [2], duration_s=20) == [GREEN, RED, RED]
