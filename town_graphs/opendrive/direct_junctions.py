"""Converts direct junctions, which CARLA's client cannot read, to junctions with a connecting road per lane link."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from town_graphs.opendrive.document import follows_reference_line, list_lanes, list_sections
from town_graphs.opendrive.ids import generate_unused_ids, parse_id
from town_graphs.opendrive.lane_types import LaneType
from town_graphs.opendrive.polynomials import evaluate_records, format_coefficients
from town_graphs.opendrive.reference_line import PlanarPose, compute_end_pose

CONNECTING_ROAD_LENGTH_M = 0.1  # it overlaps the start of the next lane, because a direct junction has no extent
CONNECTING_LANE_NUMBER = "-1"


@dataclass(frozen=True)
class _LaneEnd:
    """The lane `lane_number` at the start of `road` if `is_start`, and otherwise at its end."""

    road: Element
    lane_number: int
    is_start: bool

    @property
    def contact_point(self) -> str:
        return "start" if self.is_start else "end"

    @property
    def is_exit(self) -> bool:
        """Whether traffic leaves the road here."""
        return follows_reference_line(self.road, self.lane_number) != self.is_start

    def get_lanes(self) -> dict[int, Element]:
        """Return all lanes at this end of the road, by number."""
        section, _, _ = list_sections(self.road)[0 if self.is_start else -1]
        return {int(lane.attrib["id"]): lane for lane in list_lanes(section)}


def convert_direct_junctions(root: Element) -> int:
    """Convert the direct junctions under `root`, whose ids are numbers. Return the number of converted junctions."""
    junctions = [junction for junction in root.findall("junction") if junction.find("*[@linkedRoad]") is not None]
    roads: dict[int | None, Element] = {int(road.attrib["id"]): road for road in root.findall("road")}
    unused_ids = generate_unused_ids(root)
    connecting_roads = []
    for junction in junctions:
        lane_links = dict.fromkeys(_find_lane_links(junction, roads))  # a link may be listed from both of its roads
        for connection in junction.findall("connection[@linkedRoad]"):
            junction.remove(connection)
        junction.attrib.pop("type", None)
        for source, target in lane_links:
            road_id = str(next(unused_ids))
            connecting_roads.append(_build_connecting_road(road_id, junction.attrib["id"], source, target))
            junction.insert(0, _build_connection(road_id, source))
        for index, connection in enumerate(junction.findall("connection")):
            connection.set("id", str(index))

    insertion_index = list(root).index(root.findall("road")[-1]) + 1
    root[insertion_index:insertion_index] = connecting_roads
    return len(junctions)


def _find_lane_links(junction: Element, roads: dict[int | None, Element]) -> Iterator[tuple[_LaneEnd, _LaneEnd]]:
    """Yield the source and the target, in the direction of travel, of each link between driving lanes of `junction`."""
    for connection in junction.findall("connection[@linkedRoad]"):
        incoming_road = roads.get(parse_id(connection.get("incomingRoad", "")))
        linked_road = roads.get(parse_id(connection.attrib["linkedRoad"]))
        if incoming_road is None or linked_road is None:
            continue
        for lane_link in connection.findall("laneLink"):
            incoming_ends = _find_lane_ends(junction, incoming_road, int(lane_link.attrib["from"]))
            for linked_end in _find_lane_ends(junction, linked_road, int(lane_link.attrib["to"])):
                if connection.get("contactPoint", linked_end.contact_point) != linked_end.contact_point:
                    continue
                for incoming_end in incoming_ends:
                    if incoming_end.is_exit and not linked_end.is_exit:
                        yield incoming_end, linked_end
                    elif linked_end.is_exit and not incoming_end.is_exit:
                        yield linked_end, incoming_end


def _find_lane_ends(junction: Element, road: Element, lane_number: int) -> list[_LaneEnd]:
    """Return the ends of `road` that link to `junction`, and at which `lane_number` is a driving lane."""
    lane_ends = []
    for tag in ("predecessor", "successor"):
        link = road.find(f"link/{tag}")
        if link is not None and parse_id(link.get("elementId", "")) == int(junction.attrib["id"]):
            lane_end = _LaneEnd(road, lane_number, is_start=tag == "predecessor")
            lane = lane_end.get_lanes().get(lane_number)
            if lane is not None and lane.get("type") == LaneType.DRIVING:
                lane_ends.append(lane_end)
    return lane_ends


def _measure_lane_end(lane_end: _LaneEnd) -> tuple[PlanarPose, float, float]:
    """Return the pose of the lane's center in the direction of travel, its elevation and its width, in meters."""
    road = lane_end.road
    _, section_start_m, road_length_m = list_sections(road)[-1]
    road_offset_m = 0.0 if lane_end.is_start else road_length_m
    section_offset_m = 0.0 if lane_end.is_start else road_length_m - section_start_m
    side = 1 if lane_end.lane_number > 0 else -1
    widths_m = {
        number: evaluate_records(lane.findall("width"), section_offset_m)
        for number, lane in lane_end.get_lanes().items()
        if 0 < number * side <= abs(lane_end.lane_number)
    }
    width_m = widths_m[lane_end.lane_number]
    center_lane_offset_m = evaluate_records(road.findall("lanes/laneOffset"), road_offset_m)
    lateral_offset_m = center_lane_offset_m + side * (sum(widths_m.values()) - width_m / 2)

    position, heading_rad = compute_end_pose(road, lane_end.is_start)
    position += 1j * lateral_offset_m * np.exp(1j * heading_rad)
    if not follows_reference_line(road, lane_end.lane_number):
        heading_rad += np.pi
    elevation_m = evaluate_records(road.findall("elevationProfile/elevation"), road_offset_m)
    return PlanarPose(position, heading_rad), elevation_m, width_m


def _build_connecting_road(road_id: str, junction_id: str, source: _LaneEnd, target: _LaneEnd) -> Element:
    """Return a straight road with one lane, which continues `source` and leads to `target`."""
    pose, elevation_m, width_m = _measure_lane_end(source)
    length = str(CONNECTING_ROAD_LENGTH_M)
    road = Element("road", id=road_id, junction=junction_id, length=length)
    road_link = SubElement(road, "link")
    placement = {"x": f"{pose.position.real:.4f}", "y": f"{pose.position.imag:.4f}", "hdg": f"{pose.heading_rad:.6f}"}
    SubElement(SubElement(SubElement(road, "planView"), "geometry", placement, s="0", length=length), "line")
    SubElement(SubElement(road, "elevationProfile"), "elevation", format_coefficients(elevation_m), s="0")

    lanes = SubElement(road, "lanes")
    SubElement(lanes, "laneOffset", format_coefficients(width_m / 2), s="0")
    section = SubElement(lanes, "laneSection", s="0")
    SubElement(SubElement(section, "center"), "lane", id="0", type="none")
    lane = SubElement(SubElement(section, "right"), "lane", id=CONNECTING_LANE_NUMBER, type=LaneType.DRIVING.value)
    lane_link = SubElement(lane, "link")
    SubElement(lane, "width", format_coefficients(width_m), sOffset="0")

    for tag, lane_end in (("predecessor", source), ("successor", target)):
        linked_id = lane_end.road.attrib["id"]
        SubElement(road_link, tag, elementType="road", elementId=linked_id, contactPoint=lane_end.contact_point)
        SubElement(lane_link, tag, id=str(lane_end.lane_number))
    return road


def _build_connection(connecting_road_id: str, source: _LaneEnd) -> Element:
    incoming_id = source.road.attrib["id"]
    connection = Element(
        "connection", incomingRoad=incoming_id, connectingRoad=connecting_road_id, contactPoint="start"
    )
    SubElement(connection, "laneLink", {"from": str(source.lane_number), "to": CONNECTING_LANE_NUMBER})
    return connection
