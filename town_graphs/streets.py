"""The street graph: junctions as nodes, streets as directed edges, and the legal turns between streets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import networkx as nx

from town_graphs import TownError
from town_graphs.lanes import Lane, LaneGroupId, LaneId, RoadMap, format_street_name

MIN_ISOLATED_LENGTH_M = 15.0  # the autopilot looks this far ahead, so it cannot drive a shorter road without links


@dataclass(frozen=True, eq=False)
class Street:
    """One direction of travel from a junction to the next. It may consist of several roads and parallel lanes."""

    lane_groups: tuple[tuple[Lane, ...], ...]  # in driving order; each group holds parallel lanes

    @property
    def id(self) -> int:
        """The lowest road id in the normalized map, which is the same for both directions."""
        return min(lanes[0].id.road for lanes in self.lane_groups)

    @property
    def name(self) -> str:
        """The name of the first lane group, with the road id of the user's file."""
        first_lane = self.lane_groups[0][0]
        return format_street_name(first_lane.source_road_id, first_lane.id.group_id)

    @property
    def length_m(self) -> float:
        """The length along the shortest lane of each group."""
        return sum(min(lane.length_m for lane in lanes) for lanes in self.lane_groups)


@dataclass(frozen=True, eq=False)
class StreetGraph:
    """The streets of a map, and how they connect."""

    streets: list[Street]
    graph: nx.MultiDiGraph  # nodes are junction ids, or strings at dead ends; the key of an edge is its Street
    turns: nx.DiGraph  # nodes are Streets; an edge is a legal turn, with its `length_m`
    road_map: RoadMap
    stubs: list[Street]  # short roads without links, which are not among `streets`


def street_graph(road_map: RoadMap) -> StreetGraph:
    """Group the driving lanes of `road_map` into streets, and connect the streets."""
    streets = []
    stubs = []
    for street in _find_streets(road_map):
        if _is_stub(road_map.driving_graph, street):
            stubs.append(street)
        else:
            streets.append(street)
    if not streets:
        raise TownError(
            f"the map has no street to drive: each is under {MIN_ISOLATED_LENGTH_M:.0f} m long and linked to no other"
        )
    junction_graph = _build_junction_graph(road_map, streets)
    turn_graph = _build_turn_graph(road_map, streets)
    return StreetGraph(streets, junction_graph, turn_graph, road_map, stubs)


def _find_streets(road_map: RoadMap) -> list[Street]:
    lanes_by_group: dict[LaneGroupId, list[Lane]] = defaultdict(list)
    for lane_id in road_map.driving_graph:
        lane = road_map.lanes[lane_id]
        if not lane.is_in_junction:
            lanes_by_group[lane_id.group_id].append(lane)
    chains = _chain_lane_groups(road_map.driving_graph, set(lanes_by_group))
    return [Street(tuple(tuple(lanes_by_group[group_id]) for group_id in chain)) for chain in chains]


def _chain_lane_groups(driving_graph: nx.DiGraph, group_ids: set[LaneGroupId]) -> list[list[LaneGroupId]]:
    """Partition `group_ids` into chains of groups that follow one another without a fork or a merge."""
    group_graph = nx.DiGraph((source.group_id, target.group_id) for source, target in driving_graph.edges)
    chain_graph = nx.DiGraph()
    chain_graph.add_nodes_from(sorted(group_ids))
    for source, target in group_graph.edges:
        is_only_link = group_graph.out_degree(source) == 1 and group_graph.in_degree(target) == 1
        if is_only_link and source in group_ids and target in group_ids:
            chain_graph.add_edge(source, target)

    chains = []
    for component in nx.weakly_connected_components(chain_graph):
        # Every group of a ring has a predecessor, so a ring starts at its lowest id.
        first_id = min(component, key=lambda group_id: (chain_graph.in_degree(group_id), group_id))
        chains.append(list(nx.dfs_preorder_nodes(chain_graph, first_id)))
    return chains


def _is_stub(driving_graph: nx.DiGraph, street: Street) -> bool:
    has_predecessor = any(driving_graph.in_degree(lane.id) for lane in street.lane_groups[0])
    has_successor = any(driving_graph.out_degree(lane.id) for lane in street.lane_groups[-1])
    return street.length_m < MIN_ISOLATED_LENGTH_M and not has_predecessor and not has_successor


def _build_junction_graph(road_map: RoadMap, streets: list[Street]) -> nx.MultiDiGraph:
    driving_graph = road_map.driving_graph
    graph = nx.MultiDiGraph()
    for street in streets:
        first_lanes = street.lane_groups[0]
        last_lanes = street.lane_groups[-1]
        predecessor_ids = {lane_id for lane in first_lanes for lane_id in driving_graph.predecessors(lane.id)}
        successor_ids = {lane_id for lane in last_lanes for lane_id in driving_graph.successors(lane.id)}
        start_node = _get_junction_node(road_map, predecessor_ids, first_lanes[0].source_road_id)
        end_node = _get_junction_node(road_map, successor_ids, last_lanes[0].source_road_id)
        graph.add_edge(start_node, end_node, key=street, length_m=street.length_m)
    return graph


def _get_junction_node(road_map: RoadMap, linked_lane_ids: set[LaneId], road_id: str) -> int | str:
    """Return the id of the junction of `linked_lane_ids`, or a label for the end of `road_id` if they are in none."""
    for lane_id in sorted(linked_lane_ids):
        junction_id = road_map.lanes[lane_id].junction_id
        if junction_id is not None:
            return junction_id
    return f"end of road {road_id}"


def _build_turn_graph(road_map: RoadMap, streets: list[Street]) -> nx.DiGraph:
    street_by_first_lane = {lane.id: street for street in streets for lane in street.lane_groups[0]}
    turns = nx.DiGraph()
    turns.add_nodes_from(streets)
    for street in streets:
        crossings = [crossing for lane in street.lane_groups[-1] for crossing in _cross_junction(road_map, lane.id)]
        for length_m, lane_id in sorted(crossings):  # so a turn gets the length of its shortest crossing
            next_street = street_by_first_lane.get(lane_id)
            if next_street is not None and not turns.has_edge(street, next_street):
                turns.add_edge(street, next_street, length_m=length_m)
    return turns


def _cross_junction(road_map: RoadMap, lane_id: LaneId) -> Iterator[tuple[float, LaneId]]:
    """Yield the distance to, and the id of, each lane that the end of `lane_id` reaches through junction lanes only."""

    def get_edge_length_m(source: LaneId, target: LaneId, _attributes: dict) -> float | None:
        if not road_map.lanes[source].is_in_junction:
            return None  # networkx ignores the edge
        return road_map.get_successor_distance_m(source, target)

    graph = road_map.driving_graph
    for successor_id in graph[lane_id]:
        link_length_m = road_map.get_successor_distance_m(lane_id, successor_id) - road_map.lanes[lane_id].length_m
        distances_m = nx.single_source_dijkstra_path_length(graph, successor_id, weight=get_edge_length_m)
        for reached_id, distance_m in distances_m.items():
            yield link_length_m + distance_m, reached_id
