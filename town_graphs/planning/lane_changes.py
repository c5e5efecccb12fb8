"""Finds where the autopilot can go from each lane on which a street begins, by changing lanes and taking forks."""

from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import NamedTuple

import networkx as nx
import numpy as np

from town_graphs.lanes import Lane, LaneGroupId, LaneId, RoadMap
from town_graphs.streets import Street, StreetGraph

# A street offers a change by one lane at fixed distances from its start.
FIRST_LANE_CHANGE_M = 16.0  # the autopilot ignores its path just after a junction
LANE_CHANGE_SPACING_M = 15.0  # it needs a few nodes in each lane that it crosses
STREET_END_MARGIN_M = 12.0  # it must be straight again before the next junction

MIN_OPEN_LANE_WIDTH_M = 2.5  # a narrower lane is still opening, or already closing
WIDTH_CHECK_POINT_COUNT = 6  # before and after a lane change, at which both lanes must be open
MAX_LANE_OFFSET_M = 4.8  # the autopilot skips at most 5.5 m, and the nodes of two lanes need not be side by side
LANE_CHANGE_COST_M = 20.0  # makes a route keep its lane where it can
NARROW_LANE_COST_M = 50.0  # makes a route change into a lane once it is open, rather than start in it


class LaneSegment(NamedTuple):
    """The points of a lane from one lane change position to the next, both included."""

    lane_id: LaneId
    first_index: int
    last_index: int

    @property
    def point_count(self) -> int:
        """The number of points in the segment."""
        return self.last_index - self.first_index + 1

    @property
    def point_slice(self) -> slice:
        """Selects the segment from the arrays of its lane."""
        return slice(self.first_index, self.last_index + 1)

    def is_lane_change_from(self, previous: "LaneSegment") -> bool:
        """Return whether a car changes lanes when it drives this segment after `previous`."""
        return self.first_index > 0 and self.lane_id != previous.lane_id


class LanePath(NamedTuple):
    """Successive segments. Paths are ordered by cost, which is their length plus penalties."""

    cost_m: float
    segments: list[LaneSegment]

    def concatenate_path(self, other: "LanePath") -> "LanePath":
        """Return this path followed by `other`."""
        return LanePath(self.cost_m + other.cost_m, self.segments + other.segments)


@dataclass(frozen=True, eq=False)
class StreetEntry:
    """The cheapest paths from a lane on which `street` begins."""

    street: Street
    path_to_end: LanePath  # to the end of the street
    paths_to_next_lanes: dict[LaneId, LanePath]  # through the junction, up to each lane on which a street begins


def find_street_entries(town: StreetGraph) -> dict[LaneId, StreetEntry]:
    """Return the entry of each lane on which a street of `town` begins, and from which its end can be reached."""
    graph = _build_segment_graph(town)
    street_by_first_lane = {lane.id: street for street in town.streets for lane in street.lane_groups[0]}
    entry_segments = {
        segment.lane_id: segment
        for segment in graph
        if segment.first_index == 0 and segment.lane_id in street_by_first_lane
    }

    def is_street_start(segment: LaneSegment) -> bool:
        return segment == entry_segments.get(segment.lane_id)

    def get_edge_cost_m(_source: LaneSegment, target: LaneSegment, attributes: dict) -> float | None:
        return None if is_street_start(target) else attributes["cost_m"]  # None ends the search at the next street

    entries = {}
    for lane_id, street in street_by_first_lane.items():
        costs_m, paths = nx.single_source_dijkstra(graph, entry_segments[lane_id], weight=get_edge_cost_m)
        street_ends = {(lane.id, len(lane.points) - 1) for lane in street.lane_groups[-1]}
        paths_to_end = []
        paths_to_next_lanes = []
        for segment, segments in paths.items():
            if (segment.lane_id, segment.last_index) in street_ends:
                paths_to_end.append(LanePath(costs_m[segment], segments))
            for next_segment, attributes in graph[segment].items():
                if is_street_start(next_segment):
                    path = LanePath(costs_m[segment] + attributes["cost_m"], segments)
                    paths_to_next_lanes.append((path, next_segment.lane_id))
        if paths_to_end:
            entries[lane_id] = StreetEntry(street, min(paths_to_end), select_cheapest_paths(paths_to_next_lanes))
    return entries


def select_cheapest_paths(candidates: list[tuple[LanePath, LaneId]]) -> dict[LaneId, LanePath]:
    """Return the cheapest path to each lane in `candidates`, which pairs paths with the lanes that they lead to."""
    return {lane_id: path for path, lane_id in sorted(candidates, reverse=True)}  # the cheapest is written last


def _build_segment_graph(town: StreetGraph) -> nx.DiGraph:
    """Link each `LaneSegment` to those that can follow it. An edge has the `cost_m` of driving its source."""
    road_map = town.road_map
    segments_by_lane = _split_lanes(town)
    graph = nx.DiGraph()

    def link_segments(source: LaneSegment, target: LaneSegment, penalty_m: float = 0.0) -> None:
        graph.add_edge(source, target, cost_m=_compute_segment_cost_m(road_map, source) + penalty_m)

    for lane_id, segments in segments_by_lane.items():
        graph.add_nodes_from(segments)
        for source, target in pairwise(segments):
            link_segments(source, target)
        for successor_id in _find_selectable_successors(road_map, lane_id):
            link_segments(segments[-1], segments_by_lane[successor_id][0])

    lane_groups = [lanes for street in town.streets for lanes in street.lane_groups]
    for lanes in lane_groups:
        for source_lane, target_lane in permutations(lanes, 2):
            for source, target in zip(segments_by_lane[source_lane.id], segments_by_lane[target_lane.id][1:]):
                if _can_change_lane(source_lane, target_lane, target.first_index):
                    link_segments(source, target, LANE_CHANGE_COST_M)
    return graph


def _split_lanes(town: StreetGraph) -> dict[LaneId, list[LaneSegment]]:
    """Split every driving lane at the positions where its street offers a lane change."""
    change_indices: dict[LaneGroupId, list[int]] = {}
    for street in town.streets:
        change_indices |= _find_lane_change_indices(street)

    segments_by_lane = {}
    for lane_id, lane in town.road_map.lanes.items():
        if lane_id in town.road_map.driving_graph:
            boundaries = [0, *change_indices.get(lane_id.group_id, ()), len(lane.points) - 1]
            segments_by_lane[lane_id] = [LaneSegment(lane_id, first, last) for first, last in pairwise(boundaries)]
    return segments_by_lane


def _find_lane_change_indices(street: Street) -> dict[LaneGroupId, list[int]]:
    """Return the indices of the points at which a car may change lanes, for each group of several lanes."""
    positions_m = np.arange(FIRST_LANE_CHANGE_M, street.length_m - STREET_END_MARGIN_M, LANE_CHANGE_SPACING_M)
    change_indices = {}
    start_m = 0.0
    for lanes in street.lane_groups:
        length_m = min(lane.length_m for lane in lanes)
        last_index = len(lanes[0].points) - 1
        if len(lanes) > 1 and last_index > 1:
            is_in_group = (positions_m >= start_m) & (positions_m < start_m + length_m)
            fractions = (positions_m[is_in_group] - start_m) / length_m
            indices = np.rint(fractions * last_index).clip(1, last_index - 1)
            change_indices[lanes[0].id.group_id] = indices.astype(int).tolist()
        start_m += length_m
    return change_indices


def _compute_segment_cost_m(road_map: RoadMap, segment: LaneSegment) -> float:
    lane = road_map.lanes[segment.lane_id]
    length_m = lane.length_m * (segment.last_index - segment.first_index) / (len(lane.points) - 1)
    is_narrow = lane.width_m[segment.point_slice].min() < MIN_OPEN_LANE_WIDTH_M
    return length_m + NARROW_LANE_COST_M if is_narrow else length_m


def _find_selectable_successors(road_map: RoadMap, lane_id: LaneId) -> list[LaneId]:
    """Return the successors that the autopilot can take. Of those that lead to one road, it always takes the first."""
    successor_by_road: dict[int, LaneId] = {}
    for successor_id in road_map.driving_graph[lane_id]:
        successor_by_road.setdefault(_find_exit_road(road_map, successor_id), successor_id)
    return list(successor_by_road.values())


def _find_exit_road(road_map: RoadMap, lane_id: LaneId) -> int:
    """Return the first road outside a junction from `lane_id` on, or the road of `lane_id` if there is none."""
    for reached_id in nx.dfs_preorder_nodes(road_map.driving_graph, lane_id):
        if not road_map.lanes[reached_id].is_in_junction:
            return reached_id.road
    return lane_id.road


def _can_change_lane(source: Lane, target: Lane, point_index: int) -> bool:
    window = slice(max(point_index - WIDTH_CHECK_POINT_COUNT, 0), point_index + WIDTH_CHECK_POINT_COUNT + 1)
    min_width_m = float(min(source.width_m[window].min(), target.width_m[window].min()))
    offset_m = float(np.linalg.norm(source.points[point_index] - target.points[point_index]))
    is_adjacent = abs(source.id.lane - target.id.lane) == 1
    return is_adjacent and min_width_m >= MIN_OPEN_LANE_WIDTH_M and offset_m <= MAX_LANE_OFFSET_M
