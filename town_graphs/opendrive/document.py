"""Decodes and parses OpenDRIVE XML, and reads the properties of its elements."""

import json
import re
from collections.abc import Generator
from contextlib import contextmanager
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from town_graphs import TownError

NO_JUNCTION = "-1"  # the `junction` attribute of a road outside every junction

_ENCODING_DECLARATION_PATTERN = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?P<encoding>[\w.-]+)""")


@contextmanager
def convert_parse_errors(name: str) -> Generator[None]:
    """Raise the errors of the XML parser, of attribute conversions and of CARLA's client as `TownError` for `name`."""
    try:
        yield
    except KeyError as error:
        raise TownError(f"{name} is not a valid OpenDRIVE map: an element lacks the attribute {error}") from None
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError, RuntimeError) as error:
        raise TownError(f"{name} is not a valid OpenDRIVE map: {error}") from None


def decode_opendrive(data: bytes) -> str:
    """Return the XML file `data` as text, with LF line endings.

    The declared encoding applies only if `data` is not Unicode, because editors do not update the declaration.
    """
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, UTF-16 or UTF-32, with or without a byte order mark
    except UnicodeDecodeError:
        declaration = _ENCODING_DECLARATION_PATTERN.match(data)
        text = data.decode(declaration["encoding"].decode() if declaration else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_document(xodr: str) -> Element:
    """Return the root element of `xodr`, which must have a road."""
    root = ElementTree.fromstring(xodr.lstrip("\ufeff \t\r\n"))
    if root.find("{*}road") is None:
        raise ValueError("it has no <road> element")
    return root


def remove_namespace(root: Element) -> int:
    """Remove the namespace of the roads from every tag under `root`. Return the number of changed tags."""
    namespace_prefix = root.findall("{*}road")[0].tag.removesuffix("road")
    elements = [
        element
        for element in root.iter()
        if element.tag.startswith("{") and (element is root or element.tag.startswith(namespace_prefix or "{}"))
    ]
    for element in elements:
        element.tag = element.tag.partition("}")[2]
    return len(elements)


def replace_attribute(element: Element, name: str, value: str) -> None:
    """Set the attribute `name` of `element` to `value`, and keep its old value for `get_source_attribute`."""
    if _find_source_record(element, name) is None:
        ElementTree.SubElement(element, "userData", code=f"source_{name}", value=element.attrib[name])
    element.set(name, value)


def get_source_attribute(element: Element, name: str) -> str:
    """Return the value that the attribute `name` of `element` had before normalization."""
    record = _find_source_record(element, name)
    return element.attrib[name] if record is None else record.attrib["value"]


def _find_source_record(element: Element, name: str) -> Element | None:
    return next((record for record in element.findall("userData") if record.get("code") == f"source_{name}"), None)


def is_in_junction(road: Element) -> bool:
    """Return whether `road` is a connecting road of a junction."""
    return road.get("junction", NO_JUNCTION).strip() != NO_JUNCTION


def follows_reference_line(road: Element, lane_number: int) -> bool:
    """Return whether CARLA drives the lane `lane_number` of `road` in the direction of increasing s."""
    return (lane_number < 0) != (road.get("rule") == "LHT")


def list_sections(road: Element) -> list[tuple[Element, float, float]]:
    """Return each `<laneSection>` of `road`, with the s coordinates of its start and its end in meters."""
    sections = road.findall("lanes/laneSection")
    boundaries_m = [float(section.attrib["s"]) for section in sections] + [float(road.attrib["length"])]
    return list(zip(sections, boundaries_m, boundaries_m[1:]))


def list_lanes(section: Element) -> list[Element]:
    """Return the left and the right `<lane>` elements of `section`."""
    return section.findall("left/lane") + section.findall("right/lane")
