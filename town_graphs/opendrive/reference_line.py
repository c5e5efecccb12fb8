"""Computes the poses at the ends of a road's reference line, in OpenDRIVE's axes."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import Polynomial

from town_graphs.opendrive.polynomials import COEFFICIENT_NAMES

INTEGRATION_POINT_COUNT = 2001


class PlanarPose(NamedTuple):
    """A position x + iy in meters, and a heading."""

    position: complex
    heading_rad: float


def compute_end_pose(road: Element, is_start: bool) -> PlanarPose:
    """Return the pose of the reference line of `road` at its start if `is_start`, and otherwise at its end."""
    geometry = road.findall("planView/geometry")[0 if is_start else -1]
    origin = complex(float(geometry.attrib["x"]), float(geometry.attrib["y"]))
    heading_rad = float(geometry.attrib["hdg"])
    if is_start:
        return PlanarPose(origin, heading_rad)
    local_pose = _compute_local_end_pose(geometry)
    return PlanarPose(origin + local_pose.position * np.exp(1j * heading_rad), heading_rad + local_pose.heading_rad)


def _compute_local_end_pose(geometry: Element) -> PlanarPose:
    """Return the pose at the end of `geometry`, relative to the pose at its start."""
    length_m = float(geometry.attrib["length"])
    offsets_m = np.linspace(0, length_m, INTEGRATION_POINT_COUNT)
    shapes = {shape.tag: shape for shape in geometry}

    if "paramPoly3" in shapes:
        shape = shapes["paramPoly3"]
        curve = _read_cubic(shape, "U") + 1j * _read_cubic(shape, "V")
        return _evaluate_curve(curve, length_m if shape.get("pRange") == "arcLength" else 1.0)
    if "poly3" in shapes:
        curve = Polynomial([0, 1]) + 1j * _read_cubic(shapes["poly3"], "")
        arc_lengths_m = np.append(0, np.abs(np.diff(curve(offsets_m))).cumsum())
        return _evaluate_curve(curve, float(np.interp(length_m, arc_lengths_m, offsets_m)))

    start_curvature = 0.0  # 1/m
    end_curvature = 0.0
    if "arc" in shapes:
        start_curvature = float(shapes["arc"].attrib["curvature"])
        end_curvature = start_curvature
    elif "spiral" in shapes:
        start_curvature = float(shapes["spiral"].attrib["curvStart"])
        end_curvature = float(shapes["spiral"].attrib["curvEnd"])
    mean_curvatures = np.linspace(start_curvature, (start_curvature + end_curvature) / 2, INTEGRATION_POINT_COUNT)
    headings_rad = mean_curvatures * offsets_m
    return PlanarPose(complex(np.trapezoid(np.exp(1j * headings_rad), offsets_m)), float(headings_rad[-1]))


def _read_cubic(shape: Element, suffix: str) -> Polynomial:
    return Polynomial([float(shape.attrib[name + suffix]) for name in COEFFICIENT_NAMES])


def _evaluate_curve(curve: Polynomial, parameter: float) -> PlanarPose:
    return PlanarPose(complex(curve(parameter)), float(np.angle(curve.deriv()(parameter))))
