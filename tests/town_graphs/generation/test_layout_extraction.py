import pytest

from tests.support.maps import build_road_xml, build_town
from town_graphs import TownError
from town_graphs.generation.layout_extraction import extract_town_layout


def test_extract_town_layout_rejects_dead_end():
    with pytest.raises(TownError, match=r"street 1\+ has an end without a junction"):
        extract_town_layout(build_town(build_road_xml(1, 60)))
