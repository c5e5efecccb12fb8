"""Writes a town layout as OpenDRIVE 1.4, in lines and arcs. Points are complex numbers in OpenDRIVE's axes.

Recordings identify a map by the hash of its text, and townsim seeds its scenery with it, so the output must not change.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, pairwise, permutations
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from town_graphs.generation.town_layout import Point, StreetLayout, TownLayout

NO_JUNCTION = -1
CONNECTING_LANE_NUMBER = -1  # the only driving lane of a road inside a junction
MIN_TURN_RAD = 1e-6
MIN_GEOMETRY_LENGTH_M = 1e-6


class _Geometry(NamedTuple):
    """A line or an arc of a road's reference line."""

    start: complex
    heading_rad: float
    length_m: float
    curvature: float = 0.0  # 1/m


class _LaneSpec(NamedTuple):
    lane_type: str
    width_m: float


class _JunctionArm(NamedTuple):
    """The end of a street at a junction."""

    road_id: int
    contact_point: str  # OpenDRIVE's name for this end of the road
    incoming_lane_number: int  # of the driving lane that leads into the junction
    position: complex


class _RoadLinks(NamedTuple):
    """The `<link>` elements of a new road, for the caller to fill."""

    road: Element
    lanes: dict[int, Element]  # by lane number


def generate_opendrive(layout: TownLayout) -> str:
    """Return the OpenDRIVE XML of `layout`."""
    root = Element("OpenDRIVE")
    header = _add_element(root, "header", revMajor=1, revMinor=4)
    _add_element(header, "geoReference").text = "+lat_0=0 +lon_0=0"

    # CARLA distinguishes a road from a junction by its id alone, so the two must not have any id in common.
    free_ids = count(len(layout.streets))
    opendrive_ids = {junction: next(free_ids) for junction in layout.junctions}

    arms_by_junction = defaultdict(list)
    for road_id, street in enumerate(layout.streets):
        arms = _add_street(root, layout, road_id, street, opendrive_ids)
        for junction, arm in zip(street.ends, arms):
            arms_by_junction[junction].append(arm)

    junction_elements = [
        _connect_arms(root, layout, junction, opendrive_ids[junction], arms_by_junction[junction], free_ids)
        for junction in layout.junctions
    ]
    root.extend(junction_elements)  # they must follow all roads
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True)


def _add_street(
    root: Element, layout: TownLayout, road_id: int, street: StreetLayout, opendrive_ids: dict[int, int]
) -> tuple[_JunctionArm, _JunctionArm]:
    """Add the road of `street` to `root`, and return its two ends."""
    start_junction, end_junction = street.ends
    points = [layout.junctions[start_junction], *street.corners, layout.junctions[end_junction]]
    polyline = [_convert_to_complex(point) for point in points]
    polyline[0] += _normalize_vector(polyline[1] - polyline[0]) * layout.junction_radius_m
    polyline[-1] += _normalize_vector(polyline[-2] - polyline[-1]) * layout.junction_radius_m

    lanes = [*_get_roadway_lanes(layout), _LaneSpec("sidewalk", layout.sidewalk_width_m)]
    geometries = _round_corners(polyline, layout.corner_radius_m)
    links = _add_road(root, road_id, NO_JUNCTION, geometries, left_lanes=lanes, right_lanes=lanes)
    _add_element(links.road, "predecessor", elementType="junction", elementId=opendrive_ids[start_junction])
    _add_element(links.road, "successor", elementType="junction", elementId=opendrive_ids[end_junction])
    start_arm = _JunctionArm(road_id, contact_point="start", incoming_lane_number=1, position=polyline[0])
    end_arm = _JunctionArm(road_id, contact_point="end", incoming_lane_number=-1, position=polyline[-1])
    return start_arm, end_arm


def _connect_arms(
    root: Element,
    layout: TownLayout,
    junction: int,
    opendrive_id: int,
    arms: list[_JunctionArm],
    free_ids: Iterator[int],
) -> Element:
    """Add to `root` a one-way road from each of `arms` to each other, and return the `<junction>` that lists them."""
    center = _convert_to_complex(layout.junctions[junction])
    element = Element("junction", id=str(opendrive_id), name=f"Junction {junction}")
    for index, (source, target) in enumerate(permutations(arms, 2)):
        road_id = next(free_ids)
        geometries = _round_corners([source.position, center, target.position], math.inf)
        links = _add_road(
            root, road_id, opendrive_id, geometries, left_lanes=[], right_lanes=_get_roadway_lanes(layout)
        )
        _link_connecting_road(links, "predecessor", source, source.incoming_lane_number)
        _link_connecting_road(links, "successor", target, -target.incoming_lane_number)
        connection = _add_element(
            element, "connection", id=index, incomingRoad=source.road_id, connectingRoad=road_id, contactPoint="start"
        )
        _add_element(connection, "laneLink", **{"from": source.incoming_lane_number, "to": CONNECTING_LANE_NUMBER})
    return element


def _link_connecting_road(links: _RoadLinks, tag: str, arm: _JunctionArm, lane_number: int) -> None:
    _add_element(links.road, tag, elementType="road", elementId=arm.road_id, contactPoint=arm.contact_point)
    _add_element(links.lanes[CONNECTING_LANE_NUMBER], tag, id=lane_number)


def _get_roadway_lanes(layout: TownLayout) -> list[_LaneSpec]:
    return [_LaneSpec("driving", layout.lane_width_m), _LaneSpec("shoulder", layout.shoulder_width_m)]


def _round_corners(polyline: list[complex], radius_m: float) -> list[_Geometry]:
    """Return `polyline` with each corner replaced by an arc of `radius_m`, or of the largest radius that fits."""
    geometries = []
    position = polyline[0]
    for corner, next_point in pairwise(polyline[1:]):
        direction_in = _normalize_vector(corner - position)
        direction_out = _normalize_vector(next_point - corner)
        turn_rad = cmath.phase(direction_out / direction_in)
        if abs(turn_rad) < MIN_TURN_RAD:
            continue
        half_turn_tangent = math.tan(abs(turn_rad) / 2)
        corner_distance_m = abs(corner - position)
        setback_m = min(radius_m * half_turn_tangent, corner_distance_m, abs(next_point - corner))
        arc_length_m = setback_m / half_turn_tangent * abs(turn_rad)
        heading_rad = cmath.phase(direction_in)
        arc_start = corner - direction_in * setback_m
        geometries.append(_Geometry(position, heading_rad, corner_distance_m - setback_m))
        geometries.append(_Geometry(arc_start, heading_rad, arc_length_m, curvature=turn_rad / arc_length_m))
        position = corner + direction_out * setback_m
    remainder = polyline[-1] - position
    geometries.append(_Geometry(position, cmath.phase(remainder), abs(remainder)))
    return [geometry for geometry in geometries if geometry.length_m > MIN_GEOMETRY_LENGTH_M]


def _add_road(
    root: Element,
    road_id: int,
    junction_id: int,
    geometries: list[_Geometry],
    left_lanes: list[_LaneSpec],
    right_lanes: list[_LaneSpec],
) -> _RoadLinks:
    """Add a flat road with one lane section to `root`. Both lists of lanes run outward from the reference line."""
    length_m = sum(geometry.length_m for geometry in geometries)
    road = _add_element(root, "road", name=f"Road {road_id}", length=length_m, id=road_id, junction=junction_id)
    links = _RoadLinks(road=_add_element(road, "link"), lanes={})
    _add_plan_view(road, geometries)
    _add_element(_add_element(road, "elevationProfile"), "elevation", s=0, a=0, b=0, c=0, d=0)

    lanes = _add_element(road, "lanes")
    _add_element(lanes, "laneOffset", s=0, a=0, b=0, c=0, d=0)
    section = _add_element(lanes, "laneSection", s=0)
    # OpenDRIVE lists lanes from left to right, by descending number.
    if left_lanes:
        left = _add_element(section, "left")
        for number, lane in reversed(list(enumerate(left_lanes, start=1))):
            links.lanes[number] = _add_lane(left, number, lane)
    _add_element(_add_element(section, "center"), "lane", id=0, type="none", level="false")
    right = _add_element(section, "right")
    for number, lane in enumerate(right_lanes, start=1):
        links.lanes[-number] = _add_lane(right, -number, lane)
    return links


def _add_plan_view(road: Element, geometries: list[_Geometry]) -> None:
    plan_view = _add_element(road, "planView")
    offset_m = 0.0
    for start, heading_rad, length_m, curvature in geometries:
        element = _add_element(
            plan_view, "geometry", s=offset_m, x=start.real, y=start.imag, hdg=heading_rad, length=length_m
        )
        if curvature:
            _add_element(element, "arc", curvature=curvature)
        else:
            _add_element(element, "line")
        offset_m += length_m


def _add_lane(side: Element, number: int, lane: _LaneSpec) -> Element:
    """Add a lane of constant width to `side`, and return its `<link>` element."""
    element = _add_element(side, "lane", id=number, type=lane.lane_type, level="false")
    link = _add_element(element, "link")
    _add_element(element, "width", sOffset=0, a=lane.width_m, b=0, c=0, d=0)
    return link


def _add_element(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def _convert_to_complex(point: Point) -> complex:
    """Convert `point` from CARLA's axes to OpenDRIVE's."""
    x, y = point
    return complex(x, -y)


def _normalize_vector(vector: complex) -> complex:
    return vector / abs(vector)
