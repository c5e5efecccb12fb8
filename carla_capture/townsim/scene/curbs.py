"""The edges of the roadway, along which sidewalks, parking bays, street furniture and lots are placed."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.road_surface import SHOULDER_WIDTH_RANGE_M, RoadSurface, get_margin_widths_m
from town_graphs.lanes import Lane, RoadMap
from town_graphs.opendrive.lane_types import LaneType
from town_graphs.polylines import compute_arc_lengths_m

RIGHT = 1
LEFT = -1
SIDEWALK_PROBE_FRACTIONS = np.array([0.1, 0.4, 0.7, 1.0])  # The candidate widths, as fractions of the full width.
MIN_HIGHWAY_LANE_COUNT = 4  # In one direction. A highway has no parking.

PARKING_BAY_WIDTH_M = 2.1
PARKING_CLEARANCE_M = 0.1
MIN_PARKING_MARGIN_M = 4  # The shoulder and the sidewalk together must be wider.
MAX_PARKING_CURVATURE_RAD = 0.01  # From one lane point to the next.
FIRST_BAY_START_RANGE_M = (7, 12)
BAY_LENGTH_RANGE_M = (12, 40)
BAY_SPACING_RANGE_M = (6, 28)
BAY_START_MARGIN_M = 15  # From the end of the lane.
BAY_END_MARGIN_M = 8


@dataclass(frozen=True)
class Curb:
    """A continuous edge of the roadway, directed so that the sidewalk is on its right."""

    points: np.ndarray  # [n, 3], at the level of the road
    outward_vectors: np.ndarray  # [n, 3], unit vectors toward the sidewalk
    sidewalk_width_m: np.ndarray  # [n]
    has_parking: np.ndarray  # [n], bool: there is a parking bay in front of the point
    is_in_junction: bool

    @property
    def sidewalk_back_points(self) -> np.ndarray:
        """The far edge of the sidewalk [n, 3], at the level of the road."""
        return self.points + self.outward_vectors * self.sidewalk_width_m[:, None]


def find_curbs(road_map: RoadMap, road_surface: RoadSurface, rng: Generator) -> list[Curb]:
    """Return the edges of the driving lanes of `road_map` that border no other lane of `road_surface`.

    `rng` places the parking bays.
    """
    lanes = road_map.get_lanes(LaneType.DRIVING)
    street_margins_m = {lane.id: get_margin_widths_m(road_map, lane) for lane in lanes if not lane.is_in_junction}
    mean_margins_m = [(shoulder_m.mean(), sidewalk_m.mean()) for shoulder_m, sidewalk_m in street_margins_m.values()]
    typical_shoulder_m, typical_sidewalk_m = np.median(mean_margins_m, axis=0)
    min_shoulder_m, _ = SHOULDER_WIDTH_RANGE_M
    parallel_lane_counts = Counter(lane.id.group_id for lane in lanes)

    curbs = []
    for lane in lanes:
        point_count = len(lane.points)
        is_highway = parallel_lane_counts[lane.id.group_id] >= MIN_HIGHWAY_LANE_COUNT
        for side in (RIGHT, LEFT):
            if side == RIGHT and not lane.is_in_junction:
                shoulder_width_m, sidewalk_width_m = street_margins_m[lane.id]
            else:
                shoulder_width_m = np.full(point_count, typical_shoulder_m if side == RIGHT else min_shoulder_m)
                sidewalk_width_m = np.full(point_count, typical_sidewalk_m)
            has_bay = _sample_parking_bays(lane, rng)  # Also where it is discarded: see the package's docstring.
            if side == LEFT or is_highway:
                has_bay[:] = False
            curbs += _trace_lane_edge(lane, side, shoulder_width_m, sidewalk_width_m, has_bay, road_surface)
    return curbs


def _trace_lane_edge(
    lane: Lane,
    side: int,
    shoulder_width_m: np.ndarray,
    full_sidewalk_width_m: np.ndarray,
    has_bay: np.ndarray,
    road_surface: RoadSurface,
) -> list[Curb]:
    """Return the curbs on one `side` of `lane`. All arrays have one element for each point of `lane`."""
    outward_vectors = side * lane.right_vectors  # [n, 3]
    edge_points = lane.points + outward_vectors * (lane.width_m / 2 + shoulder_width_m)[:, None]  # [n, 3]
    sidewalk_width_m = _fit_sidewalk_width_m(edge_points, outward_vectors, full_sidewalk_width_m, road_surface)
    has_curb = sidewalk_width_m > 0

    # The part of a parking bay that does not fit on the shoulder is cut out of the sidewalk.
    has_parking = has_bay & (sidewalk_width_m + shoulder_width_m > MIN_PARKING_MARGIN_M)
    missing_width_m = (PARKING_BAY_WIDTH_M + PARKING_CLEARANCE_M - shoulder_width_m).clip(0)
    inset_m = np.where(has_parking, missing_width_m, 0)
    curb_points = edge_points + outward_vectors * inset_m[:, None]
    sidewalk_width_m = sidewalk_width_m - inset_m

    curbs = []
    for is_curb_run, run in groupby(range(len(curb_points)), key=lambda index: has_curb[index]):
        indices = list(run)
        if not is_curb_run or len(indices) < 2:
            continue
        if side == LEFT:
            indices.reverse()
        curb = Curb(
            points=curb_points[indices],
            outward_vectors=outward_vectors[indices],
            sidewalk_width_m=sidewalk_width_m[indices],
            has_parking=has_parking[indices],
            is_in_junction=lane.is_in_junction,
        )
        curbs.append(curb)
    return curbs


def _fit_sidewalk_width_m(
    edge_points: np.ndarray, outward_vectors: np.ndarray, full_width_m: np.ndarray, road_surface: RoadSurface
) -> np.ndarray:
    """Return the largest candidate width [n] that covers no lane, or 0."""
    probe_distances_m = full_width_m[:, None] * SIDEWALK_PROBE_FRACTIONS  # [n, probe]
    probe_points = edge_points[:, None] + outward_vectors[:, None] * probe_distances_m[..., None]  # [n, probe, 3]
    is_on_road = road_surface.is_on_any_road(probe_points.reshape(-1, 3)).reshape(probe_distances_m.shape)
    leading_clear_counts = np.cumprod(~is_on_road, axis=1).sum(axis=1)  # [n]
    return full_width_m * np.append(0, SIDEWALK_PROBE_FRACTIONS)[leading_clear_counts]


def _sample_parking_bays(lane: Lane, rng: Generator) -> np.ndarray:
    """Return which points [n] of `lane` are beside a bay. Bends and junctions have none."""
    arc_lengths_m = compute_arc_lengths_m(lane.points)
    lane_length_m = arc_lengths_m[-1]
    has_bay = np.zeros(len(lane.points), bool)
    start_m = rng.uniform(*FIRST_BAY_START_RANGE_M)
    if lane.is_in_junction:
        return has_bay
    while start_m < lane_length_m - BAY_START_MARGIN_M:
        end_m = min(start_m + rng.uniform(*BAY_LENGTH_RANGE_M), lane_length_m - BAY_END_MARGIN_M)
        has_bay |= (arc_lengths_m > start_m) & (arc_lengths_m < end_m)
        start_m = end_m + rng.uniform(*BAY_SPACING_RANGE_M)
    curvatures_rad = np.abs(np.gradient(np.unwrap(lane.yaw_rad)))
    return has_bay & (curvatures_rad < MAX_PARKING_CURVATURE_RAD)
