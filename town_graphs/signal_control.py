"""The state machine of the traffic lights of a town. townsim runs it as a server, and capture as a client of CARLA."""

from collections import deque
from collections.abc import Container
from enum import IntEnum
from typing import NamedTuple

import numpy as np


class TrafficLightState(IntEnum):
    """The states in a light's cycle, with CARLA's values. A client can also set CARLA's Off (3) and Unknown (4)."""

    RED = 0
    YELLOW = 1
    GREEN = 2


class SignalTiming(NamedTuple):
    """The durations of the phases of one light."""

    green_s: float  # while another light of its group is requested too
    yellow_s: float
    clearance_s: float  # during which all lights of its group are red


class SignalController:
    """Actuated control with `timing`: the lights of a group get green in rotation, skipping those without a request.

    `groups` has the light indices of each intersection. `states` and `elapsed_s` have one element for each light.
    If every light is always requested, the control is fixed-time.
    """

    def __init__(self, groups: list[list[int]], timing: SignalTiming) -> None:
        self.groups = groups
        self.timing = timing
        self.reset_states()

    def reset_states(self) -> None:
        """Set the first light of each group to green and all others to red."""
        light_count = sum(len(group) for group in self.groups)
        self.states = np.full(light_count, TrafficLightState.RED)
        self.elapsed_s = np.zeros(light_count)
        self._queues = [deque(group) for group in self.groups]  # The first light of a queue is the active one.
        for queue in self._queues:
            self.states[queue[0]] = TrafficLightState.GREEN

    def update_states(self, requested_lights: Container[int], time_step_s: float) -> None:
        """Advance by `time_step_s`, given the indices `requested_lights` of the lights that a vehicle approaches."""
        self.elapsed_s += time_step_s
        for queue in self._queues:
            self._update_group(queue, requested_lights)

    def _update_group(self, queue: deque[int], requested_lights: Container[int]) -> None:
        active_light = queue[0]
        state = self.states[active_light]
        elapsed_s = self.elapsed_s[active_light]
        waiting_positions = [position for position in range(1, len(queue)) if queue[position] in requested_lights]
        if state == TrafficLightState.GREEN:
            # Green lasts while no other street is waiting, and ends early if the active street is empty.
            if waiting_positions and (elapsed_s >= self.timing.green_s or active_light not in requested_lights):
                self._set_state(active_light, TrafficLightState.YELLOW)
        elif state == TrafficLightState.RED:
            if elapsed_s >= self.timing.clearance_s:
                next_position = waiting_positions[0] if waiting_positions else 1
                queue.rotate(-next_position)
                self._set_state(queue[0], TrafficLightState.GREEN)
        elif elapsed_s >= self.timing.yellow_s:
            self._set_state(active_light, TrafficLightState.RED)

    def _set_state(self, light_index: int, state: TrafficLightState) -> None:
        self.states[light_index] = state
        self.elapsed_s[light_index] = 0
