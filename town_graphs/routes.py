"""Routes that cover a town, as points that a car can follow."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from town_graphs.lanes import RoadMap
from town_graphs.planning.lane_changes import LaneSegment
from town_graphs.planning.waypoints import select_waypoints
from town_graphs.polylines import compute_arc_lengths_m, compute_headings_rad, interpolate_points, sample_arc_lengths_m
from town_graphs.streets import StreetGraph
from town_graphs.tours import plan_covering_drives

MAX_ROUTE_STEP_M = 1.0
BLEND_LENGTH_M = 14.0  # over which a route moves to another lane
MAX_UNBLENDED_OFFSET_M = 0.05  # a larger offset between successive lanes is blended like a lane change
MIN_WAYPOINT_LEAD_M = 3.0  # a car that starts nearer to a waypoint may already be past its node


@dataclass(frozen=True, eq=False)
class Route:
    """A drive along lane centers. Slicing it gives a part of the drive."""

    points: np.ndarray  # [N, 3], at most MAX_ROUTE_STEP_M apart
    yaw_rad: np.ndarray  # [N]
    is_in_junction: np.ndarray  # [N] bool
    is_changing_lane: np.ndarray  # [N] bool
    next_waypoints: np.ndarray  # [N, 3]: the autopilot's next waypoint at each point

    @property
    def length_m(self) -> float:
        """The length along `points`."""
        return float(compute_arc_lengths_m(self.points)[-1])

    @property
    def waypoints(self) -> np.ndarray:
        """The points for the Traffic Manager's `set_path`, [M, 3]. The last may lie beyond the end of a slice."""
        differs_from_previous = np.diff(self.next_waypoints, axis=0).any(axis=1)
        return self.next_waypoints[np.append(True, differs_from_previous)]

    def __getitem__(self, indices: slice) -> "Route":
        return Route(**{name: values[indices] for name, values in vars(self).items()})


def plan_routes(town: StreetGraph) -> list[Route]:
    """Plan the shortest drive along every street of `town` in each direction: one route, unless a jump is needed."""
    return [_build_route(town.road_map, segments) for segments in plan_covering_drives(town)]


def _build_route(road_map: RoadMap, segments: list[LaneSegment]) -> Route:
    lane_points, is_changing_lane = _join_segments(road_map, segments)  # [L, 3], [L]
    is_in_junction = np.repeat(
        [road_map.lanes[segment.lane_id].is_in_junction for segment in segments],
        [segment.point_count for segment in segments],
    )  # [L]
    lane_arc_lengths_m = compute_arc_lengths_m(lane_points)  # [L]
    arc_lengths_m = sample_arc_lengths_m(lane_arc_lengths_m[-1], MAX_ROUTE_STEP_M)  # [N]

    waypoints, waypoint_point_indices = select_waypoints(road_map, segments)
    waypoint_arc_lengths_m = lane_arc_lengths_m[waypoint_point_indices]
    next_waypoint_indices = waypoint_arc_lengths_m.searchsorted(arc_lengths_m + MIN_WAYPOINT_LEAD_M)

    points = interpolate_points(lane_points, arc_lengths_m)  # [N, 3]
    return Route(
        points=points,
        yaw_rad=compute_headings_rad(points),
        is_in_junction=np.interp(arc_lengths_m, lane_arc_lengths_m, is_in_junction) > 0.5,
        is_changing_lane=np.interp(arc_lengths_m, lane_arc_lengths_m, is_changing_lane) > 0.5,
        next_waypoints=waypoints[next_waypoint_indices.clip(max=len(waypoints) - 1)],
    )


def _join_segments(road_map: RoadMap, segments: list[LaneSegment]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the points of `segments`, and blend the offsets between successive segments.

    Returns the points [L, 3], and whether each is part of a lane change [L].
    """
    points = np.concatenate([road_map.lanes[segment.lane_id].points[segment.point_slice] for segment in segments])
    joint_indices = np.cumsum([segment.point_count for segment in segments])[:-1]  # where each later segment starts
    joint_offsets_m = points[joint_indices] - points[joint_indices - 1]
    step_lengths_m = np.linalg.norm(np.diff(points, axis=0), axis=1)
    step_lengths_m[joint_indices - 1] = 0
    driven_m = np.concatenate([[0.0], step_lengths_m.cumsum()])

    is_changing_lane = np.zeros(len(points), bool)
    for (previous, segment), joint_index, offset_m in zip(pairwise(segments), joint_indices, joint_offsets_m):
        if np.linalg.norm(offset_m) <= MAX_UNBLENDED_OFFSET_M:
            continue
        # Replace the step function at the joint by a smoothstep that is centered on it.
        progress = ((driven_m - driven_m[joint_index]) / BLEND_LENGTH_M + 0.5).clip(0, 1)
        correction = progress * progress * (3 - 2 * progress)
        correction[joint_index:] -= 1
        points += correction[:, None] * offset_m
        if segment.is_lane_change_from(previous):
            is_changing_lane |= (progress > 0) & (progress < 1)
    return points, is_changing_lane
