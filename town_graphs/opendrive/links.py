"""Removes the links that CARLA's client would fail on, or would follow to the wrong road."""

from xml.etree.ElementTree import Element

from town_graphs.opendrive.document import list_lanes
from town_graphs.opendrive.ids import parse_id

SECTION_INDEX_BY_LINK_TAG = {"predecessor": 0, "successor": -1}


def remove_unusable_links(root: Element) -> int:
    """Remove the unusable connections and links under `root`, whose ids are numbers. Return how many were removed."""
    road_ids = {int(road.attrib["id"]) for road in root.findall("road")}
    removed_count = 0
    for junction in root.findall("junction"):
        for connection in junction.findall("connection"):
            if parse_id(connection.get("connectingRoad", "")) not in road_ids:
                junction.remove(connection)
                removed_count += 1

    for road in root.findall("road"):
        for tag, section_index in SECTION_INDEX_BY_LINK_TAG.items():
            link = road.find(f"link/{tag}")
            if link is not None and _is_misread(link):
                removed_count += _remove_links(road, tag)
            sections = road.findall("lanes/laneSection")
            if sections and 0 in road_ids and road.find(f"link/{tag}") is None:  # the lanes would lead to road 0
                removed_count += sum(_remove_links(lane, tag) for lane in list_lanes(sections[section_index]))
    return removed_count


def _is_misread(link: Element) -> bool:
    """Return whether `link` has an invalid id, or leads to the middle of a road, as in a virtual junction."""
    is_virtual = "elementS" in link.attrib and "contactPoint" not in link.attrib
    return is_virtual or parse_id(link.get("elementId", "")) is None


def _remove_links(element: Element, tag: str) -> int:
    removed_count = 0
    for container in element.findall("link"):
        for link in container.findall(tag):
            container.remove(link)
            removed_count += 1
    return removed_count
