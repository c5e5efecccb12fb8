"""The planner's waypoints, townsim and the real Traffic Manager together."""

import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.support.autopilot import drive_with_autopilot
from tests.support.maps import build_direct_junction_xml, find_lane_change_indices, get_sample_map_path, plan_sample_map
from town_graphs.lanes import read_opendrive
from town_graphs.routes import plan_routes
from town_graphs.streets import street_graph

TICK_COUNT = 500
RAMP_TICK_COUNT = 120  # the Traffic Manager destroys a car that approaches a dead end
DRIVE_TIMEOUT_S = 120


@pytest.mark.slow
def test_autopilot_follows_route_across_lanes(samples_directory, port):
    _, (whole_route,) = plan_sample_map(samples_directory, "Town06")
    change_indices = find_lane_change_indices(whole_route)
    first_index = change_indices[np.argmin(change_indices[2:] - change_indices[:-2])]  # of the three closest changes
    route = whole_route[first_index - 5 : first_index + 130]
    assert route.is_in_junction.any()

    xodr = get_sample_map_path(samples_directory, "Town06").read_text()
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # the client can hang, and only a process can be killed
        positions = pool.apply_async(drive_with_autopilot, (port, xodr, route, TICK_COUNT)).get(DRIVE_TIMEOUT_S)
    distances_m, _ = KDTree(positions).query(route.points)
    assert distances_m.max() < 2.5


@pytest.mark.slow
def test_autopilot_takes_ramp_of_uploaded_map_that_needs_normalization(port):
    xodr = build_direct_junction_xml()
    town = street_graph(read_opendrive(xodr))
    routes = sorted(plan_routes(town), key=lambda route: route.points[-1, 1])  # the ramp bends towards positive y
    # Either branch may be the one that is planned together with the main road, so use only the ramp's waypoints.
    main_route = next(route for route in routes if route.points[0, 0] < 1)[15:35]
    route = replace(main_route, next_waypoints=routes[-1].next_waypoints[-20:])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        positions = pool.apply_async(drive_with_autopilot, (port, xodr, route, RAMP_TICK_COUNT)).get(DRIVE_TIMEOUT_S)
    ramp_distance_m, _ = KDTree(routes[-1].points).query(positions[-1])
    assert positions[-1, 0] > 52  # where the ramp is 1.5 m from the other branch
    assert ramp_distance_m < 1
