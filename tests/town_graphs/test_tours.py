from itertools import pairwise

import networkx as nx
import pytest

from tests.support.maps import load_town, plan_sample_map
from town_graphs.tours import UnreachableStreets, plan_covering_drives, unreachable_streets


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_random_town_is_covered_by_one_closed_tour(seed):
    town = load_town(f"random:{seed}")
    assert nx.is_strongly_connected(town.turns)
    (segments,) = plan_covering_drives(town)
    lane_ids = [segment.lane_id for segment in segments]
    assert set(lane_ids) >= {street.lane_groups[0][0].id for street in town.streets}
    assert set(pairwise([*lane_ids, lane_ids[0]])) <= set(town.road_map.driving_graph.edges)


def test_unreachable_streets_lists_stubs_as_undrivable(samples_directory):
    town, _ = plan_sample_map(samples_directory, "Town03")
    assert unreachable_streets(town) == UnreachableStreets(by_jump=[], undrivable=["69+", "69-", "84-"])
