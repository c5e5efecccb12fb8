import numpy as np
import pytest
from scipy.spatial import KDTree

from carla_capture.townsim.simulation.town import Town
from dynafill.recording.labels import Tag
from tests.support.maps import build_opendrive_xml, build_road_xml


@pytest.fixture(scope="module")
def overpass_town():
    """A road that crosses another 7 m above it."""
    lower_road = build_road_xml(1, 200, lane_count=2, start=(-100, 0, 0))
    upper_road = build_road_xml(2, 200, start=(0, -100, 1.5), height_m=7)
    return Town("overpass", build_opendrive_xml(lower_road, upper_road), scenery_seed=0)


def get_vertices(town, tag):
    mesh = town.scene.mesh
    return mesh["vertices"][mesh["tag"] == tag].reshape(-1, 3)


def test_overpass_leaves_both_roads_clear(overpass_town):
    vertices = overpass_town.scene.mesh["vertices"]  # [triangles, 3, 3]
    scenery_points = np.vstack([vertices.reshape(-1, 3), vertices.mean(axis=1)])
    vehicle_centers = KDTree(overpass_town.road_surface.points + (0, 0, 1.1))
    assert not vehicle_centers.query_ball_point(scenery_points, 1.0).any()


def test_overpass_has_deck(overpass_town):
    distance_m, _ = KDTree(get_vertices(overpass_town, Tag.BRIDGE)).query((1.75, 3.5, 6))
    assert distance_m < 6


def test_overpass_has_piers(overpass_town):
    assert get_vertices(overpass_town, Tag.BRIDGE)[:, 2].min() < 3


def test_overpass_has_embankment(overpass_town):
    distance_m, _ = KDTree(get_vertices(overpass_town, Tag.TERRAIN)).query((7.4, -80, 7))
    assert distance_m < 4
