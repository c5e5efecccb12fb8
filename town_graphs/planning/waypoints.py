"""Selects the waypoints that make CARLA's Traffic Manager follow a drive when they are passed to `set_path`.

The Traffic Manager extends its path node by node, and looks only at the next waypoint (ImportPath in
LocalizationStage.cpp):

- At a fork, it takes the first branch that leads to the waypoint's road, or else the one that ends nearest to it.
- Within 5.5 m of the waypoint, it skips to the node nearest to it, and takes the next waypoint. A lane change is such
  a skip.
- It passes through a junction and two nodes beyond without reading waypoints. A missed waypoint blocks all later ones.
"""

from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from town_graphs.lanes import LaneId, RoadMap
from town_graphs.opendrive.lane_types import AUTOPILOT_MIN_LANE_WIDTH_M
from town_graphs.planning.lane_changes import LaneSegment

UNCHECKED_NODE_COUNT = 2  # after a junction, at which the autopilot reads no waypoint
COINCIDENT_NODE_DISTANCE_M = 0.01  # the branches of a fork begin with coincident nodes, where a waypoint is ambiguous


def select_waypoints(road_map: RoadMap, segments: list[LaneSegment]) -> tuple[np.ndarray, np.ndarray]:
    """Select the autopilot nodes of `road_map` that guide a car along `segments`.

    Returns the waypoints [N, 3], and the index of each among the concatenated points of `segments` [N].
    """
    nodes, point_indices = _collect_nodes(road_map, segments)
    segment_ends = np.cumsum([segment.point_count for segment in segments])
    first_node_indices = point_indices.searchsorted(segment_ends).tolist()  # of each segment after the first

    requested_indices = [UNCHECKED_NODE_COUNT]
    for (previous, segment), node_index in zip(pairwise(segments), first_node_indices):
        if segment.is_lane_change_from(previous):
            # Braking shortens the autopilot's path, which can undo the first skip.
            requested_indices += [node_index, node_index + 1]
        elif segment.first_index == 0 and _is_lane_ambiguous(road_map, previous.lane_id, segment.lane_id):
            requested_indices.append(node_index + UNCHECKED_NODE_COUNT)
    requested_indices.append(len(nodes))

    # Move each request forward to the next node that coincides with no other.
    usable_indices = _find_unambiguous_nodes(road_map, nodes)
    if len(usable_indices) == 0:  # the lanes are narrow, or coincide with others
        end_point = road_map.lanes[segments[-1].lane_id].points[segments[-1].last_index]
        return end_point[None], segment_ends[-1:] - 1
    usable_ranks = usable_indices.searchsorted(requested_indices).clip(max=len(usable_indices) - 1)
    selected_indices = usable_indices[np.unique(usable_ranks)]
    return nodes[selected_indices], point_indices[selected_indices]


def _collect_nodes(road_map: RoadMap, segments: list[LaneSegment]) -> tuple[np.ndarray, np.ndarray]:
    """Return the autopilot nodes along `segments` in order [M, 3], and the index of the point nearest to each [M]."""
    nodes = []
    point_indices = []
    segment_start = 0
    for segment in segments:
        lane_points = road_map.lanes[segment.lane_id].points
        lane_nodes = road_map.autopilot_nodes[segment.lane_id]
        nearest_indices = np.linalg.norm(lane_nodes[:, None] - lane_points, axis=2).argmin(axis=1)
        is_in_segment = nearest_indices >= segment.first_index
        if segment.last_index != len(lane_points) - 1:
            is_in_segment &= nearest_indices < segment.last_index  # the last point belongs to the next segment
        nearest_indices = nearest_indices[is_in_segment]
        order = nearest_indices.argsort()
        nodes.append(lane_nodes[is_in_segment][order])
        point_indices.append(nearest_indices[order] - segment.first_index + segment_start)
        segment_start += segment.point_count
    return np.concatenate(nodes), np.concatenate(point_indices)


def _find_unambiguous_nodes(road_map: RoadMap, nodes: np.ndarray) -> np.ndarray:
    tree = KDTree(np.concatenate(list(road_map.autopilot_nodes.values())))
    coincident_counts = tree.query_ball_point(nodes, COINCIDENT_NODE_DISTANCE_M, return_length=True)
    return np.flatnonzero(coincident_counts == 1)


def _is_lane_ambiguous(road_map: RoadMap, previous_id: LaneId, lane_id: LaneId) -> bool:
    """Return whether the autopilot needs a waypoint to continue from `previous_id` on `lane_id`."""
    lane = road_map.lanes[lane_id]
    if lane.is_in_junction:
        return False
    follows_junction = road_map.lanes[previous_id].is_in_junction
    follows_fork = len(road_map.driving_graph[previous_id]) > 1
    # A lane that is still opening has no nodes, so the autopilot starts on the adjacent lane.
    is_opening = lane.width_m[0] < AUTOPILOT_MIN_LANE_WIDTH_M
    return follows_junction or follows_fork or is_opening
