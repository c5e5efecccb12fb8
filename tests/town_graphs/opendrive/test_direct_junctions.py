import numpy as np
import pytest

from tests.support.maps import (
    build_custom_road_xml,
    build_direct_junction_xml,
    build_lane_xml,
    build_town,
    list_turn_names,
)
from town_graphs.lanes import read_opendrive
from town_graphs.streets import street_graph

LANES = {"left": build_lane_xml(1), "right": build_lane_xml(-1)}


def build_two_way_town(contact_point, *, shape="<line/>", rule="RHT"):
    """Return two roads that a direct junction joins at the end of road 1 and at `contact_point` of road 2."""
    is_start = contact_point == "start"
    link_tag = "predecessor" if is_start else "successor"
    linked_number = 1 if is_start else -1
    return build_town(
        build_custom_road_xml(
            1,
            **LANES,
            shape=shape,
            links='<successor elementType="junction" elementId="1"/>',
            attributes=f'rule="{rule}"',
        ),
        build_custom_road_xml(
            2,
            **LANES,
            start=(40, 0, 0) if is_start else (80, 0, np.pi),
            links=f'<{link_tag} elementType="junction" elementId="1"/>',
            attributes=f'rule="{rule}"',
        ),
        f"""<junction id="1" type="direct"><connection id="0" incomingRoad="1" linkedRoad="2"
        contactPoint="{contact_point}"><laneLink from="1" to="{linked_number}"/>
        <laneLink from="-1" to="{-linked_number}"/></connection></junction>""",
    )


def test_direct_junction_leads_to_both_branches():
    town = street_graph(read_opendrive(build_direct_junction_xml()))
    assert list_turn_names(town) == {("main+", "ahead+"), ("main+", "ramp+")}


@pytest.mark.parametrize(
    ("contact_point", "rule", "expected_turns"),
    [
        ("start", "RHT", {("1+", "2+"), ("2-", "1-")}),
        ("end", "RHT", {("1+", "2-"), ("2+", "1-")}),
        ("start", "LHT", {("1-", "2-"), ("2+", "1+")}),
        ("end", "LHT", {("1-", "2+"), ("2-", "1+")}),
    ],
)
def test_direct_junction_connects_both_directions(contact_point, rule, expected_turns):
    assert list_turn_names(build_two_way_town(contact_point, rule=rule)) == expected_turns


@pytest.mark.parametrize(
    "shape",
    [
        "<line/>",
        '<arc curvature="0.02"/>',
        '<spiral curvStart="0.01" curvEnd="-0.03"/>',
        '<poly3 a="0" b="0" c="0.005" d="0.0001"/>',
        '<paramPoly3 aU="0" bU="40" cU="-1.05" dU="0" aV="0" bV="0" cV="8" dV="0" pRange="normalized"/>',
        '<paramPoly3 aU="0" bU="1" cU="-0.00066" dU="0" aV="0" bV="0" cV="0.005" dV="0" pRange="arcLength"/>',
    ],
)
def test_connecting_lane_starts_at_the_end_of_its_predecessor(shape):
    road_map = build_two_way_town("start", shape=shape).road_map
    connecting_lanes = [lane for lane in road_map.lanes.values() if lane.is_in_junction]
    assert len(connecting_lanes) == 2
    for lane in connecting_lanes:
        (predecessor_id,) = road_map.driving_graph.predecessors(lane.id)
        assert lane.points[0] == pytest.approx(road_map.lanes[predecessor_id].points[-1], abs=0.05)
