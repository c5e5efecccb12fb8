"""Spatial queries on the surface of the driving lanes."""

from itertools import count

import numpy as np
from scipy.spatial import KDTree

from town_graphs.lanes import Lane, RoadMap
from town_graphs.opendrive.lane_types import LaneType

CURB_HEIGHT_M = 0.13
SHOULDER_WIDTH_RANGE_M = (0.3, 4.0)
MIN_SIDEWALK_WIDTH_M = 1.0
DEFAULT_SIDEWALK_WIDTH_M = 3.0  # Where the map has no sidewalk.

# Height has more weight in the nearest-point search, so that a car stays on its level where two lanes overlap.
SEARCH_AXIS_WEIGHTS = np.array([1, 1, 6])
OVERLAP_CANDIDATE_COUNT = 8
LATERAL_TOLERANCE_M = 0.3
RADIAL_TOLERANCE_M = 0.5  # Half the distance between lane points.
MIN_SQUARED_STEP_M2 = 0.01  # Bounds the gradient where lane points nearly coincide.


def get_margin_widths_m(road_map: RoadMap, lane: Lane) -> tuple[np.ndarray, np.ndarray]:
    """Return the widths [n] of the paved shoulder and of the sidewalk on the outer side of `lane` in `road_map`."""
    shoulder_width_m = np.zeros_like(lane.width_m)
    sidewalk_width_m = np.full_like(lane.width_m, DEFAULT_SIDEWALK_WIDTH_M)
    outward_step = int(np.sign(lane.id.lane))
    for lane_number in count(lane.id.lane + outward_step, outward_step):
        outer_lane = road_map.lanes.get(lane.id._replace(lane=lane_number))
        if outer_lane is None or outer_lane.lane_type == LaneType.DRIVING:
            break
        if outer_lane.lane_type == LaneType.SIDEWALK:
            sidewalk_width_m = outer_lane.width_m
            break
        shoulder_width_m = shoulder_width_m + outer_lane.width_m
    return shoulder_width_m.clip(*SHOULDER_WIDTH_RANGE_M), sidewalk_width_m.clip(MIN_SIDEWALK_WIDTH_M)


class RoadSurface:
    """A spatial index over the center points of all driving lanes of `road_map`."""

    def __init__(self, road_map: RoadMap) -> None:
        lanes = road_map.get_lanes(LaneType.DRIVING)
        end_indices = np.cumsum([len(lane.points) for lane in lanes])
        self.points = np.concatenate([lane.points for lane in lanes])  # [point, 3]
        self.lane_slices = {lane.id: slice(end - len(lane.points), end) for lane, end in zip(lanes, end_indices)}
        self._right_vectors = np.concatenate([lane.right_vectors for lane in lanes])  # [point, 3]
        self._half_widths_m = np.concatenate([lane.width_m for lane in lanes]) / 2  # [point]

        tangents = np.concatenate([np.gradient(lane.points, axis=0) for lane in lanes])  # [point, 3]
        squared_steps_m2 = (tangents[:, :2] ** 2).sum(axis=1, keepdims=True).clip(MIN_SQUARED_STEP_M2)
        self.height_gradients = tangents[:, :2] * tangents[:, 2:] / squared_steps_m2  # [point, 2]: dz/dx and dz/dy

        self._weighted_tree = KDTree(self.points * SEARCH_AXIS_WEIGHTS)
        self._euclidean_tree = KDTree(self.points)

    def find_nearest_indices(self, points: np.ndarray) -> np.ndarray:
        """Return the indices [n] of the lane points nearest to `points` [n, 3], preferring those on the same level."""
        _, nearest_indices = self._weighted_tree.query(points * SEARCH_AXIS_WEIGHTS)
        return nearest_indices

    def get_heights_m(self, points: np.ndarray, nearest_indices: np.ndarray) -> np.ndarray:
        """Return the road's z [n] at `points` [n, 3], extrapolated from the lane points `nearest_indices` [n]."""
        lane_points = self.points[nearest_indices]
        offsets_m = (points - lane_points)[:, :2]
        return lane_points[:, 2] + (offsets_m * self.height_gradients[nearest_indices]).sum(axis=1)

    def is_on_road(self, points: np.ndarray, nearest_indices: np.ndarray) -> np.ndarray:
        """Return whether `points` [..., 3] lie on the lanes at the lane points `nearest_indices` [...]."""
        offsets_m = points - self.points[nearest_indices]
        lateral_distances_m = np.abs((offsets_m * self._right_vectors[nearest_indices]).sum(axis=-1))
        distances_m = np.linalg.norm(offsets_m, axis=-1)
        max_lateral_m = self._half_widths_m[nearest_indices] + LATERAL_TOLERANCE_M
        return (lateral_distances_m < max_lateral_m) & (distances_m < max_lateral_m + RADIAL_TOLERANCE_M)

    def is_on_any_road(self, points: np.ndarray) -> np.ndarray:
        """Return whether `points` [n, 3] lie on any lane.

        This is slower than `is_on_road` and tests several lane points: where lanes overlap, the nearest lane may be too
        narrow or on another level.
        """
        candidate_count = min(OVERLAP_CANDIDATE_COUNT, len(self.points))
        _, candidate_indices = self._euclidean_tree.query(points, k=candidate_count)  # [n, candidate]
        return self.is_on_road(points[:, None], candidate_indices).any(axis=1)
