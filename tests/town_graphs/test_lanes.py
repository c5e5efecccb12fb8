import pytest

from tests.support.maps import build_opendrive_xml, build_road_xml
from town_graphs import TownError
from town_graphs.lanes import read_opendrive


@pytest.mark.parametrize(
    ("roads", "expected_message"),
    [
        pytest.param([build_road_xml(1, "1e12")], "5,000 km", id="long"),
        pytest.param([build_road_xml(1, "nan")], "5,000 km", id="nan"),
        pytest.param([build_road_xml(1, 50, start=("5e6", 0, 0))], "its origin", id="distant"),
        pytest.param([build_road_xml(1, 50), build_road_xml(2, 50, start=(41_000, 0, 0))], "40 km wide", id="wide"),
    ],
)
def test_read_opendrive_rejects_oversized_map(roads, expected_message):
    with pytest.raises(TownError, match=expected_message):
        read_opendrive(build_opendrive_xml(*roads))
