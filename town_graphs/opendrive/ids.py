"""Renumbers roads, junctions and connections.

In OpenDRIVE, an id is any string, and each element type has its own ids. CARLA's client reads an id as a 32-bit
integer, ignores a link's `elementType`, and reads a missing link as a link to the id 0.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from xml.etree.ElementTree import Element

from town_graphs.opendrive.document import NO_JUNCTION, is_in_junction, replace_attribute

MAX_ID = 2**31 - 1

# The attributes outside `<link>` that hold a road's id, by the path of their element.
ROAD_REFERENCES = {
    "junction": ("mainRoad",),
    "junction/connection": ("incomingRoad", "connectingRoad", "linkedRoad"),
    "junction/connection/*": ("elementId",),
    "junction/priority": ("high", "low"),
    "junction/roadSection": ("roadId",),
    "road/signals/signal/positionRoad": ("roadId",),
    "station/platform/segment": ("roadId",),
}

_INTEGER_PATTERN = re.compile(r"\s*\+?0*(?P<digits>[0-9]{1,10})\s*")


def parse_id(text: str) -> int | None:
    """Return the id `text` as a number, or None if CARLA's client cannot represent it."""
    match = _INTEGER_PATTERN.fullmatch(text)
    if match and int(match["digits"]) <= MAX_ID:
        return int(match["digits"])
    return None


def generate_unused_ids(root: Element) -> Iterator[int]:
    """Return an iterator over the positive numbers that no road, junction or link under `root` has as an id."""
    texts = [element.attrib["id"] for element in root.findall("road") + root.findall("junction")]
    texts += [road.get("junction", "") for road in root.findall("road")]
    texts += [link.get("elementId", "") for link in root.findall("road/link/*")]
    used_ids = {parse_id(text) for text in texts}
    return (number for number in count(1) if number not in used_ids)


class _IdTable:
    """Assigns a number to each of `source_ids`: its own if that is valid and not in `reserved_ids`, else a new one."""

    def __init__(self, source_ids: Iterable[str], reserved_ids: set[int], unused_ids: Iterator[int]) -> None:
        self.numbers: dict[str, int] = {}
        self._numbers_by_value: dict[int | None, int] = {}  # so that a reference `7` finds the id `007`
        for source_id in dict.fromkeys(source_ids):
            value = parse_id(source_id)
            if value is None or value in reserved_ids or value in self._numbers_by_value:
                self.numbers[source_id] = next(unused_ids)
            else:
                self.numbers[source_id] = value
            if value is not None:
                self._numbers_by_value.setdefault(value, self.numbers[source_id])

    def find_number(self, source_id: str) -> int | None:
        """Return the number of the id `source_id`, or None if it is not in this table."""
        return self.numbers.get(source_id, self._numbers_by_value.get(parse_id(source_id)))

    def update_reference(self, element: Element, attribute: str) -> bool:
        """Renumber the id in `attribute` of `element`, if it is in this table. Return whether it changed."""
        source_id = element.get(attribute, "")
        number = self.find_number(source_id)
        if number is None or number == parse_id(source_id):
            return False
        element.set(attribute, str(number))
        return True


def renumber_ids(root: Element) -> int:
    """Change each id under `root` that CARLA's client would misread. Return the number of changed elements."""
    roads = root.findall("road")
    road_ids = [road.attrib["id"] for road in roads]
    for road_id, road_count in Counter(road_ids).items():
        if road_count > 1:
            raise ValueError(f"road ids must be unique, but {road_count} roads have the id {road_id!r}")

    unused_ids = generate_unused_ids(root)
    road_table = _IdTable(road_ids, set(), unused_ids)
    reserved_ids = set(road_table.numbers.values())
    if any(road.find(f"link/{end}") is None for road in roads for end in ("predecessor", "successor")):
        reserved_ids.add(0)
    junction_table = _IdTable(
        [junction.attrib["id"] for junction in root.findall("junction")], reserved_ids, unused_ids
    )

    change_count = _update_references(root, road_table, junction_table)
    for tag, table in (("road", road_table), ("junction", junction_table)):
        for element in root.findall(tag):
            number = table.numbers[element.attrib["id"]]
            if number != parse_id(element.attrib["id"]):
                replace_attribute(element, "id", str(number))
                change_count += 1
    return change_count + sum(_renumber_connections(junction) for junction in root.findall("junction"))


def _update_references(root: Element, road_table: _IdTable, junction_table: _IdTable) -> int:
    """Apply both tables to the references under `root`. Return the number of roads whose `junction` was invalid."""
    for path, attributes in ROAD_REFERENCES.items():
        for element in root.findall(path):
            for attribute in attributes:
                road_table.update_reference(element, attribute)
    for reference in root.findall("junctionGroup/junctionReference"):
        junction_table.update_reference(reference, "junction")
    for link in root.findall("road/link/*"):
        tables = (junction_table, road_table) if link.get("elementType") == "junction" else (road_table, junction_table)
        for table in tables:
            if table.find_number(link.get("elementId", "")) is not None:
                table.update_reference(link, "elementId")
                break

    invalid_count = 0
    for road in root.findall("road"):
        if is_in_junction(road):
            junction_table.update_reference(road, "junction")
        junction_id = road.get("junction", "").strip()
        if junction_id != NO_JUNCTION and parse_id(junction_id) is None:
            road.set("junction", NO_JUNCTION)
            invalid_count += 1
    return invalid_count


def _renumber_connections(junction: Element) -> int:
    """Number the connections of `junction` from 0, unless their ids are distinct numbers. Return how many changed."""
    connections = junction.findall("connection")
    numbers = {parse_id(connection.get("id", "")) for connection in connections} - {None}
    if len(numbers) == len(connections):
        return 0
    for index, connection in enumerate(connections):
        connection.set("id", str(index))
    return len(connections)
