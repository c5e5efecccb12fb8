"""The peer of `carla-capture plan`: route inspection with networkx, on the lanes that CARLA's client lists."""

import json
from collections import defaultdict
from itertools import pairwise

from suite import files

WAYPOINT_SPACING_M = 1.0
START = "start"  # Each lane is an edge from its start node to its end node.
END = "end"

type LaneKey = tuple[int, int, int]  # road, section and lane


def plan_route() -> None:
    """Write the points of a closed route along every lane outside the junctions, with only the map's own turns.

    A minimum-cost flow gives the shortest set of loops. Each is then joined to another by shortest paths.
    """
    import carla
    import networkx as nx

    def get_lane_key(waypoint: carla.Waypoint) -> LaneKey:
        return waypoint.road_id, waypoint.section_id, waypoint.lane_id

    road_map = carla.Map("town", files.MAP_PATH.read_text())
    waypoints_by_lane = defaultdict(list)
    for waypoint in road_map.generate_waypoints(WAYPOINT_SPACING_M):
        waypoints_by_lane[get_lane_key(waypoint)].append(waypoint)

    graph = nx.DiGraph()
    tour = nx.MultiDiGraph()
    for lane, waypoints in waypoints_by_lane.items():
        graph.add_edge((lane, START), (lane, END), weight=len(waypoints))
        if not waypoints[0].is_junction:  # The lane is driven once, and the flow must balance that.
            tour.add_edge((lane, START), (lane, END))
            graph.add_nodes_from([((lane, START), {"demand": 1}), ((lane, END), {"demand": -1})])
    for waypoint, next_waypoint in road_map.get_topology():
        graph.add_edge((get_lane_key(waypoint), END), (get_lane_key(next_waypoint), START), weight=0)
    for source, flows in nx.min_cost_flow(graph).items():
        for target, count in flows.items():
            tour.add_edges_from([(source, target)] * count)

    while not nx.is_weakly_connected(tour):
        loop = min(nx.weakly_connected_components(tour), key=len)
        source, target = min(nx.edge_boundary(graph, loop))
        _, return_path = nx.bidirectional_dijkstra(graph, target, source)
        tour.add_edges_from(pairwise([source, *return_path]))

    points = []
    for (lane, side), _ in nx.eulerian_circuit(tour):
        if side == START:
            ordered_waypoints = waypoints_by_lane[lane] if lane[-1] < 0 else waypoints_by_lane[lane][::-1]
            locations = [waypoint.transform.location for waypoint in ordered_waypoints]
            points += [(location.x, location.y, location.z) for location in locations]
    (files.PEER_OUTPUT_DIRECTORY / "route.json").write_text(json.dumps(points))
