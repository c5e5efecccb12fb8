"""Plans the routes of each OpenDRIVE map, and compares their length with two lower bounds.

It needs CARLA's client: .venv/capture/bin/python benchmarks/plans.py MAP.xodr ...
"""

import json
import subprocess
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import networkx as nx

from common import CAPTURE_PROGRAM, MS_PER_S, print_table_header, print_table_row, time_call
from town_graphs.lanes import LaneId, read_opendrive
from town_graphs.planning.postman import JUMP_NODE, CirculationProblem, add_jump_edges
from town_graphs.streets import StreetGraph, street_graph

JUMP_COST_FACTOR = 10  # times the length of all lanes, so that any detour is cheaper than a jump
COLUMN_TITLES = (
    "Map",
    "Routes",
    "Coverage",
    "Plan",
    "Lower bound",
    "Excess",
    "Every lane",
    "Excess",
    "Time of the command",
)


def find_parallel_lanes(town: StreetGraph) -> dict[LaneId, list[LaneId]]:
    """Return, for each lane of the streets of `town`, the lanes of its section and direction, itself included."""
    parallel_lane_ids = defaultdict(list)
    for street in town.streets:
        for lane_group in street.lane_groups:
            group_lane_ids = [lane.id for lane in lane_group]
            for lane_id in group_lane_ids:
                parallel_lane_ids[lane_id] += group_lane_ids
    return dict(parallel_lane_ids)


def compute_every_lane_bound_m(town: StreetGraph) -> float:
    """Return a lower bound on a drive over every lane of the streets of `town`, with as few jumps as the map allows.

    It is a minimum-cost flow, which may fall into separate loops, and changes lanes at no cost between lane sections.
    """
    road_map = town.road_map
    parallel_lane_ids = find_parallel_lanes(town)
    graph = nx.DiGraph()
    for lane_id, successor_id in road_map.driving_graph.edges:
        source_ids = parallel_lane_ids.get(lane_id, [lane_id])
        target_ids = parallel_lane_ids.get(successor_id, [successor_id])
        for source_id, target_id in product(source_ids, target_ids):
            graph.add_edge(source_id, target_id, length_m=road_map.get_successor_distance_m(source_id, target_id))

    lane_lengths_m = {lane_id: road_map.lanes[lane_id].length_m for lane_id in parallel_lane_ids}
    graph = add_jump_edges(graph, lane_lengths_m, jump_cost_m=JUMP_COST_FACTOR * sum(lane_lengths_m.values()))
    required_groups = [[lane_id] for lane_id in parallel_lane_ids]
    flow = CirculationProblem(graph, required_groups).find_cheapest_flow()
    return sum(graph.edges[source, target]["length_m"] for source, target in flow.edges if source is not JUMP_NODE)


def measure_map(map_path: Path) -> list[str]:
    """Run `carla-capture plan` on `map_path`, and return the cells of its row."""
    with TemporaryDirectory() as directory:
        report_path = Path(directory, "plan.json")
        command = [CAPTURE_PROGRAM, "plan", "--map", map_path, "--json", report_path]
        _, duration_ms = time_call(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
        report = json.loads(report_path.read_text())

    town = street_graph(read_opendrive(map_path.read_text()))
    length_m = report["length_m"]
    cells = [map_path.stem, str(len(report["routes"])), f"{report['coverage']:.0%}", f"{length_m:,.0f} m"]
    for bound_m in (report["lower_bound_m"], compute_every_lane_bound_m(town)):
        cells += [f"{bound_m:,.0f} m", f"{length_m / bound_m - 1:+.1%}"]
    return [*cells, f"{duration_ms / MS_PER_S:.1f} s"]


@click.command(help=__doc__)
@click.argument("map_paths", metavar="MAP...", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(map_paths: tuple[Path, ...]) -> None:
    """Print a Markdown table with one row for each of `map_paths`."""
    print_table_header(COLUMN_TITLES)
    for map_path in map_paths:
        print_table_row(measure_map(map_path))


if __name__ == "__main__":
    main()
