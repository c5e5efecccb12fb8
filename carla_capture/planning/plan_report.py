"""The result of `carla-capture plan`: the covering routes of a town, and how good they are."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from town_graphs.coverage import CoverageGrid
from town_graphs.routes import Route, plan_routes
from town_graphs.streets import StreetGraph
from town_graphs.tours import UnreachableStreets, compute_lower_bound_m, unreachable_streets

POINT_DECIMAL_COUNT = 3  # millimeters
_JSON_PREFIX_PATTERN = re.compile(rb'\{"length_m": [0-9.]+, "lower_bound_m": ')
_JSON_PREFIX_BYTES = 100


@dataclass(frozen=True)
class PlanReport:
    """The routes of a town, and their statistics."""

    routes: list[Route]
    length_m: float  # of all routes
    lower_bound_m: float  # for any plan with as many routes
    covered_fraction: float  # of the street length
    unreachable: UnreachableStreets

    def to_json(self) -> str:
        """Return the report with the keys that docs/towns.md describes."""
        document = {
            "length_m": self.length_m,
            "lower_bound_m": self.lower_bound_m,
            "coverage": self.covered_fraction,
            "unreachable": self.unreachable._asdict(),
            "routes": [route.points.round(POINT_DECIMAL_COUNT).tolist() for route in self.routes],
        }
        return json.dumps(document)


def is_plan_file(path: Path) -> bool:
    """Return whether `path` is a file that starts like the result of `PlanReport.to_json`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _JSON_PREFIX_PATTERN.match(file.read(_JSON_PREFIX_BYTES)) is not None


def create_plan_report(town: StreetGraph) -> PlanReport:
    """Plan the routes that cover `town`, and measure them."""
    routes = plan_routes(town)
    grid = CoverageGrid(town)
    is_covered = np.zeros(len(grid), bool)
    for route in routes:
        is_covered[grid.find_covered_cells(route.points, route.yaw_rad)] = True
    return PlanReport(
        routes=routes,
        length_m=sum(route.length_m for route in routes),
        lower_bound_m=compute_lower_bound_m(town, len(routes)),
        covered_fraction=grid.compute_covered_fraction(is_covered),
        unreachable=unreachable_streets(town),
    )
