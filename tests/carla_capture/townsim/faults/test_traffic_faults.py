"""The faults that capture's own tests cannot observe, because capture compensates for them."""

from itertools import count

import numpy as np
import pytest

from carla_capture.townsim.faults.schedule import FaultSchedule, parse_fault
from carla_capture.townsim.faults.traffic_faults import TrafficFaultInjector
from carla_capture.townsim.protocol import ActorDescription
from carla_capture.townsim.simulation.town import Town
from carla_capture.townsim.simulation.world import World
from tests.support.maps import SMALL_LAYOUT
from town_graphs.generation.opendrive_writer import generate_opendrive
from town_graphs.opendrive.lane_types import LaneType

TIME_STEP_S = 0.05


@pytest.fixture(scope="module")
def town():
    return Town("small", generate_opendrive(SMALL_LAYOUT), scenery_seed=0)


def drive_straight(town, fault_name, tick_count):
    """Return the ego's position [2] after `tick_count` ticks at a constant throttle in a world with `fault_name`."""
    world = World(town, count(1))
    injector = TrafficFaultInjector(world, FaultSchedule([parse_fault(fault_name)]))
    ego = world.spawn_actor(ActorDescription(0, "vehicle.tesla.model3", [("role_name", 4, "hero")]), np.zeros(6))
    body = world.get_body(ego.id)
    body["vehicle_control"]["throttle"] = 0.1
    for _ in range(tick_count):
        injector.inject_faults(TIME_STEP_S)
        world.advance_time(TIME_STEP_S)
    return body["pose"][:2]


def test_only_oversized_vehicles_get_stuck_when_they_turn_in_a_junction(town):
    lanes = town.road_map.get_lanes(LaneType.DRIVING)
    junction_lane = next(lane for lane in lanes if lane.is_in_junction)
    street_lane = next(lane for lane in lanes if not lane.is_in_junction)

    def compute_final_speed_m_s(blueprint_id, lane):
        world = World(town, count(1))
        injector = TrafficFaultInjector(world, FaultSchedule([parse_fault("oversize")]))
        pose = np.append(lane.points[len(lane.points) // 2], np.zeros(3))
        body = world.get_body(world.spawn_actor(ActorDescription(0, blueprint_id, []), pose).id)
        body["vehicle_control"]["throttle"] = 1
        body["vehicle_control"]["steer"] = 0.5
        for _ in range(3):
            injector.inject_faults(TIME_STEP_S)
            world.advance_time(TIME_STEP_S)
        return np.linalg.norm(body["velocity"])

    assert compute_final_speed_m_s("vehicle.carlamotors.firetruck", junction_lane) == 0
    assert compute_final_speed_m_s("vehicle.carlamotors.firetruck", street_lane) > 0
    assert compute_final_speed_m_s("vehicle.audi.a2", junction_lane) > 0


def test_noise_makes_equal_controls_diverge_slowly(town):
    assert np.array_equal(drive_straight(town, "jam", 200), drive_straight(town, "jam", 200))
    drift_m = np.abs(drive_straight(town, "noise", 200) - drive_straight(town, "noise", 200)).sum()
    assert 0 < drift_m < 0.005
