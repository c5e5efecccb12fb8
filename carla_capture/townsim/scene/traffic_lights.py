"""Placement and control of traffic lights: one for each street into an intersection. Map signals are not used."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from carla_capture.townsim.scene.road_surface import CURB_HEIGHT_M, RoadSurface, get_margin_widths_m
from town_graphs.lanes import Lane, RoadMap
from town_graphs.polylines import compute_arc_lengths_m
from town_graphs.signal_control import SignalController, SignalTiming
from town_graphs.streets import Street, StreetGraph

ACTUATED_TIMING = SignalTiming(green_s=6.0, yellow_s=1.0, clearance_s=1.5)
NO_LIGHT = -1
MIN_APPROACH_COUNT = 3
MAX_MERGE_ANGLE_DEG = 40.0

# Distances from the center of a car to the junction.
STOP_ZONE_NEAR_M = 5.5
STOP_ZONE_FAR_M = 12.5
DETECTION_ZONE_FAR_M = 30.0

POLE_SETBACK_M = 0.9
LANE_LIKE_SHOULDER_WIDTH_M = 2.3  # A wider shoulder looks like a lane, so the pole stands beyond it.


@dataclass(frozen=True)
class TrafficLightLayout:
    """The lights of a town. Lane points are those of its `RoadSurface`."""

    poses: np.ndarray  # [light, 6]
    stop_positions: np.ndarray  # [light, 3]: the center of its stop zone, which is CARLA's trigger volume
    groups: list[list[int]]  # The light indices of each intersection.
    controlling_light_indices: np.ndarray  # [lane point]: the light that a car there obeys, or `NO_LIGHT`
    detecting_light_indices: np.ndarray  # [lane point]: the light from which a car there requests green, or `NO_LIGHT`


def find_intersections(road_map: RoadMap) -> set[int]:
    """Return the ids of the junctions of `road_map` whose streets meet at an angle, which excludes highway ramps."""
    approach_yaws_rad = defaultdict(list)
    for lane_id, successor_id in road_map.driving_graph.edges:
        lane = road_map.lanes[lane_id]
        junction_id = road_map.lanes[successor_id].junction_id
        if not lane.is_in_junction and junction_id is not None:
            approach_yaws_rad[junction_id].append(lane.yaw_rad[-1])
    max_merge_sine = np.sin(np.radians(MAX_MERGE_ANGLE_DEG))
    return {
        junction_id
        for junction_id, yaws_rad in approach_yaws_rad.items()
        if np.sin(np.subtract.outer(yaws_rad, yaws_rad)).max() > max_merge_sine
    }


def plan_traffic_lights(street_graph: StreetGraph, road_surface: RoadSurface) -> TrafficLightLayout:
    """Place lights at the intersections of `street_graph`, and assign the lane points of `road_surface` to them."""
    intersection_ids = find_intersections(street_graph.road_map)
    poses: list[list[float]] = []
    stop_positions = []
    groups = []
    controlling_light_indices = np.full(len(road_surface.points), NO_LIGHT)
    detecting_light_indices = np.full(len(road_surface.points), NO_LIGHT)
    for junction_id in street_graph.graph:
        approaches = [street for _, _, street in street_graph.graph.in_edges(junction_id, keys=True)]
        if junction_id not in intersection_ids or len(approaches) < MIN_APPROACH_COUNT:
            continue
        light_indices = list(range(len(poses), len(poses) + len(approaches)))
        groups.append(light_indices)
        for light_index, street in zip(light_indices, approaches):
            poses.append(_compute_light_pose(street_graph.road_map, street))
            stop_positions.append(_find_stop_position(street))
            for lane, distances_m in _iterate_distances_to_junction(street):
                lane_slice = road_surface.lane_slices[lane.id]
                can_stop = distances_m > STOP_ZONE_NEAR_M
                controlling_light_indices[lane_slice][can_stop & (distances_m < STOP_ZONE_FAR_M)] = light_index
                detecting_light_indices[lane_slice][can_stop & (distances_m < DETECTION_ZONE_FAR_M)] = light_index
    return TrafficLightLayout(
        poses=np.reshape(poses, (-1, 6)),
        stop_positions=np.reshape(stop_positions, (-1, 3)),
        groups=groups,
        controlling_light_indices=controlling_light_indices,
        detecting_light_indices=detecting_light_indices,
    )


def _find_stop_position(street: Street) -> np.ndarray:
    """Return the lane point [3] of `street` that is nearest to the center of its stop zone."""
    lanes, distances_m = zip(*_iterate_distances_to_junction(street))
    points = np.concatenate([lane.points for lane in lanes])
    center_distance_m = (STOP_ZONE_NEAR_M + STOP_ZONE_FAR_M) / 2
    return points[np.abs(np.concatenate(distances_m) - center_distance_m).argmin()]


def _iterate_distances_to_junction(street: Street) -> Iterator[tuple[Lane, np.ndarray]]:
    """Yield each lane of `street` with the distances [n] in meters from its points to the end of the street."""
    downstream_length_m = 0.0
    for lanes in reversed(street.lane_groups):
        for lane in lanes:
            yield lane, downstream_length_m + lane.length_m - compute_arc_lengths_m(lane.points)
        downstream_length_m += lanes[0].length_m


def _compute_light_pose(road_map: RoadMap, street: Street) -> list[float]:
    """Return the pose beside the end of `street` that faces its traffic."""
    outer_lane = max(street.lane_groups[-1], key=lambda lane: abs(lane.id.lane))
    shoulder_widths_m, _ = get_margin_widths_m(road_map, outer_lane)
    setback_m = POLE_SETBACK_M
    if shoulder_widths_m[-1] > LANE_LIKE_SHOULDER_WIDTH_M:
        setback_m += shoulder_widths_m[-1]
    lateral_offset_m = outer_lane.width_m[-1] / 2 + setback_m
    position = outer_lane.points[-1] + outer_lane.right_vectors[-1] * lateral_offset_m + (0, 0, CURB_HEIGHT_M)
    yaw_deg = np.degrees(outer_lane.yaw_rad[-1]) + 180
    return [*position, 0, 0, yaw_deg]


class TrafficLightController(SignalController):
    """Controls the lights in `layout`. Unless `use_fixed_timing` is called, vehicles request green as they approach."""

    def __init__(self, layout: TrafficLightLayout) -> None:
        super().__init__(layout.groups, ACTUATED_TIMING)
        self.layout = layout
        self.is_frozen = False
        self._is_fixed_time = False

    def use_fixed_timing(self, timing: SignalTiming) -> None:
        """Give green to every light in rotation with `timing`, whatever the traffic."""
        self.timing = timing
        self._is_fixed_time = True

    def advance_time(self, occupied_point_indices: np.ndarray, time_step_s: float) -> None:
        """Advance by `time_step_s`, given the lane points `occupied_point_indices` [vehicle] that have a vehicle."""
        if self.is_frozen:
            return
        if self._is_fixed_time:
            self.update_states(range(len(self.states)), time_step_s)
        else:
            self.update_states(set(self.layout.detecting_light_indices[occupied_point_indices].tolist()), time_step_s)
