"""The scene around a single street."""

import numpy as np
import pytest

from carla_capture.townsim.scene.builder import build_scene
from carla_capture.townsim.scene.road_surface import RoadSurface
from dynafill.recording.labels import Tag
from tests.support.maps import build_road_xml, build_town


def build_street_scene(seed):
    """Return the scene of one lane, which covers x from 0 to 80 m and y from 0 to 3.5 m."""
    road_map = build_town(build_road_xml(1, length_m=80)).road_map
    return build_scene(road_map, RoadSurface(road_map), np.random.default_rng(seed))


@pytest.fixture(scope="module")
def scene():
    return build_street_scene(seed=0)


def test_same_seed_gives_an_identical_scene(scene):
    repeated_scene = build_street_scene(seed=0)
    assert np.array_equal(repeated_scene.mesh, scene.mesh)
    assert np.array_equal(repeated_scene.textures, scene.textures)


def test_other_seed_gives_another_scene(scene):
    assert build_street_scene(seed=1).mesh.tobytes() != scene.mesh.tobytes()


def test_lane_is_free_of_obstacles(scene):
    x, y, z = np.moveaxis(scene.mesh["vertices"], -1, 0)  # each [triangle, 3]
    is_above_lane = (x > 0) & (x < 80) & (y > 0) & (y < 3.5) & (z > 0.005) & (z < 2)
    tags = set(scene.mesh["tag"][is_above_lane.any(axis=1)].tolist())
    assert tags <= {Tag.ROAD, Tag.ROAD_LINE}
