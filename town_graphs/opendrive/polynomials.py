"""OpenDRIVE's piecewise cubic functions of s: widths, borders, lane offsets and elevations."""

from xml.etree.ElementTree import Element

from numpy.polynomial import Polynomial

COEFFICIENT_NAMES = "abcd"


def read_polynomial(records: list[Element], offset_m: float) -> Polynomial:
    """Return the piece of `records` that applies at `offset_m`, as a function of the distance from `offset_m`."""
    started_records = [record for record in records if get_start_m(record) <= offset_m] or records[:1]
    if not started_records:
        return Polynomial([0.0])
    record = max(reversed(started_records), key=get_start_m)
    polynomial = Polynomial([float(record.get(name, 0)) for name in COEFFICIENT_NAMES])
    return polynomial(Polynomial([offset_m - get_start_m(record), 1.0]))


def evaluate_records(records: list[Element], offset_m: float) -> float:
    """Return the value of `records` at `offset_m`, or 0 if there is no record."""
    return float(read_polynomial(records, offset_m)(0.0))


def get_start_m(record: Element) -> float:
    """Return the offset from which `record` applies: within the lane section for a lane's record, else in the road."""
    return float(record.get("sOffset", record.get("s", 0)))


def format_coefficients(*coefficients: float) -> dict[str, str]:
    """Return the attributes `a` to `d` for `coefficients`, which start at the constant term. The others are 0."""
    attributes: dict[str, str] = dict.fromkeys(COEFFICIENT_NAMES, "0")
    return attributes | {name: f"{value:.12g}" for name, value in zip(COEFFICIENT_NAMES, coefficients)}
