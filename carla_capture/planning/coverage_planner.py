"""Tracks which streets a capture has covered, and decides where the ego vehicle drives next and in which weather."""

import math

import numpy as np

from carla_capture.config import CaptureConfig
from carla_capture.errors import CaptureError
from dynafill.recording.poses import POSITION, YAW
from town_graphs.coverage import NO_CELL, CoverageGrid
from town_graphs.routes import Route, plan_routes
from town_graphs.streets import StreetGraph

MAX_ATTEMPTS = 3  # drives that pass a cell, or start before it, without covering it; then the cell is skipped
CELLS_PER_WEATHER = 45  # about one sequence
MIN_CELLS_PER_SHARD = 5

# Distances along a route, in points, which are about 1 m apart.
MAX_DETOUR_POINT_COUNT = 400  # over covered cells; beyond it, starting a new drive is faster
ATTEMPT_POINT_COUNT = 30  # a failure at a drive's start counts for these too, since its cause would affect them
RUNOUT_POINT_COUNT = 8  # beyond the first point that reaches a drive's last cell

UNVISITED = -1
NO_WEATHER = -1


class CoveragePlanner:
    """Plans the drives that cover `town` under `config`.

    Its state follows from the stored frames, so a capture resumes by passing them to `record_stored_frames` again.

    The cells of all passes form one work sequence, in the order in which the routes reach them. A shard is assigned a
    contiguous range of it. With `config.pairs`, the sequence is unbounded, so the shards start evenly spaced around the
    town, each in a different weather.
    """

    def __init__(self, town: StreetGraph, config: CaptureConfig) -> None:
        self.grid = CoverageGrid(town)
        self.routes = plan_routes(town)
        self.length_m = sum(route.length_m for route in self.routes)
        self._weathers = config.weathers
        self._is_sharded = config.shard is not None

        # The route, and the point on it, that first reaches each cell. All of these arrays are [cells].
        self._route_indices, self._point_indices = _find_first_visits(self.grid, self.routes)
        self._is_reachable = self._route_indices != UNVISITED
        self._visit_ranks = self._rank_cells()
        self._cells_per_pass = max(1, int(self._is_reachable.sum()))
        self._work_start, self._work_stop = _get_work_range(config, self._cells_per_pass)
        self._first_weather_indices = self._assign_first_weathers(config)  # into `_weathers`, for pass 0
        self._is_attempted = np.zeros(len(self.grid), bool)  # by the current drive
        self.begin_pass(self._work_start // self._cells_per_pass)

    def _rank_cells(self) -> np.ndarray:
        """Return the position of each cell in the work sequence of one pass. Unreachable cells get 0."""
        order = np.lexsort((self._point_indices, self._route_indices))
        unreachable_count = np.count_nonzero(~self._is_reachable)  # they are sorted first
        return (order.argsort() - unreachable_count).clip(0)

    def _assign_first_weathers(self, config: CaptureConfig) -> np.ndarray:
        """Fix each cell's weather in advance for a shard, which cannot ask the other shards what they recorded."""
        if config.shard is None:
            return np.full(len(self.grid), NO_WEATHER)
        weather_indices = self._visit_ranks // CELLS_PER_WEATHER
        if config.pairs:
            start_weather_index = self._work_start // CELLS_PER_WEATHER
            weather_indices += (config.shard.number_in_town - start_weather_index) % len(self._weathers)
        return weather_indices

    def begin_pass(self, pass_index: int) -> None:
        """Start the pass `pass_index`, counted from 0, with no cell covered."""
        self.pass_index = pass_index
        work_indices = pass_index * self._cells_per_pass + self._visit_ranks
        self.is_assigned = (self._work_start <= work_indices) & (work_indices < self._work_stop)  # [cells]
        self.is_covered = np.zeros(len(self.grid), bool)  # [cells]
        self._attempt_counts = np.zeros(len(self.grid), int)

    @property
    def is_pending(self) -> np.ndarray:
        """Whether each cell is still to be driven in this pass, [cells]."""
        return self.is_assigned & self._is_reachable & ~self.is_covered & (self._attempt_counts < MAX_ATTEMPTS)

    @property
    def is_retrying(self) -> bool:
        """Whether every pending cell has already failed in this pass."""
        return bool(self._attempt_counts[self.is_pending].all())

    @property
    def covered_fraction(self) -> float:
        """The fraction of the town's street length that is assigned and covered in this pass."""
        return self.grid.compute_covered_fraction(self.is_covered & self.is_assigned)

    @property
    def assigned_pass_count(self) -> float:
        """The number of passes to drive. It may be fractional for a shard, and is infinite with `pairs`."""
        return (self._work_stop - self._work_start) / self._cells_per_pass

    @property
    def completed_pass_count(self) -> float:
        """The progress so far, in the unit of `assigned_pass_count`."""
        return max(0, self.pass_index - self._work_start / self._cells_per_pass) + self.covered_fraction

    @property
    def has_next_pass(self) -> bool:
        """Whether cells of a later pass are assigned."""
        return (self.pass_index + 1) * self._cells_per_pass < self._work_stop

    @property
    def missed_street_names(self) -> list[str]:
        """The streets with an assigned cell that this pass has not covered."""
        street_indices = np.unique(self.grid.street_indices[self.is_assigned & ~self.is_covered])
        return [self.grid.streets[index].name for index in street_indices]

    @property
    def can_choose_weather(self) -> bool:
        """Whether any weather is acceptable, which holds in the first pass of a capture without shards."""
        return self.pass_index == 0 and not self._is_sharded

    def find_cell_index(self, ego_pose: np.ndarray) -> int:
        """Return the cell at `ego_pose` [6], or NO_CELL in a junction or off the road."""
        return int(self.grid.find_nearest_cells(*_split_poses(ego_pose[None]))[0])

    def get_required_weather(self, cell_index: int) -> str | None:
        """Return the weather that follows the previous pass's at `cell_index`, or None if any is acceptable."""
        if cell_index == NO_CELL or self.can_choose_weather:
            return None
        first_weather_index = self._first_weather_indices[cell_index]
        if first_weather_index == NO_WEATHER:
            return None
        return self._weathers[(first_weather_index + self.pass_index) % len(self._weathers)]

    def record_stored_frames(self, ego_poses: np.ndarray, weather: str) -> None:
        """Mark the cells at `ego_poses` [N, 6] as covered in `weather`."""
        cell_indices = self.grid.find_covered_cells(*_split_poses(ego_poses))
        self.is_covered[cell_indices] = True
        new_cell_indices = cell_indices[self._first_weather_indices[cell_indices] == NO_WEATHER]
        first_weather_index = (self._weathers.index(weather) - self.pass_index) % len(self._weathers)
        self._first_weather_indices[new_cell_indices] = first_weather_index

    def record_dropped_frame(self, ego_pose: np.ndarray) -> None:
        """Mark the cells at `ego_pose` [6] as attempted by the current drive."""
        self._is_attempted[self.grid.find_covered_cells(*_split_poses(ego_pose[None]))] = True

    def record_attempt(self, start_cell_indices: np.ndarray) -> None:
        """End a drive. Its `start_cell_indices` count as attempted unless it has covered the first of them."""
        if not self.is_covered[start_cell_indices[0]]:
            self._is_attempted[start_cell_indices] = True
        self._attempt_counts += self._is_attempted
        self._is_attempted[:] = False

    def plan_next_drive(self) -> tuple[Route, np.ndarray]:
        """Return the route from the first pending cell, and the indices of the pending cells at its start.

        Cells with more failed attempts than others wait until those are done.
        """
        is_pending = self.is_pending
        min_attempt_count = self._attempt_counts[is_pending].min()
        cell_indices = np.flatnonzero(is_pending & (self._attempt_counts == min_attempt_count))
        cell_indices = cell_indices[self._visit_ranks[cell_indices].argsort()]
        route_index = self._route_indices[cell_indices[0]]
        cell_indices = cell_indices[self._route_indices[cell_indices] == route_index]

        route = self.routes[route_index]
        point_indices = self._point_indices[cell_indices]
        precedes_detour = np.append(np.diff(point_indices) > MAX_DETOUR_POINT_COUNT, True)
        first_index = point_indices[0]
        last_index = point_indices[precedes_detour.argmax()]
        # The drive starts outside a junction, because inside one the autopilot may take any lane.
        start_index = first_index + (~route.is_in_junction[first_index:]).argmax()
        stop_index = max(start_index, last_index) + RUNOUT_POINT_COUNT
        return route[start_index:stop_index], cell_indices[point_indices < first_index + ATTEMPT_POINT_COUNT]

    def select_viewpoints(self, viewpoint_count: int) -> np.ndarray:
        """Return level poses [`viewpoint_count`, 6] outside junctions, evenly spaced along the longest route."""
        route = max(self.routes, key=lambda route: route.length_m)
        candidate_indices = np.flatnonzero(~route.is_in_junction)
        fractions = (np.arange(viewpoint_count) + 0.5) / viewpoint_count
        indices = candidate_indices[(fractions * len(candidate_indices)).astype(int)]
        roll_and_pitch_deg = np.zeros((viewpoint_count, 2))
        return np.column_stack([route.points[indices], roll_and_pitch_deg, np.degrees(route.yaw_rad[indices])])


def _find_first_visits(grid: CoverageGrid, routes: list[Route]) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first route that reaches each cell, and of its first point that does, or UNVISITED."""
    route_indices = np.full(len(grid), UNVISITED)
    point_indices = np.full(len(grid), UNVISITED)
    # In reverse order, so that earlier visits overwrite later ones.
    for route_index, route in reversed(list(enumerate(routes))):
        cells_per_point = grid.find_cells_per_pose(route.points, route.yaw_rad)
        for point_index, cell_indices in reversed(list(enumerate(cells_per_point))):
            route_indices[cell_indices] = route_index
            point_indices[cell_indices] = point_index
    return route_indices, point_indices


def _get_work_range(config: CaptureConfig, cells_per_pass: int) -> tuple[int, float]:
    """Return the start and the exclusive stop of the range of the work sequence that `config` is assigned."""
    shard_number = config.shard.number_in_town if config.shard else 1
    shard_count = config.shard.total_in_town if config.shard else 1
    if config.pairs:
        return cells_per_pass * (shard_number - 1) // shard_count, math.inf
    cell_count = cells_per_pass * config.passes
    # This tests the smallest shard rather than this one, so that all shards fail or none does.
    if shard_count > 1 and cell_count // shard_count < MIN_CELLS_PER_SHARD:
        raise CaptureError(f"{config.town} is too small for {shard_count} shards: use fewer shards, or more --passes")
    return cell_count * (shard_number - 1) // shard_count, cell_count * shard_number // shard_count


def _split_poses(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions [N, 3] and the yaws in radians [N] of `poses` [N, 6]."""
    return poses[:, POSITION], np.radians(poses[:, YAW])
