import re

import pytest

from tests.support.maps import (
    build_custom_road_xml,
    build_direct_junction_xml,
    build_lane_xml,
    build_opendrive_xml,
    build_road_xml,
    build_town,
    get_sample_map_path,
)
from town_graphs.catalogue import town_opendrive
from town_graphs.lanes import read_opendrive
from town_graphs.opendrive.normalization import normalize_opendrive

XODR = build_opendrive_xml(build_road_xml(1, 40))


@pytest.mark.parametrize("name", ["Town01", "Town02", "random:3"])
def test_builtin_town_keeps_its_text(name):
    xodr = town_opendrive(name)
    assert normalize_opendrive(xodr).xodr == xodr


@pytest.mark.parametrize("name", ["Town01", "Town03", "borregasave", "fabriksgatan"])
def test_official_map_keeps_its_text(samples_directory, name):
    xodr = get_sample_map_path(samples_directory, name).read_text()
    assert normalize_opendrive(xodr).xodr == xodr


def test_map_with_comments_and_foreign_namespaces_keeps_its_text():
    xodr = XODR.replace("<header/>", '<!-- a -->\r\n<header><v:tool xmlns:v="urn:vendor" v:id="1" /></header>')
    assert normalize_opendrive(xodr).xodr == xodr


def test_normalization_is_idempotent():
    xodr = normalize_opendrive(build_direct_junction_xml()).xodr
    assert normalize_opendrive(xodr) == (xodr, {})


@pytest.mark.parametrize(
    "xodr",
    [
        XODR.replace("<OpenDRIVE", '<OpenDRIVE xmlns="urn:example"'),
        re.sub("(</?)", r"\1od:", XODR).replace("<od:OpenDRIVE", '<od:OpenDRIVE xmlns:od="urn:example"'),
        XODR.replace("OpenDRIVE", "od:OpenDRIVE").replace("<od:OpenDRIVE", '<od:OpenDRIVE xmlns:od="urn:example"'),
        f'\n<?xml version="1.0"?>{XODR}',
        XODR.replace("</lanes>", '</lanes><lanes layer="temporary"><laneSection s="10"/></lanes>'),
    ],
    ids=["default_namespace", "prefix", "root_prefix", "leading_newline", "temporary_layer"],
)
def test_equivalent_document_has_the_same_lane(xodr):
    (lane,) = read_opendrive(xodr).lanes.values()
    assert lane.length_m == pytest.approx(40, abs=0.01)


@pytest.mark.parametrize(
    ("shape", "expected_end"),
    [
        ('<arc curvature="0"/>', (40, 1.75, 0)),
        ('<arc curvature="1e-12"/>', (40, 1.75, 0)),
        ('<spiral curvStart="0" curvEnd="0"/>', (40, 1.75, 0)),
        ('<spiral curvStart="0.025" curvEnd="0.025"/>', (35.13, -17.44, 0)),
    ],
)
def test_degenerate_curve_ends_at_its_exact_position(shape, expected_end):
    (lane,) = build_town(build_custom_road_xml(1, right=build_lane_xml(-1), shape=shape)).road_map.lanes.values()
    assert lane.points[-1] == pytest.approx(expected_end, abs=0.01)
