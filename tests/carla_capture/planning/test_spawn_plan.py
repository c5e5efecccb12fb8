import numpy as np
import pytest
from scipy.spatial import KDTree

from carla_capture.config import CaptureConfig, SimulatorType
from carla_capture.planning.spawn_plan import MAX_ACTOR_COUNT, OVERSIZED_BLUEPRINT_IDS, create_spawn_plan
from tests.support.maps import build_road_xml, build_town, plan_sample_map
from town_graphs.routes import plan_routes


@pytest.mark.slow
def test_large_town_has_traffic_along_whole_route(samples_directory):
    town, (route,) = plan_sample_map(samples_directory, "Town04")
    vehicle_poses = create_spawn_plan(town, route, CaptureConfig(), np.random.default_rng(0)).vehicle_poses
    distances_m, _ = KDTree(vehicle_poses[:, :3]).query(route.points)
    assert len(vehicle_poses) == MAX_ACTOR_COUNT
    assert np.percentile(distances_m, 95) < 100


@pytest.mark.parametrize(
    ("lane_count", "profile", "expected_ids"),
    [
        (1, SimulatorType.CARLA, OVERSIZED_BLUEPRINT_IDS),
        (2, SimulatorType.CARLA, set()),
        (1, SimulatorType.BUILTIN, set()),
    ],
)
def test_oversized_vehicles_are_left_out_only_where_they_get_stuck(lane_count, profile, expected_ids):
    town = build_town(build_road_xml(1, 60, lane_count))
    spawn_plan = create_spawn_plan(town, plan_routes(town)[0], CaptureConfig(profile=profile), np.random.default_rng(0))
    assert spawn_plan.oversized_blueprint_ids == expected_ids
