"""Converts `<border>` records to `<width>` records. CARLA's client gives a lane without `<width>` a width of 0."""

from xml.etree.ElementTree import Element

from numpy.polynomial import Polynomial

from town_graphs.opendrive.document import list_sections
from town_graphs.opendrive.polynomials import evaluate_records, format_coefficients, get_start_m, read_polynomial


def convert_borders(root: Element) -> int:
    """Give widths to each lane under `root` that has only borders. Return the number of such lanes."""
    lane_count = 0
    for road in root.findall("road"):
        for section, start_m, end_m in list_sections(road):
            for side in ("left", "right"):
                lanes = sorted(section.findall(f"{side}/lane"), key=lambda lane: abs(int(lane.attrib["id"])))
                for index, lane in enumerate(lanes):
                    if lane.find("border") is not None and lane.find("width") is None:
                        _convert_lane(lane, lanes[:index], end_m - start_m)
                        lane_count += 1
    return lane_count


def _convert_lane(lane: Element, inner_lanes: list[Element], section_length_m: float) -> None:
    """Replace the borders of `lane` by their distance from the outer edge of `inner_lanes`, which have widths."""
    borders = lane.findall("border")
    inner_widths = [inner_lane.findall("width") for inner_lane in inner_lanes]
    starts_m = sorted({0.0} | {get_start_m(record) for records in [borders, *inner_widths] for record in records})

    # A border is a t coordinate, which is negative on the right, but some exporters write its absolute value.
    border_samples_m = [evaluate_records(borders, offset_m) for offset_m in [*starts_m, section_length_m]]
    sign = -1.0 if max(border_samples_m, key=abs) < 0 else 1.0

    first_index = list(lane).index(borders[0])
    for border in borders:
        lane.remove(border)
    for index, start_m in enumerate(starts_m, first_index):
        inner_edge = sum((read_polynomial(widths, start_m) for widths in inner_widths), Polynomial([0.0]))
        width = sign * read_polynomial(borders, start_m) - inner_edge
        lane.insert(index, Element("width", {"sOffset": str(start_m)} | format_coefficients(*width.coef)))
