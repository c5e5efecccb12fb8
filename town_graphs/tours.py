"""Chooses the order of a town's streets and the lanes to take, and bounds the length of such a drive from below."""

from collections import defaultdict
from typing import NamedTuple

import networkx as nx
import numpy as np

from town_graphs import TownError
from town_graphs.lanes import LaneId
from town_graphs.planning.lane_changes import (
    LanePath,
    LaneSegment,
    StreetEntry,
    find_street_entries,
    select_cheapest_paths,
)
from town_graphs.planning.postman import CirculationProblem, add_jump_edges, find_closed_component, find_covering_walks
from town_graphs.streets import Street, StreetGraph

MIN_SMOOTHED_FRACTION = 0.999  # cutting corners and blending lane joints shortens a route by less than 0.1%


class UnreachableStreets(NamedTuple):
    """The names of the streets that one drive cannot reach. The fields are keys of the JSON file of `plan`."""

    by_jump: list[str]  # in the plan, but no drive from the main network leads there
    undrivable: list[str]  # not in the plan

    def lines(self) -> list[str]:
        """Return a line of text for each list that is not empty."""
        names_by_label = {"Reached only by a jump": self.by_jump, "Not drivable, and left out": self.undrivable}
        return [f"{label}: {', '.join(names)}" for label, names in names_by_label.items() if names]


class _EntryGraph(NamedTuple):
    """Which street entry can follow which. The entries of a street that lead to the same lanes have one node."""

    entries: dict[LaneId, StreetEntry]
    graph: nx.DiGraph  # nodes are keys of `entries`; the `length_m` of an edge is that of the street and the turn
    nodes_by_street: dict[Street, list[LaneId]]  # of the streets that can be driven

    @property
    def has_closed_tour(self) -> bool:
        return find_closed_component(self.graph, self.nodes_by_street.values()) is not None


def plan_covering_drives(town: StreetGraph) -> list[list[LaneSegment]]:
    """Return drives along every drivable street of `town`: one drive, unless the map forces a jump."""
    entry_graph = _build_entry_graph(town)
    entries = entry_graph.entries
    if not entries:
        raise TownError("the map has no street whose lanes lead from its start to its end")
    street_lengths_m = {lane_id: entries[lane_id].street.length_m for lane_id in entry_graph.graph}
    walks = find_covering_walks(entry_graph.graph, entry_graph.nodes_by_street.values(), street_lengths_m)
    is_closed = entry_graph.has_closed_tour
    return [_choose_lanes(entries, [entries[lane_id].street for lane_id in walk], is_closed) for walk in walks]


def unreachable_streets(town: StreetGraph) -> UnreachableStreets:
    """Find the streets of `town` outside its main network: the greatest street length reachable from one lane."""
    entries, graph, nodes_by_street = _build_entry_graph(town)
    networks = []
    for start_id in sorted(min(component) for component in nx.strongly_connected_components(graph)):
        reachable_ids = nx.descendants(graph, start_id) | {start_id}
        networks.append({entries[lane_id].street for lane_id in reachable_ids})
    main_network = max(networks, key=lambda streets: sum(street.length_m for street in streets), default=set())
    undrivable_names = [street.name for street in town.stubs + town.streets if street not in nodes_by_street]
    return UnreachableStreets(
        by_jump=[street.name for street in nodes_by_street if street not in main_network],
        undrivable=undrivable_names + list(town.road_map.omitted_lengths_m),
    )


def compute_lower_bound_m(town: StreetGraph, route_count: int) -> float:
    """Bound from below the length of any plan that covers `town` in `route_count` routes, closed if the map allows.

    The bound is the cost of a flow that takes each street's shortest lanes, changes lanes anywhere, and may consist
    of separate loops.
    """
    entry_graph = _build_entry_graph(town)
    graph = nx.DiGraph()
    graph.add_nodes_from(town.streets)
    for street, next_street, turn_length_m in town.turns.edges(data="length_m"):
        graph.add_edge(street, next_street, length_m=street.length_m + turn_length_m)
    graph = add_jump_edges(graph, {street: street.length_m for street in town.streets}, jump_cost_m=0.0)

    groups = [[street] for street in entry_graph.nodes_by_street]
    max_jump_count = 0 if entry_graph.has_closed_tour else route_count
    flow = CirculationProblem(graph, groups, max_jump_count).find_cheapest_flow()
    return float(np.floor(MIN_SMOOTHED_FRACTION * flow.cost_m))


def _build_entry_graph(town: StreetGraph) -> _EntryGraph:
    entries = find_street_entries(town)
    node_by_signature: dict[tuple[Street, frozenset[LaneId]], LaneId] = {}
    node_by_lane = {}
    for lane_id, entry in entries.items():
        signature = (entry.street, frozenset(entry.paths_to_next_lanes))
        node_by_lane[lane_id] = node_by_signature.setdefault(signature, lane_id)

    graph = nx.DiGraph()
    graph.add_nodes_from(node_by_signature.values())
    nodes_by_street = defaultdict(list)
    for lane_id in node_by_signature.values():
        street = entries[lane_id].street
        nodes_by_street[street].append(lane_id)
        for next_id in sorted(entries[lane_id].paths_to_next_lanes.keys() & entries.keys()):
            turn_length_m = town.turns[street][entries[next_id].street]["length_m"]
            graph.add_edge(lane_id, node_by_lane[next_id], length_m=street.length_m + turn_length_m)
    return _EntryGraph(entries, graph, dict(nodes_by_street))


def _choose_lanes(entries: dict[LaneId, StreetEntry], streets: list[Street], is_closed: bool) -> list[LaneSegment]:
    """Find the cheapest lanes along `streets` by dynamic programming. A closed walk ends at its last street's start."""
    # The cheapest path to each lane on which the current street begins.
    best_paths = {lane.id: LanePath(0.0, []) for lane in streets[0].lane_groups[0] if lane.id in entries}
    for street in streets[1:]:
        candidates = []
        for lane_id, path in best_paths.items():
            continuations = entries[lane_id].paths_to_next_lanes
            for lane in street.lane_groups[0]:
                if lane.id in entries and lane.id in continuations:
                    candidates.append((path.concatenate_path(continuations[lane.id]), lane.id))
        best_paths = select_cheapest_paths(candidates)

    if is_closed:
        return min(best_paths.values()).segments
    return min(path.concatenate_path(entries[lane_id].path_to_end) for lane_id, path in best_paths.items()).segments
