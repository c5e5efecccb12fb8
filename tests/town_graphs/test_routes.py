import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.maps import (
    build_road_xml,
    build_town,
    count_covered_cells,
    find_lane_change_indices,
    load_town,
    plan_sample_map,
)
from town_graphs.coverage import CoverageGrid
from town_graphs.planning.lane_changes import LANE_CHANGE_SPACING_M
from town_graphs.routes import plan_routes
from town_graphs.tours import compute_lower_bound_m

ROUTE_COUNTS = {"Town03": 1, "Town04": 1, "Town06": 1, "fabriksgatan": 4, "borregasave": 8}
# Lower bounds on a drive over every lane: the "Every lane" column of benchmarks/plans.py, rounded down.
EVERY_LANE_LENGTH_M = {"Town03": 11808, "Town04": 35304, "Town06": 43736, "fabriksgatan": 1095, "borregasave": 2196}

for_each_sample_map = pytest.mark.parametrize("name", ROUTE_COUNTS)


def compute_step_lengths_m(route):
    return np.linalg.norm(np.diff(route.points, axis=0), axis=1)


@pytest.mark.slow
@for_each_sample_map
def test_routes_are_near_lower_bounds(samples_directory, name):
    town, routes = plan_sample_map(samples_directory, name)
    length_m = sum(route.length_m for route in routes)
    lower_bound_m = compute_lower_bound_m(town, len(routes))
    assert len(routes) == ROUTE_COUNTS[name]
    assert lower_bound_m < length_m < 1.1 * min(lower_bound_m, EVERY_LANE_LENGTH_M[name])


@pytest.mark.slow
@for_each_sample_map
def test_routes_cover_every_cell(samples_directory, name):
    town, routes = plan_sample_map(samples_directory, name)
    grid = CoverageGrid(town)
    assert count_covered_cells(grid, routes) == len(grid)


@pytest.mark.slow
@for_each_sample_map
def test_routes_are_smooth(samples_directory, name):
    _, routes = plan_sample_map(samples_directory, name)
    for route in routes:
        assert compute_step_lengths_m(route).max() <= 1
        assert np.abs(np.diff(np.unwrap(route.yaw_rad))).max() < 0.5


@pytest.mark.slow
@for_each_sample_map
def test_routes_change_one_lane_at_a_time_outside_junctions(samples_directory, name):
    _, routes = plan_sample_map(samples_directory, name)
    for route in routes:
        assert not (route.is_changing_lane & route.is_in_junction).any()
        assert (np.diff(find_lane_change_indices(route)) > LANE_CHANGE_SPACING_M - 3).all()


def test_ring_is_driven_once():
    radius_m = 40
    half_lane_width_m = 1.75
    town = build_town(build_road_xml(1, 2 * np.pi * radius_m, curvature=1 / radius_m, successor_id=1))
    (route,) = plan_routes(town)
    assert route.length_m == pytest.approx(2 * np.pi * (radius_m + half_lane_width_m), rel=0.01)


@settings(derandomize=True, deadline=None, database=None, max_examples=6)
@given(st.integers(0, 10**18 - 1))
def test_one_continuous_route_covers_any_random_town(seed):
    town = load_town(f"random:{seed}")
    grid = CoverageGrid(town)
    (route,) = plan_routes(town)
    assert set(grid.find_covered_cells(route.points, route.yaw_rad)) == set(range(len(grid)))
    assert compute_step_lengths_m(route).max() < 2
