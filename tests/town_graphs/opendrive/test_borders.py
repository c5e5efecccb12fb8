import pytest

from tests.support.maps import build_custom_road_xml, build_lane_xml, build_record_xml, build_town
from town_graphs.lanes import LaneId


@pytest.mark.parametrize(("side", "sign"), [("left", 1), ("right", -1), ("right", 1)])
@pytest.mark.parametrize("inner_tag", ["border", "width"])
def test_width_is_the_distance_between_borders(side, sign, inner_tag):
    inner_sign = sign if inner_tag == "border" else 1
    inner_records = build_record_xml(inner_tag, 3 * inner_sign)
    inner_records += build_record_xml(inner_tag, 3 * inner_sign, 0.05 * inner_sign, start_m=20)
    outer_records = build_record_xml("border", 6 * sign, 0.1 * sign)
    number = 1 if side == "left" else -1
    lanes = build_lane_xml(2 * number, records=outer_records) + build_lane_xml(number, records=inner_records)

    outer_lane = build_town(build_custom_road_xml(1, **{side: lanes})).road_map.lanes[LaneId(1, 0, 2 * number)]
    s_m = outer_lane.points[:, 0]
    assert outer_lane.width_m == pytest.approx(3 + 0.1 * s_m - 0.05 * (s_m - 20).clip(0), abs=0.001)


def test_width_takes_precedence_over_border():
    records = build_record_xml("width", 3) + build_record_xml("border", -5)
    (lane,) = build_town(build_custom_road_xml(1, right=build_lane_xml(-1, records=records))).road_map.lanes.values()
    assert lane.width_m == pytest.approx(3)
