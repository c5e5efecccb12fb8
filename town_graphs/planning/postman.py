"""The directed postman problem: visit one node of each group, in a graph whose edges have a `length_m`.

A minimum-cost flow through every group gives the shortest set of loops. Joining them optimally is NP-hard, so the
heuristic repeatedly requires a cheap edge out of the smallest loop, and solves the flow again.
"""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

JUMP_NODE = "jump"  # linked with every other node, for maps that no single drive covers
JUMP_COST_FACTOR = 10  # a jump costs this many times the length of all nodes, so fewer walks are always cheaper
LOOP_PENALTY_M = 10.0  # the approximate cost of joining one more loop
INTEGRALITY_TOLERANCE = 1e-6

# The number of flows that are tried for each loop. In a large graph, it is limited by their total number of edges.
MIN_TRIAL_COUNT = 2
MAX_TRIAL_COUNT = 16
TRIAL_EDGE_BUDGET = 4000

type NodeGroups = Collection[Collection[Hashable]]


class Circulation(NamedTuple):
    """An integer flow in which every node is entered as often as it is left."""

    cost_m: float
    components: list[set]  # the nodes of each connected loop, smallest first
    edges: list[tuple]  # each edge, as many times as it is traversed
    required_edge_indices: frozenset[int]  # the constraint under which the flow was solved


class CirculationProblem:
    """The linear program for flows in `graph` that enter each of `groups`, with at most `max_jump_count` jumps."""

    def __init__(self, graph: nx.DiGraph, groups: NodeGroups, max_jump_count: int | None = None) -> None:
        self.edges = list(graph.edges)
        self.costs_m = [graph.edges[edge]["length_m"] for edge in self.edges]
        incidence = nx.incidence_matrix(graph, edgelist=self.edges, oriented=True)  # [nodes, edges]
        enters_group = [[target in group for _, target in self.edges] for group in map(set, groups)]  # [groups, edges]
        self._constraints = [
            LinearConstraint(incidence, lb=0, ub=0),
            LinearConstraint(csr_array(enters_group, dtype=float), lb=1),
        ]
        if max_jump_count is not None:
            is_jump = [source is JUMP_NODE for source, _ in self.edges]
            self._constraints.append(LinearConstraint([is_jump], ub=max_jump_count))

    def find_cheapest_flow(self, required_edge_indices: frozenset[int] = frozenset()) -> Circulation:
        """Return the cheapest flow that traverses the `edges` at `required_edge_indices` at least once."""
        edge_indices = np.arange(len(self.edges))
        bounds = Bounds(lb=np.isin(edge_indices, list(required_edge_indices)))
        solution = milp(self.costs_m, constraints=self._constraints, bounds=bounds)
        # The relaxation can be fractional only if a group has several nodes.
        if not np.allclose(solution.x, solution.x.round(), atol=INTEGRALITY_TOLERANCE):
            solution = milp(self.costs_m, constraints=self._constraints, bounds=bounds, integrality=1)
        traversal_counts = solution.x.round().astype(int)
        edges = [self.edges[index] for index in edge_indices.repeat(traversal_counts)]
        components: list[set] = list(nx.connected_components(nx.Graph(edges)))
        components.sort(key=len)
        return Circulation(solution.fun, components, edges, required_edge_indices)


def add_jump_edges(graph: nx.DiGraph, node_lengths_m: Mapping, jump_cost_m: float) -> nx.DiGraph:
    """Return a copy of `graph` in which a walk can start and stop at any node, by way of JUMP_NODE.

    Starting costs `jump_cost_m`, and stopping costs the last node's length in `node_lengths_m`.
    """
    graph = graph.copy()
    for node, length_m in node_lengths_m.items():
        graph.add_edge(node, JUMP_NODE, length_m=length_m)
        graph.add_edge(JUMP_NODE, node, length_m=jump_cost_m)
    return graph


def find_closed_component(graph: nx.DiGraph, groups: NodeGroups) -> nx.DiGraph | None:
    """Return the part of `graph` within which a closed tour visits all `groups`, or None if there is none."""
    for nodes in nx.strongly_connected_components(graph):
        if all(nodes.intersection(group) for group in groups):
            component = graph.copy()  # unlike a subgraph, a copy keeps the order of the nodes
            component.remove_nodes_from(set(graph) - nodes)
            if component.number_of_edges():
                return component
    return None


def find_covering_walks(graph: nx.DiGraph, groups: NodeGroups, node_lengths_m: Mapping) -> list[list]:
    """Return the fewest walks in `graph` that visit all `groups`, and keep them short.

    A closed tour ends with its first node again. An open walk also costs the `node_lengths_m` of its last node.
    """
    component = find_closed_component(graph, groups)
    if component is not None:
        tour = _find_short_tour(component, groups)
        start_node = next(node for node in component if node in tour)
        circuit = [node for node, _ in nx.eulerian_circuit(tour, start_node)]
        return [[*circuit, start_node]]

    jump_cost_m = JUMP_COST_FACTOR * sum(node_lengths_m.values())
    tour = _find_short_tour(add_jump_edges(graph, node_lengths_m, jump_cost_m), [*groups, [JUMP_NODE]])
    walks: list[list] = []
    for node, _ in nx.eulerian_circuit(tour, JUMP_NODE):
        if node is JUMP_NODE:
            walks.append([])
        else:
            walks[-1].append(node)
    return walks


def _find_short_tour(graph: nx.DiGraph, groups: NodeGroups) -> nx.MultiDiGraph:
    """Return the edges of one closed tour through all `groups`."""
    problem = CirculationProblem(graph, groups)
    trial_count = np.clip(TRIAL_EDGE_BUDGET // len(problem.edges), MIN_TRIAL_COUNT, MAX_TRIAL_COUNT)
    min_exit_costs_m = {node: min(edge["length_m"] for edge in graph[node].values()) for node in graph}
    excess_costs_m = [cost_m - min_exit_costs_m[source] for (source, _), cost_m in zip(problem.edges, problem.costs_m)]

    flow = problem.find_cheapest_flow()
    while len(flow.components) > 1:
        smallest_loop = flow.components[0]
        exit_indices = [
            index
            for index, (source, target) in enumerate(problem.edges)
            if source in smallest_loop and target not in smallest_loop
        ]
        exit_indices.sort(key=lambda index: excess_costs_m[index])
        required_indices = flow.required_edge_indices
        trials = [problem.find_cheapest_flow(required_indices | {index}) for index in exit_indices[:trial_count]]
        flow = min(trials, key=lambda trial: trial.cost_m + LOOP_PENALTY_M * len(trial.components))
    return nx.MultiDiGraph(flow.edges)
