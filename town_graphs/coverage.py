"""Measures which parts of which streets a series of poses has driven along."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from town_graphs.lanes import Lane
from town_graphs.streets import Street, StreetGraph

MAX_CELL_LENGTH_M = 4.0
DEAD_END_LENGTH_M = 8.0  # belongs to the cell before it, since the autopilot turns around short of a dead end
MATCH_RADIUS_M = 2.2  # a car between two lanes still matches, and a car on the opposite lane does not
HEADING_SCALE_M = 2.5  # opposite headings are twice this far apart, so an error of about 50° exceeds MATCH_RADIUS_M
MIN_SPAN_M = 1e-6  # prevents division by zero
NO_CELL = -1


class CoverageGrid:
    """Divides every street into cells of at most MAX_CELL_LENGTH_M. A cell spans all lanes of its direction."""

    def __init__(self, town: StreetGraph) -> None:
        self.streets = town.streets
        cell_counts = []
        cell_lengths_m = []
        search_keys = []
        key_cell_indices = []
        first_cell_index = 0
        for street in self.streets:
            span_m = _get_divided_span_m(town, street)
            cell_count = int(span_m / MAX_CELL_LENGTH_M) + 1
            for lane, cell_offsets in _assign_lane_points(street, span_m, cell_count):
                search_keys.append(_build_search_keys(lane.points, lane.yaw_rad))
                key_cell_indices.append(first_cell_index + cell_offsets)
            cell_counts.append(cell_count)
            cell_lengths_m.append(street.length_m / cell_count)
            first_cell_index += cell_count

        self.street_indices = np.repeat(np.arange(len(self.streets)), cell_counts)  # [cells], into `streets`
        self.cell_lengths_m = np.repeat(cell_lengths_m, cell_counts)  # [cells]
        omitted_lengths_m = [*town.road_map.omitted_lengths_m.values(), *(stub.length_m for stub in town.stubs)]
        self._total_length_m = self.cell_lengths_m.sum() + sum(omitted_lengths_m)
        self._tree = KDTree(np.concatenate(search_keys))
        # A KDTree reports a query without a match as the index after the last.
        self._key_cell_indices = np.append(np.concatenate(key_cell_indices), NO_CELL)

    def __len__(self) -> int:
        return len(self.street_indices)

    def find_nearest_cells(self, points: np.ndarray, yaw_rad: np.ndarray) -> np.ndarray:
        """Return the cell [N] at each of `points` [N, 3] and `yaw_rad` [N]: NO_CELL in a junction or off the road."""
        _, key_indices = self._tree.query(_build_search_keys(points, yaw_rad), distance_upper_bound=MATCH_RADIUS_M)
        return self._key_cell_indices[key_indices]

    def find_cells_per_pose(self, points: np.ndarray, yaw_rad: np.ndarray) -> list[np.ndarray]:
        """Return every cell within MATCH_RADIUS_M of each of `points` [N, 3] and `yaw_rad` [N].

        The nearest cells alone would miss a street that is shorter than the step between two poses.
        """
        matches = self._tree.query_ball_point(_build_search_keys(points, yaw_rad), MATCH_RADIUS_M)
        return [self._key_cell_indices[key_indices] for key_indices in matches]

    def find_covered_cells(self, points: np.ndarray, yaw_rad: np.ndarray) -> np.ndarray:
        """Return the indices, with repetitions, of all cells that `points` [N, 3] and `yaw_rad` [N] cover."""
        return np.concatenate(self.find_cells_per_pose(points, yaw_rad))

    def compute_covered_fraction(self, is_covered: np.ndarray) -> float:
        """Return the fraction of all street length in the cells where `is_covered` (bool, [cells]) is true."""
        return float(self.cell_lengths_m[is_covered].sum() / self._total_length_m)


def _get_divided_span_m(town: StreetGraph, street: Street) -> float:
    """Return the length of the part of `street` that is divided into cells. The rest belongs to the last cell."""
    is_dead_end = not town.turns[street]
    span_m = street.length_m - DEAD_END_LENGTH_M if is_dead_end else street.length_m
    return max(span_m, MIN_SPAN_M)


def _assign_lane_points(street: Street, span_m: float, cell_count: int) -> Iterator[tuple[Lane, np.ndarray]]:
    """Yield each lane of `street`, and for each of its points the index of the cell within the street."""
    boundaries_m = np.cumsum([0.0] + [lanes[0].length_m for lanes in street.lane_groups])
    # `boundaries_m` follow the first lane of each group, which can be longer than the shortest.
    first_lane_span_m = max(span_m + boundaries_m[-1] - street.length_m, MIN_SPAN_M)
    for lanes, start_m, end_m in zip(street.lane_groups, boundaries_m, boundaries_m[1:]):
        fractions = np.linspace(start_m, end_m, len(lanes[0].points)) / first_lane_span_m
        cell_offsets = np.minimum(fractions * cell_count, cell_count - 1).astype(int)
        for lane in lanes:
            yield lane, cell_offsets


def _build_search_keys(points: np.ndarray, yaw_rad: np.ndarray) -> np.ndarray:
    """Return positions extended by scaled heading vectors, [N, 5], so that one distance compares both."""
    return np.column_stack([points, HEADING_SCALE_M * np.cos(yaw_rad), HEADING_SCALE_M * np.sin(yaw_rad)])
