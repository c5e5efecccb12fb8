"""Extracts the layout of a simple OpenDRIVE map."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from town_graphs import TownError
from town_graphs.generation.town_layout import Point, StreetLayout, TownLayout
from town_graphs.lanes import RoadMap
from town_graphs.opendrive.lane_types import LaneType
from town_graphs.polylines import compute_arc_lengths_m, compute_headings_rad, resample_polyline
from town_graphs.streets import Street, StreetGraph

CENTER_LINE_STEP_M = 1.0
MIN_BEND_CURVATURE_RAD_PER_M = 0.02
MIN_STRAIGHT_POINT_COUNT = 5
STRAIGHT_INSET_POINT_COUNT = 2  # the heading of a straight is measured this many points away from its end
BEND_SMEAR_M = 2  # by which the finite differences lengthen a bend
MIN_CORNER_ANGLE_RAD = 0.1


class _TangentLine(NamedTuple):
    point: np.ndarray  # [2]
    heading_rad: float


class _Corner(NamedTuple):
    point: Point  # where the straights on both sides would intersect
    radius_m: float


def extract_town_layout(town: StreetGraph) -> TownLayout:
    """Measure the layout of `town`, which must consist of two-way, two-lane streets between junctions."""
    approaches_by_junction: dict[int, list[_TangentLine]] = defaultdict(list)
    street_layouts = {}
    corner_radii_m = []
    for start_junction, end_junction, street in town.graph.edges(keys=True):
        _validate_street(town, street, start_junction, end_junction)
        points = _compute_center_line(street)  # [N, 2]
        headings_rad = np.unwrap(compute_headings_rad(points))  # [N]
        approaches_by_junction[end_junction].append(_TangentLine(points[-1], headings_rad[-1]))
        if street.id not in street_layouts:  # both directions have the same id
            corners = _find_corners(points, headings_rad)
            corner_points = tuple(corner.point for corner in corners)
            street_layouts[street.id] = StreetLayout((start_junction, end_junction), corner_points)
            corner_radii_m += [corner.radius_m for corner in corners]

    centers = {junction: _intersect_lines(lines) for junction, lines in sorted(approaches_by_junction.items())}
    junction_radii_m = [
        float(np.linalg.norm(line.point - centers[junction]))
        for junction, lines in approaches_by_junction.items()
        for line in lines
    ]
    return TownLayout(
        lane_width_m=_measure_lane_width_m(town.road_map, LaneType.DRIVING),
        shoulder_width_m=_measure_lane_width_m(town.road_map, LaneType.SHOULDER),
        sidewalk_width_m=_measure_lane_width_m(town.road_map, LaneType.SIDEWALK),
        junction_radius_m=_compute_rounded_median(junction_radii_m),
        corner_radius_m=_compute_rounded_median(corner_radii_m or junction_radii_m),
        junctions=centers,
        streets=tuple(street_layouts[street_id] for street_id in sorted(street_layouts)),
    )


def _validate_street(town: StreetGraph, street: Street, start_node: int | str, end_node: int | str) -> None:
    requirement = "a layout holds only two-way, two-lane streets between junctions"
    if isinstance(start_node, str) or isinstance(end_node, str):
        raise TownError(f"{requirement}, but street {street.name} has an end without a junction")
    if not any(other.id == street.id and other is not street for other in town.streets):
        raise TownError(f"{requirement}, but street {street.name} is one-way")
    lane_count = max(len(lanes) for lanes in street.lane_groups)
    if lane_count > 1:
        raise TownError(f"{requirement}, but street {street.name} has {lane_count} lanes in one direction")


def _compute_center_line(street: Street) -> np.ndarray:
    """Return evenly spaced points [N, 2] on the left edge of the only lane of `street`."""
    left_edges = [lane.points - lane.right_vectors * lane.width_m[:, None] / 2 for (lane,) in street.lane_groups]
    return resample_polyline(np.concatenate(left_edges)[:, :2], CENTER_LINE_STEP_M)


def _find_corners(points: np.ndarray, headings_rad: np.ndarray) -> list[_Corner]:
    """Find the bends between the straights of the center line `points` [N, 2], which has `headings_rad` [N]."""
    is_bending = np.abs(np.gradient(headings_rad)) > MIN_BEND_CURVATURE_RAD_PER_M * CENTER_LINE_STEP_M
    runs = [list(run) for is_bend, run in groupby(range(len(points)), lambda index: is_bending[index]) if not is_bend]
    straights = [indices for indices in runs if len(indices) >= MIN_STRAIGHT_POINT_COUNT]
    arc_lengths_m = compute_arc_lengths_m(points)

    corners = []
    for indices_before, indices_after in pairwise(straights):
        entry_index = indices_before[-1 - STRAIGHT_INSET_POINT_COUNT]
        exit_index = indices_after[STRAIGHT_INSET_POINT_COUNT]
        angle_rad = abs(headings_rad[exit_index] - headings_rad[entry_index])
        if angle_rad > MIN_CORNER_ANGLE_RAD:
            lines = [_TangentLine(points[index], headings_rad[index]) for index in (entry_index, exit_index)]
            bend_length_m = arc_lengths_m[indices_after[0]] - arc_lengths_m[indices_before[-1]] - BEND_SMEAR_M
            corners.append(_Corner(_intersect_lines(lines), bend_length_m / angle_rad))
    return corners


def _intersect_lines(lines: list[_TangentLine]) -> Point:
    """Return the least-squares intersection of `lines`, rounded to centimeters."""
    points = np.array([line.point for line in lines])  # [N, 2]
    headings_rad = np.array([line.heading_rad for line in lines])  # [N]
    normals = np.column_stack([-np.sin(headings_rad), np.cos(headings_rad)])  # [N, 2]
    offsets_m = (normals * points).sum(axis=1)  # [N]
    x, y = np.linalg.lstsq(normals, offsets_m)[0]
    return round(float(x), 2), round(float(y), 2)


def _measure_lane_width_m(road_map: RoadMap, lane_type: LaneType) -> float:
    widths_m = [lane.width_m.mean() for lane in road_map.get_lanes(lane_type) if not lane.is_in_junction]
    return _compute_rounded_median(widths_m) if widths_m else 0.0


def _compute_rounded_median(lengths_m: Sequence[float]) -> float:
    return round(float(np.median(lengths_m)), 2)
