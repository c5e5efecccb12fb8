"""The geometry and the winding of the primitives."""

import numpy as np
import pytest

from carla_capture.townsim.scene.mesh import Material, compute_normals, transform_mesh
from carla_capture.townsim.scene.primitives import create_box, create_ellipsoid, create_prism, create_ribbon
from dynafill.recording.labels import Tag

MATERIAL = Material(Tag.WALL, 0x808080)


def compute_signed_volume(mesh):
    """Return the enclosed volume, which is positive if the triangles face outward."""
    return np.linalg.det(mesh["vertices"].astype(float)).sum() / 6


@pytest.mark.parametrize(
    ("mesh", "expected_volume"),
    [
        pytest.param(create_box((3, 1, 5), (1, 4, 1), MATERIAL), 24, id="box"),
        pytest.param(create_prism((1, 1, 1), (3, 2, 3), 1, MATERIAL), 6, id="oblique prism"),
        pytest.param(create_prism((1, 1, 3), (1, 1, 0), 1, MATERIAL), 6, id="downward prism"),
        pytest.param(create_ellipsoid((1, 1, 1), (1, 2, 3), MATERIAL, 2000), 8 * np.pi, id="ellipsoid"),
    ],
)
def test_solid_faces_outward_and_has_its_volume(mesh, expected_volume):
    assert compute_signed_volume(mesh) == pytest.approx(expected_volume, rel=0.01)


@pytest.mark.parametrize("facing_z", [1, -1])
def test_ribbon_faces_the_requested_direction(facing_z):
    first_edge = np.array([(0, 0, 0), (1, 0, 0), (2, 1, 0)])
    ribbon = create_ribbon(first_edge, first_edge + (0, 1, 0), MATERIAL, facing=(0, 0, facing_z))
    assert np.sign(compute_normals(ribbon["vertices"])[:, 2]).tolist() == [facing_z] * 4


def test_transform_mesh_rotates_before_it_translates():
    box = create_box((0, 0, 0), (2, 1, 1), MATERIAL)
    vertices = transform_mesh(box, (10, 0, 0), np.pi / 2)["vertices"].reshape(-1, 3)
    np.testing.assert_allclose([vertices.min(axis=0), vertices.max(axis=0)], [(9, 0, 0), (10, 2, 1)], atol=1e-6)
