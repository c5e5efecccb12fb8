"""Lane lines, stop lines and crosswalks."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.mesh import UP, Material
from carla_capture.townsim.scene.primitives import create_ribbon
from carla_capture.townsim.scene.sampling import sample_item
from carla_capture.townsim.scene.textures import Texture
from carla_capture.townsim.scene.traffic_lights import find_intersections
from dynafill.recording.labels import Tag
from town_graphs.lanes import Lane, RoadMap
from town_graphs.opendrive.lane_types import LaneType
from town_graphs.polylines import compute_arc_lengths_m, interpolate_points

type Span = tuple[float, float]  # Two distances in meters along a lane.

WHITE_PAINT = Material(Tag.ROAD_LINE, 0xDCDCD6, Texture.WORN)
YELLOW_PAINT = Material(Tag.ROAD_LINE, 0xD8B23A, Texture.WORN)
PAINT_ELEVATION_M = 0.01
POINTS_PER_STRIPE = 3

DASH_LENGTH_M = 3.0  # A solid line consists of adjacent dashes, so that it follows bends.
DASH_PERIOD_M = 7.0
MIN_MARKED_LENGTH_M = 1.0
LANE_DIVIDER_WIDTH_M = 0.14
SOLID_LINE_WIDTH_M = 0.12
DASHED_CENTER_LINE_WIDTH_M = 0.15
DOUBLE_LINE_INSET_M = 0.13
EDGE_LINE_INSET_M = 0.1

CROSSWALK_SPAN_M = (0.6, 3.6)  # From the junction.
CROSSWALK_STRIPES_PER_LANE = 4
STOP_LINE_SETBACK_M = 4.6  # From the junction.
STOP_LINE_THICKNESS_M = 0.4
STOP_LINE_MARGIN_M = 0.3  # Both sides together.


def create_road_markings(road_map: RoadMap, rng: Generator) -> list[np.ndarray]:
    """Return the markings on the streets of `road_map`. `rng` selects white or yellow center lines."""
    center_paint = sample_item(rng, (WHITE_PAINT, YELLOW_PAINT))
    intersection_ids = find_intersections(road_map)
    intersection_lane_ids = {lane.id for lane in road_map.lanes.values() if lane.junction_id in intersection_ids}
    parts = []
    for lane in road_map.get_lanes(LaneType.DRIVING):
        if lane.is_in_junction:
            continue
        starts_at_intersection = not intersection_lane_ids.isdisjoint(road_map.driving_graph.predecessors(lane.id))
        ends_at_intersection = not intersection_lane_ids.isdisjoint(road_map.driving_graph.successors(lane.id))
        start_m = STOP_LINE_SETBACK_M if starts_at_intersection else 0.0
        end_m = lane.length_m - STOP_LINE_SETBACK_M if ends_at_intersection else lane.length_m
        if end_m - start_m < MIN_MARKED_LENGTH_M:
            continue
        width_m = float(np.median(lane.width_m))
        parts += _create_lane_lines(road_map, lane, width_m, (start_m, end_m), center_paint)
        parts += _create_crosswalks(lane, width_m, starts_at_intersection, ends_at_intersection)
        if ends_at_intersection:
            stop_line_span_m = (end_m - STOP_LINE_THICKNESS_M, end_m)
            parts.append(create_stripes(lane, 0, width_m - STOP_LINE_MARGIN_M, [stop_line_span_m], WHITE_PAINT))
    return parts


def create_stripes(
    lane: Lane,
    offset_m: float,
    width_m: float,
    spans_m: Sequence[Span],
    material: Material,
    elevation_m: float = PAINT_ELEVATION_M,
) -> np.ndarray:
    """Return one stripe of `material` and `width_m` for each of `spans_m` along `lane`.

    The stripes lie `offset_m` to the right of the lane's center and `elevation_m` above its surface.
    """
    starts_m, ends_m = np.transpose(spans_m)
    sample_arc_lengths_m = np.linspace(starts_m, ends_m, POINTS_PER_STRIPE, axis=1)  # [span, point]
    centers = interpolate_points(lane.points, sample_arc_lengths_m) + elevation_m * UP  # [span, point, 3]
    lane_arc_lengths_m = compute_arc_lengths_m(lane.points)
    right_components = [np.interp(sample_arc_lengths_m, lane_arc_lengths_m, values) for values in lane.right_vectors.T]
    right_vectors = np.stack(right_components, axis=-1)  # [span, point, 3]
    left_edges = centers + right_vectors * (offset_m - width_m / 2)
    right_edges = centers + right_vectors * (offset_m + width_m / 2)
    return create_ribbon(left_edges, right_edges, material)


def _create_lane_lines(
    road_map: RoadMap, lane: Lane, width_m: float, span_m: Span, center_paint: Material
) -> list[np.ndarray]:
    """Return the lines on the inner and outer edges of `lane`. The road's id varies their style."""
    half_width_m = width_m / 2
    dashed_spans_m = _split_into_dashes(span_m, DASH_PERIOD_M)
    solid_spans_m = _split_into_dashes(span_m, DASH_LENGTH_M)
    outward_step = int(np.sign(lane.id.lane))
    has_inner_neighbor = lane.id._replace(lane=lane.id.lane - outward_step) in road_map.driving_graph
    has_outer_neighbor = lane.id._replace(lane=lane.id.lane + outward_step) in road_map.driving_graph
    has_double_center_line = lane.id.road % 3 == 0
    has_edge_line = lane.id.road % 2 == 1

    parts = []
    if abs(lane.id.lane) > 1:
        divider_spans_m = dashed_spans_m if has_inner_neighbor else solid_spans_m
        parts.append(create_stripes(lane, -half_width_m, LANE_DIVIDER_WIDTH_M, divider_spans_m, WHITE_PAINT))
    elif has_double_center_line:
        offset_m = DOUBLE_LINE_INSET_M - half_width_m
        parts.append(create_stripes(lane, offset_m, SOLID_LINE_WIDTH_M, solid_spans_m, center_paint))
    elif lane.id.lane < 0:  # Both directions share a single center line.
        parts.append(create_stripes(lane, -half_width_m, DASHED_CENTER_LINE_WIDTH_M, dashed_spans_m, center_paint))
    if has_edge_line and not has_outer_neighbor:
        offset_m = half_width_m - EDGE_LINE_INSET_M
        parts.append(create_stripes(lane, offset_m, SOLID_LINE_WIDTH_M, solid_spans_m, WHITE_PAINT))
    return parts


def _split_into_dashes(span_m: Span, period_m: float) -> list[Span]:
    start_m, end_m = span_m
    dash_starts_m = np.arange(start_m, end_m, period_m)
    return [(dash_start_m, min(dash_start_m + DASH_LENGTH_M, end_m)) for dash_start_m in dash_starts_m]


def _create_crosswalks(lane: Lane, width_m: float, is_at_start: bool, is_at_end: bool) -> list[np.ndarray]:
    near_m, far_m = CROSSWALK_SPAN_M
    spans_m = []
    if is_at_start:
        spans_m.append((near_m, far_m))
    if is_at_end:
        spans_m.append((lane.length_m - near_m, lane.length_m - far_m))
    if not spans_m:
        return []
    band_count = 2 * CROSSWALK_STRIPES_PER_LANE  # Stripes and gaps have the same width.
    offsets_m = np.linspace(-width_m / 2, width_m / 2, band_count + 1)[1::2]
    return [create_stripes(lane, offset_m, width_m / band_count, spans_m, WHITE_PAINT) for offset_m in offsets_m]
