"""The vehicle models."""

import numpy as np
import pytest

from carla_capture.townsim.scene.vehicle_specs import VEHICLE_COLORS, VEHICLE_SPECS
from carla_capture.townsim.scene.vehicles import get_vehicle_mesh
from dynafill.recording.labels import Tag


@pytest.mark.parametrize("blueprint_id", VEHICLE_SPECS)
def test_vehicle_mesh_fits_its_bounding_box(blueprint_id):
    spec = VEHICLE_SPECS[blueprint_id]
    vertices = get_vehicle_mesh(blueprint_id, VEHICLE_COLORS[0])["vertices"].reshape(-1, 3)
    min_corner = (-spec.length_m / 2, -spec.width_m / 2, 0)
    max_corner = (spec.length_m / 2, spec.width_m / 2, spec.height_m)
    mirror_tolerance_m = 0.15
    np.testing.assert_allclose(vertices.min(axis=0), min_corner, atol=mirror_tolerance_m)
    np.testing.assert_allclose(vertices.max(axis=0), max_corner, atol=mirror_tolerance_m)


@pytest.mark.parametrize(
    ("blueprint_id", "expected_tags"),
    [
        ("vehicle.audi.a2", {Tag.CAR}),
        ("vehicle.mercedes.sprinter", {Tag.TRUCK}),
        ("vehicle.bh.crossbike", {Tag.BICYCLE, Tag.RIDER}),
    ],
)
def test_vehicle_mesh_has_the_tags_of_its_type(blueprint_id, expected_tags):
    assert set(get_vehicle_mesh(blueprint_id, VEHICLE_COLORS[0])["tag"].tolist()) == expected_tags
