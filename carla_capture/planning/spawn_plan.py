"""Chooses where the vehicles of a drive start, and where its pedestrians walk."""

import numpy as np
from scipy.spatial import KDTree

from carla_capture.config import CaptureConfig
from carla_capture.planning.types import SpawnPlan
from dynafill.recording.poses import POSITION
from town_graphs.lanes import Lane, RoadMap
from town_graphs.opendrive.lane_types import LaneType
from town_graphs.routes import Route
from town_graphs.streets import StreetGraph

MAX_ACTOR_COUNT = 150  # of vehicles, and of walkers; where the density gives more, those near the route are kept
NEAR_ROUTE_M = 25.0  # all actors within this distance of the route have the same priority

# The Traffic Manager of CARLA 0.9.16 steers these through a junction like a car, so they hit the curb or a pole.
OVERSIZED_BLUEPRINT_IDS = frozenset(
    {"vehicle.carlamotors.european_hgv", "vehicle.carlamotors.firetruck", "vehicle.mitsubishi.fusorosa"}
)

# Lane points are about 1 m apart.
VEHICLE_POINT_SLICE = slice(4, -5, 10)  # the points of a lane where a vehicle may spawn, clear of both ends
MIN_VEHICLE_LANE_WIDTH_M = 2.5
MIN_EGO_CLEARANCE_M = 9

SIDEWALK_POINTS_PER_PATH = 8  # one candidate path is generated for this many points
FULL_LENGTH_PROBABILITY = 0.7  # that a path runs along the whole sidewalk
SIDEWALK_END_POINT_COUNT = 2  # that such a path leaves out at each end
CROSSING_PROBABILITY = 0.4  # that a path returns on the opposite sidewalk
OUTWARD_OFFSET_RANGE = (0.2, 0.38)  # of the width, from the center: the outer half is clear of parked cars and poles


def create_spawn_plan(town: StreetGraph, route: Route, config: CaptureConfig, rng: np.random.Generator) -> SpawnPlan:
    """Draw from `rng` the traffic of `town` for a drive along `route`, at the densities in `config`."""
    ego_pose = _compute_road_poses(route.points, route.yaw_rad)[0]
    route_tree = KDTree(route.points)
    lanes = [lane for street in town.streets for lane_group in street.lane_groups for lane in lane_group]
    lane_length_km = sum(lane.length_m for lane in lanes) / 1000

    walker_paths = _sample_walker_paths(town.road_map, rng)
    walker_positions = np.reshape([path[0] for path in walker_paths], (-1, 3))
    walker_indices = _select_candidates(walker_positions, config.walkers_per_km * lane_length_km, route_tree, rng)

    vehicle_poses = np.concatenate([_get_vehicle_poses(lane) for lane in lanes])
    ego_distances_m = np.linalg.norm(vehicle_poses[:, POSITION] - ego_pose[POSITION], axis=1)
    vehicle_poses = vehicle_poses[ego_distances_m > MIN_EGO_CLEARANCE_M]
    vehicle_count = config.vehicles_per_km * lane_length_km
    vehicle_indices = _select_candidates(vehicle_poses[:, POSITION], vehicle_count, route_tree, rng)

    return SpawnPlan(
        ego_pose=ego_pose,
        waypoints=route.waypoints,
        vehicle_poses=vehicle_poses[vehicle_indices],
        walker_paths=[walker_paths[index] for index in walker_indices],
        dead_end_points=_find_dead_end_points(town.road_map),
        seed=int(rng.integers(2**31)),
        actuates_lights=config.simulator_profile.has_fixed_time_lights,
        oversized_blueprint_ids=_find_oversized_blueprint_ids(town, config),
    )


def _find_oversized_blueprint_ids(town: StreetGraph, config: CaptureConfig) -> frozenset[str]:
    """Return the vehicles that cannot turn in `town`, which is narrow if most of its streets have a single lane."""
    lane_counts = [len(street.lane_groups[-1]) for street in town.streets]
    is_narrow = np.median(lane_counts) == 1
    return OVERSIZED_BLUEPRINT_IDS if is_narrow and config.simulator_profile.has_collisions else frozenset()


def _select_candidates(
    positions: np.ndarray, target_count: float, route_tree: KDTree, rng: np.random.Generator
) -> np.ndarray:
    """Draw `target_count` indices into `positions` [N, 3], and keep at most MAX_ACTOR_COUNT, nearest to the route."""
    indices = rng.permutation(len(positions))[: round(target_count)]
    route_distances_m, _ = route_tree.query(positions[indices])
    order = route_distances_m.clip(min=NEAR_ROUTE_M).argsort(kind="stable")
    return indices[order[:MAX_ACTOR_COUNT]]


def _compute_road_poses(points: np.ndarray, yaw_rad: np.ndarray) -> np.ndarray:
    """Return poses [N, 6] that are pitched with the road: CARLA does not spawn a car that intersects a slope."""
    tangents = np.gradient(points, axis=0) if len(points) > 1 else np.zeros((1, 3))
    dx, dy, dz = tangents.T
    pitch_rad = np.arctan2(dz, np.hypot(dx, dy))
    roll_deg = np.zeros(len(points))
    return np.column_stack([points, roll_deg, np.degrees(pitch_rad), np.degrees(yaw_rad)])


def _get_vehicle_poses(lane: Lane) -> np.ndarray:
    poses = _compute_road_poses(lane.points, lane.yaw_rad)[VEHICLE_POINT_SLICE]
    return poses[lane.width_m[VEHICLE_POINT_SLICE] > MIN_VEHICLE_LANE_WIDTH_M]


def _find_dead_end_points(road_map: RoadMap) -> np.ndarray:
    lane_ids = [lane_id for lane_id, successor_count in road_map.driving_graph.out_degree if successor_count == 0]
    return np.reshape([road_map.lanes[lane_id].points[-1] for lane_id in lane_ids], (-1, 3))


def _sample_walker_paths(road_map: RoadMap, rng: np.random.Generator) -> list[np.ndarray]:
    sidewalks = [lane for lane in road_map.get_lanes(LaneType.SIDEWALK) if not lane.is_in_junction]
    paths = []
    for sidewalk in sidewalks:
        opposite_id = sidewalk.id.group_id._replace(side=-sidewalk.id.group_id.side)
        opposite = next((lane for lane in sidewalks if lane.id.group_id == opposite_id), None)
        for _ in range(len(sidewalk.points) // SIDEWALK_POINTS_PER_PATH):
            paths.append(_sample_walker_path(sidewalk, opposite, rng))
    return paths


def _sample_walker_path(sidewalk: Lane, opposite: Lane | None, rng: np.random.Generator) -> np.ndarray:
    """Return a closed path [N, 3] along `sidewalk` and back, on the same side or on the `opposite` one."""
    point_count = len(sidewalk.points)
    if rng.random() < FULL_LENGTH_PROBABILITY:
        start_margin = end_margin = SIDEWALK_END_POINT_COUNT
    else:
        start_margin = int(rng.integers(point_count // 3))
        end_margin = int(rng.integers(point_count // 3))

    offset_fraction = rng.uniform(*OUTWARD_OFFSET_RANGE)
    outbound_points = _get_offset_points(sidewalk, offset_fraction)
    if opposite is not None and rng.random() < CROSSING_PROBABILITY:
        return_points = _get_offset_points(opposite, offset_fraction)  # its direction of travel is already the reverse
    else:
        return_points = outbound_points[::-1]
    outbound_points = outbound_points[start_margin : point_count - end_margin]
    return_points = return_points[end_margin : point_count - start_margin]

    loop = np.concatenate([outbound_points, return_points])
    direction = rng.choice([-1, 1])
    loop = np.roll(loop[::direction], rng.integers(len(loop)), axis=0)
    return np.concatenate([loop, loop[:1]])


def _get_offset_points(lane: Lane, offset_fraction: float) -> np.ndarray:
    return lane.points + lane.right_vectors * lane.width_m[:, None] * offset_fraction
