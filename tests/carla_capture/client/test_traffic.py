"""Capture's traffic, the real Traffic Manager, and a townsim that has CARLA's lights, speed limits and collisions."""

import multiprocessing
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.spatial import KDTree

from carla_capture.config import TICK_INTERVAL_S, CaptureConfig
from carla_capture.planning.spawn_plan import OVERSIZED_BLUEPRINT_IDS, create_spawn_plan
from carla_capture.planning.types import SpawnPlan
from tests.support.maps import SMALL_LAYOUT
from tests.support.traffic import DRIVE_TIMEOUT_S, SAMPLE_INTERVAL_TICKS, TrafficTrace, get_actor_poses, trace_traffic
from town_graphs.generation.opendrive_writer import generate_opendrive
from town_graphs.generation.town_layout import StreetLayout
from town_graphs.lanes import read_opendrive
from town_graphs.polylines import resample_polyline
from town_graphs.routes import Route, plan_routes
from town_graphs.streets import street_graph

pytestmark = pytest.mark.slow

TICK_COUNT = 900
SAMPLE_INTERVAL_S = SAMPLE_INTERVAL_TICKS * TICK_INTERVAL_S

# The streets are long enough for a high speed limit. On narrower sidewalks, walkers slow the cars beside them.
LONG_LAYOUT = replace(
    SMALL_LAYOUT,
    sidewalk_width_m=4,
    junctions={0: (0, 0), 1: (130, 0)},
    streets=(
        StreetLayout((0, 1)),
        StreetLayout((0, 1), corners=((0, 22), (130, 22))),
        StreetLayout((0, 1), corners=((0, -22), (130, -22))),
    ),
)


class TracedDrive(NamedTuple):
    route: Route
    spawn_plan: SpawnPlan
    trace: TrafficTrace


@pytest.fixture(scope="module")
def drive(start_townsim, tmp_path_factory):
    xodr = generate_opendrive(LONG_LAYOUT)
    town = street_graph(read_opendrive(xodr))
    (route,) = plan_routes(town)
    config = CaptureConfig(vehicles_per_km=20, walkers_per_km=30)
    spawn_plan = create_spawn_plan(town, route, config, np.random.default_rng(0))
    arguments = (start_townsim("--profile", "carla"), tmp_path_factory.mktemp("cache"), xodr, spawn_plan, TICK_COUNT)
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # the client can hang, and only a process can be killed
        return TracedDrive(route, spawn_plan, pool.apply_async(trace_traffic, arguments).get(DRIVE_TIMEOUT_S))


def list_actor_ids(trace, category):
    return sorted(actor_id for actor_id, type_id in trace.type_ids.items() if type_id.startswith(category))


def compute_speeds_m_s(trace, actor_id):
    return np.linalg.norm(np.diff(get_actor_poses(trace, actor_id)[:, :2], axis=0), axis=1) / SAMPLE_INTERVAL_S


def compute_longest_standstill_s(trace, actor_id):
    runs = groupby(compute_speeds_m_s(trace, actor_id) < 0.1)
    return SAMPLE_INTERVAL_S * max((len(list(run)) for is_stationary, run in runs if is_stationary), default=0)


def compute_forward_distance_m(ego_pose, pose):
    yaw_rad = np.radians(ego_pose[5])
    return (pose[:2] - ego_pose[:2]) @ (np.cos(yaw_rad), np.sin(yaw_rad))


def test_oversized_vehicles_are_not_spawned(drive):
    assert not OVERSIZED_BLUEPRINT_IDS & set(drive.trace.type_ids.values())


def test_ego_waits_only_briefly_at_lights_and_behind_a_jam(drive):
    assert compute_longest_standstill_s(drive.trace, drive.trace.ego_id) < 10


def test_ego_ignores_high_speed_limits(drive):
    assert max(drive.trace.ego_speed_limits_kmh) == 90
    assert compute_speeds_m_s(drive.trace, drive.trace.ego_id).max() * 3.6 < 33


def test_ego_follows_its_route_on_the_precomputed_graph(drive):
    positions_m = get_actor_poses(drive.trace, drive.trace.ego_id)[:, :3]
    driven_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1).sum()
    driven_points = drive.route.points[: int(driven_m)]  # they are about 1 m apart
    assert KDTree(positions_m).query(driven_points)[0].max() < 3


def test_jammed_vehicles_are_replaced(drive):
    trace = drive.trace
    vehicle_ids = set(list_actor_ids(trace, "vehicle."))
    assert vehicle_ids - trace.poses[-1].keys()
    assert len(trace.poses[-1]) == len(trace.poses[0])


def test_vehicles_appear_and_vanish_only_out_of_view(drive):
    trace = drive.trace
    ego_speeds_m_s = compute_speeds_m_s(trace, trace.ego_id)
    for (previous_poses, poses), ego_speed_m_s in zip(pairwise(trace.poses), ego_speeds_m_s):
        changed_poses = [poses[actor_id] for actor_id in poses.keys() - previous_poses.keys()]
        if ego_speed_m_s > 0.1:  # otherwise nothing is recorded
            changed_poses += [previous_poses[actor_id] for actor_id in previous_poses.keys() - poses.keys()]
        for pose in changed_poses:
            assert compute_forward_distance_m(poses[trace.ego_id], pose) < -10


def test_blocked_walkers_keep_to_their_paths(drive):
    walker_ids = list_actor_ids(drive.trace, "walker.")
    assert max(compute_longest_standstill_s(drive.trace, walker_id) for walker_id in walker_ids) > 19
    for walker_id, path in zip(walker_ids, drive.spawn_plan.walker_paths, strict=True):
        path_tree = KDTree(resample_polyline(path, 0.2)[:, :2])
        assert path_tree.query(get_actor_poses(drive.trace, walker_id)[:, :2])[0].max() < 1.5
        assert compute_speeds_m_s(drive.trace, walker_id)[-10:].mean() > 0.5
