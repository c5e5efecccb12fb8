import numpy as np
import pytest

from tests.support.maps import build_road_xml, build_town, count_covered_cells
from town_graphs.coverage import CoverageGrid
from town_graphs.routes import plan_routes


def test_dead_end_is_covered_before_autopilot_turns_around():
    town = build_town(build_road_xml(1, 60))
    grid = CoverageGrid(town)
    (route,) = plan_routes(town)
    assert count_covered_cells(grid, [route[:-10]]) == len(grid)


def test_isolated_fragment_reduces_coverage():
    grid = CoverageGrid(build_town(build_road_xml(1, 90), build_road_xml(2, 10, start=(0, 50, 0))))
    assert grid.compute_covered_fraction(np.ones(len(grid), bool)) == pytest.approx(0.9, abs=0.001)
