import numpy as np
import pytest

from carla_capture.planning.route_tracker import RouteTracker
from carla_capture.reasons import TerminationReason
from tests.support.maps import build_road_xml, build_town
from town_graphs.routes import plan_routes


@pytest.fixture(scope="module")
def route():
    """A straight route along x."""
    return plan_routes(build_town(build_road_xml(1, 30)))[0]


def track_points(tracker, points):
    return [tracker.track_pose(np.array([*point, 0, 0, 0])) for point in points]


def test_tracker_finishes_at_end_of_route(route):
    tracker = RouteTracker(route)
    assert set(track_points(tracker, route.points[:-1])) == {None}
    assert not tracker.is_finished
    track_points(tracker, route.points[-1:])
    assert tracker.is_finished


def test_tracker_detects_collision(route):
    points = route.points[:4].copy()
    points[-1, 1] += 1
    assert track_points(RouteTracker(route), points) == [None, None, None, TerminationReason.COLLISION]


def test_tracker_detects_departure_from_route(route):
    assert track_points(RouteTracker(route), route.points[:1] + (0, 7, 0)) == [TerminationReason.OFF_ROUTE]
