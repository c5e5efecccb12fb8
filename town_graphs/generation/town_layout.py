"""Town layouts: the few values that describe a flat town of two-way streets, and their YAML form."""

import random
from itertools import product

import msgspec
import networkx as nx
import yaml

type Point = tuple[float, float]  # x and y in meters, in CARLA's axes
type GridNode = tuple[int, int]  # column and row

# The inclusive ranges from which a random town is drawn.
COLUMN_COUNT_RANGE = (3, 5)
ROW_COUNT_RANGE = (3, 4)
BLOCK_LENGTH_RANGE_M = (65, 125)
NODE_JITTER_RANGE_M = (-6, 6)
LANE_WIDTH_RANGE_M = (3.3, 4.0)
PARKING_SHOULDER_WIDTH_M = 2.2
SHOULDER_WIDTHS_M = (0.3, 0.3, 0.6, PARKING_SHOULDER_WIDTH_M)  # 0.3 is twice as likely as the others
SIDEWALK_WIDTH_RANGE_M = (3.9, 4.6)
PARKING_SIDEWALK_WIDTH_RANGE_M = (3.0, 4.6)  # beside a shoulder that has room for parked cars
JUNCTION_MARGIN_RANGE_M = (3, 5)  # beyond the outer edge of the sidewalk

REMOVED_EDGE_FRACTION = 0.25  # of the grid's edges, at most
MIN_JUNCTION_COUNT = 4  # enough to come back along a street without a U-turn


class StreetLayout(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A two-way street between two junctions. The fields are YAML keys."""

    ends: tuple[int, int]  # junction ids
    corners: tuple[Point, ...] = ()  # where its straight parts would intersect


class TownLayout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A town whose streets all have one cross section. The fields are YAML keys."""

    lane_width_m: float
    shoulder_width_m: float
    sidewalk_width_m: float
    junction_radius_m: float  # from a junction's center to where its streets begin
    corner_radius_m: float  # of the center line
    junctions: dict[int, Point]  # centers by id
    streets: tuple[StreetLayout, ...]

    def to_yaml(self) -> str:
        """Return the layout in the form of the files in `town_graphs/towns/`."""
        document = msgspec.json.decode(msgspec.json.encode(self))
        # JSON has turned the integer keys into strings.
        document["junctions"] = {junction_id: list(center) for junction_id, center in self.junctions.items()}
        return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)


def generate_random_layout(seed: int) -> TownLayout:
    """Generate the layout of `random:SEED` for `seed`: a skewed grid of uneven blocks, with some streets left out.

    Recordings identify a map by its hash, so the order of the random draws must not change.
    """
    rng = random.Random(seed)
    column_count = rng.randint(*COLUMN_COUNT_RANGE)
    row_count = rng.randint(*ROW_COUNT_RANGE)
    positions = _sample_node_positions(rng, column_count, row_count)
    grid = nx.grid_2d_graph(column_count, row_count)
    _remove_random_edges(rng, grid)
    junction_ids = {node: index for index, node in enumerate(_find_junction_nodes(grid))}

    lane_width_m = round(rng.uniform(*LANE_WIDTH_RANGE_M), 2)
    shoulder_width_m = rng.choice(SHOULDER_WIDTHS_M)
    has_parking = shoulder_width_m == PARKING_SHOULDER_WIDTH_M
    sidewalk_width_range_m = PARKING_SIDEWALK_WIDTH_RANGE_M if has_parking else SIDEWALK_WIDTH_RANGE_M
    sidewalk_width_m = round(rng.uniform(*sidewalk_width_range_m), 2)
    radius_m = round(lane_width_m + shoulder_width_m + sidewalk_width_m + rng.uniform(*JUNCTION_MARGIN_RANGE_M), 2)
    return TownLayout(
        lane_width_m=lane_width_m,
        shoulder_width_m=shoulder_width_m,
        sidewalk_width_m=sidewalk_width_m,
        junction_radius_m=radius_m,
        corner_radius_m=radius_m,
        junctions={junction_id: positions[node] for node, junction_id in junction_ids.items()},
        streets=_trace_streets(grid, junction_ids, positions),
    )


def _sample_node_positions(rng: random.Random, column_count: int, row_count: int) -> dict[GridNode, Point]:
    column_offsets_m = _sample_grid_offsets_m(rng, column_count)
    row_offsets_m = _sample_grid_offsets_m(rng, row_count)
    positions = {}
    for column, row in product(range(column_count), range(row_count)):
        x = column_offsets_m[column] + rng.uniform(*NODE_JITTER_RANGE_M)
        y = row_offsets_m[row] + rng.uniform(*NODE_JITTER_RANGE_M)
        positions[column, row] = (round(x, 2), round(y, 2))
    return positions


def _sample_grid_offsets_m(rng: random.Random, line_count: int) -> list[float]:
    block_lengths_m = [rng.uniform(*BLOCK_LENGTH_RANGE_M) for _ in range(line_count)]
    return [sum(block_lengths_m[:index]) for index in range(line_count)]


def _remove_random_edges(rng: random.Random, grid: nx.Graph) -> None:
    """Remove edges from `grid` where that leaves no dead end, and at least MIN_JUNCTION_COUNT junctions."""
    for edge in rng.sample(sorted(grid.edges), int(len(grid.edges) * REMOVED_EDGE_FRACTION)):
        grid.remove_edge(*edge)
        if not nx.is_biconnected(grid) or len(_find_junction_nodes(grid)) < MIN_JUNCTION_COUNT:
            grid.add_edge(*edge)


def _find_junction_nodes(grid: nx.Graph) -> list[GridNode]:
    return [node for node in sorted(grid) if grid.degree[node] > 2]


def _trace_streets(
    grid: nx.Graph, junction_ids: dict[GridNode, int], positions: dict[GridNode, Point]
) -> tuple[StreetLayout, ...]:
    """Follow each edge out of each junction to the next junction. The nodes in between become corners."""
    streets = []
    for start in junction_ids:
        for neighbor in sorted(grid[start]):
            path = [start, neighbor]
            while path[-1] not in junction_ids:
                path.append(next(node for node in grid[path[-1]] if node != path[-2]))
            if path < path[::-1]:  # each street is traced from both of its ends
                ends = (junction_ids[start], junction_ids[path[-1]])
                corners = tuple(positions[node] for node in path[1:-1])
                streets.append(StreetLayout(ends, corners))
    return tuple(streets)
