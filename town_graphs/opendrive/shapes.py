"""Replaces degenerate arcs and spirals, for which CARLA's client divides by zero, by the equivalent simpler shape."""

from xml.etree.ElementTree import Element

MIN_ARC_CURVATURE_PER_M = 1e-7  # the client adds and subtracts the radius as a 32-bit float, here in steps of 1 m


def simplify_shapes(root: Element) -> int:
    """Convert spirals of constant curvature to arcs, and straight arcs to lines. Return the number of conversions."""
    conversion_count = 0
    for spiral in root.findall("road/planView/geometry/spiral"):
        if float(spiral.attrib["curvStart"]) == float(spiral.attrib["curvEnd"]):
            spiral.tag = "arc"
            spiral.attrib = {"curvature": spiral.attrib["curvStart"]}
            conversion_count += 1
    for arc in root.findall("road/planView/geometry/arc"):
        if abs(float(arc.attrib["curvature"])) < MIN_ARC_CURVATURE_PER_M:
            arc.tag = "line"
            arc.attrib = {}
            conversion_count += 1
    return conversion_count
