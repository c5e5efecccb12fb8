import pytest

from tests.support.maps import build_road_xml, build_town, load_town
from town_graphs import TownError


def test_town01_graph_has_its_junctions_and_streets():
    graph = load_town("Town01").graph
    assert graph.number_of_nodes() == 12
    assert graph.number_of_edges() == 36


def test_town01_turns_exclude_u_turns():
    town = load_town("Town01")
    assert {town.turns.out_degree(street) for street in town.streets} == {2}
    assert all(street.id != next_street.id for street, next_street in town.turns.edges)


def test_street_graph_rejects_map_of_stubs():
    with pytest.raises(TownError, match="no street to drive"):
        build_town(build_road_xml(1, 5))
