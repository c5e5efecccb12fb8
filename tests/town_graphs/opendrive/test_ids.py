import pytest

from tests.support.maps import build_custom_road_xml, build_lane_xml, build_road_xml, build_town, list_turn_names
from town_graphs import TownError


def build_junction_town(first_id, second_id, junction_id):
    """Return two roads of 40 m in a row, which a connecting road in the junction `junction_id` joins."""
    junction_link = f'elementType="junction" elementId="{junction_id}"'
    lane = build_lane_xml(-1)
    connecting_road = build_custom_road_xml(
        50,
        right=lane.replace("<width", '<link><predecessor id="-1"/><successor id="-1"/></link><width'),
        start=(40, 0, 0),
        links=f'<predecessor elementType="road" elementId="{first_id}" contactPoint="end"/>'
        f'<successor elementType="road" elementId="{second_id}" contactPoint="start"/>',
    )
    return build_town(
        build_custom_road_xml(first_id, right=lane, links=f"<successor {junction_link}/>"),
        build_custom_road_xml(second_id, right=lane, start=(80, 0, 0), links=f"<predecessor {junction_link}/>"),
        connecting_road.replace('junction="-1"', f'junction="{junction_id}"'),
        f"""<junction id="{junction_id}"><connection id="c" incomingRoad="{first_id}" connectingRoad="50"
        contactPoint="start"><laneLink from="-1" to="-1"/></connection></junction>""",
    )


@pytest.mark.parametrize(
    ("first_id", "second_id", "junction_id"),
    [
        pytest.param("1", "2", "1", id="collision"),
        pytest.param("1", "2", "0", id="junction_0"),
        pytest.param("24000000001", "3000000000", "9" * 30, id="over_31_bits"),
        pytest.param("Main", "Allée", "Main", id="strings"),
        pytest.param("-5", "1.5", "-2", id="negative_and_decimal"),
        pytest.param("7", "07", "3", id="equal_as_numbers"),
    ],
)
def test_junction_connects_streets_with_the_source_names(first_id, second_id, junction_id):
    town = build_junction_town(first_id, second_id, junction_id)
    assert list_turn_names(town) == {(f"{first_id}+", f"{second_id}+")}
    assert town.road_map.driving_graph.number_of_edges() == 2


def test_valid_id_is_kept_when_another_is_renumbered():
    town = build_junction_town("Main", "1", "2")
    assert {street.name: street.id for street in town.streets} == {"Main+": 3, "1+": 1}


def test_duplicate_road_id_is_rejected():
    with pytest.raises(TownError, match="2 roads have the id 'a'"):
        build_town(build_road_xml("a", 40), build_road_xml("a", 40, start=(0, 50, 0)))
