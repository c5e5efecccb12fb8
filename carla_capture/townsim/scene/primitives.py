"""The surfaces and solids from which all models are assembled. Each function returns a mesh in its `material`."""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from carla_capture.townsim.scene.mesh import UP, Material, compute_normals, create_mesh

ORIGIN = (0, 0, 0)
SIDES = (-1, 1)  # The signs of y on the left and on the right of a model that faces +x.


def create_ribbon(
    first_edge: ArrayLike, second_edge: ArrayLike, material: Material, facing: ArrayLike = UP
) -> np.ndarray:
    """Return the surface between the polylines `first_edge` and `second_edge` [..., n, 3], two triangles a segment.

    It is visible from the direction `facing`: [3], or [segment, 3].
    """
    first = np.asarray(first_edge, float)
    second = np.asarray(second_edge, float)
    quad_corners = [first[..., :-1, :], first[..., 1:, :], second[..., 1:, :], second[..., :-1, :]]
    quads = np.stack(quad_corners, axis=-2).reshape(-1, 4, 3)  # [segment, 4, 3]
    vertices = quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, 3)  # [2 × segment, 3, 3]
    quad_directions = np.broadcast_to(np.asarray(facing), (len(quads), 3))
    return create_mesh(_orient_triangles(vertices, quad_directions.repeat(2, axis=0)), material)


def create_panel(
    bottom_left: ArrayLike,
    bottom_right: ArrayLike,
    height_m: float,
    material: Material,
    tile_counts: ArrayLike = (1, 1),
) -> np.ndarray:
    """Return a one-sided vertical rectangle of `height_m`, with the corners `bottom_left` and `bottom_right` [3].

    Left and right are as seen from the visible side. The texture repeats `tile_counts` (horizontal, vertical) times.
    """
    left = np.asarray(bottom_left)
    right = np.asarray(bottom_right)
    rise = height_m * UP
    corners = np.array([left, right, right + rise, left + rise])  # [4, 3]
    uv = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * np.asarray(tile_counts)  # [4, 2]
    corner_indices = [[0, 2, 1], [0, 3, 2]]
    return create_mesh(corners[corner_indices], material, uv[corner_indices])


def create_convex_hull(points: ArrayLike, material: Material) -> np.ndarray:
    """Return the convex hull of `points` [n, 3]."""
    return create_mesh(_triangulate_hull(np.asarray(points, float)), material)


def create_symmetric_hull(points: ArrayLike, material: Material) -> np.ndarray:
    """Return the convex hull of `points` [n, 3] and of their reflections in the plane y = 0."""
    points = np.asarray(points)
    return create_convex_hull(np.concatenate([points, points * (1, -1, 1)]), material)


def create_box(corner: ArrayLike, opposite_corner: ArrayLike, material: Material) -> np.ndarray:
    """Return the axis-aligned box between `corner` and `opposite_corner` [3]."""
    first = np.asarray(corner)
    second = np.asarray(opposite_corner)
    min_corner = np.minimum(first, second)
    size = np.abs(second - first)
    return create_mesh(min_corner + _get_unit_cube() * size, material)


def create_prism(
    start: ArrayLike, end: ArrayLike, radius_m: float, material: Material, side_count: int = 4, taper: float = 1.0
) -> np.ndarray:
    """Return a regular prism with `side_count` sides around the axis from `start` to `end` [3].

    Its circumradius is `radius_m` at `start`, and `taper` times that at `end`.
    """
    start = np.asarray(start, float)
    axis = end - start
    x, y, z = axis
    is_vertical = x == 0 and y == 0
    normal = np.array([1.0, 0.0, 0.0]) if is_vertical else np.array([-y, x, 0.0])
    binormal = np.array([-z * normal[1], z * normal[0], x * normal[1] - y * normal[0]])  # axis × normal
    radial_x = normal * radius_m / np.sqrt(normal @ normal)
    radial_y = binormal * radius_m / np.sqrt(binormal @ binormal)
    basis = np.array([radial_x, radial_y, axis])  # [3, 3]
    return create_mesh(start + _get_unit_prism(side_count, taper) @ basis, material)


def create_ellipsoid(center: ArrayLike, radii_m: ArrayLike, material: Material, vertex_count: int = 14) -> np.ndarray:
    """Return an ellipsoid of `vertex_count` vertices around `center` [3], with `radii_m` [3] or one radius."""
    return create_mesh(np.asarray(center) + _get_unit_sphere(vertex_count) * np.asarray(radii_m), material)


def _orient_triangles(vertices: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Reverse the winding of those triangles `vertices` [n, 3, 3] that face away from `directions` [n, 3]."""
    is_reversed = (compute_normals(vertices) * directions).sum(axis=1) < 0
    return np.where(is_reversed[:, None, None], vertices[:, ::-1], vertices)


def _triangulate_hull(points: np.ndarray) -> np.ndarray:
    hull = ConvexHull(points)
    outward_normals = hull.equations[:, :3]
    return _orient_triangles(points[hull.simplices], outward_normals)


@cache
def _get_unit_cube() -> np.ndarray:
    corners = list(product((0.0, 1.0), repeat=3))
    return _triangulate_hull(np.array(corners))


@cache
def _get_unit_prism(side_count: int, taper: float) -> np.ndarray:
    angles_rad = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    base = np.column_stack([np.cos(angles_rad), np.sin(angles_rad), np.zeros(side_count)])
    return _triangulate_hull(np.concatenate([base, base * taper + UP]))


@cache
def _get_unit_sphere(vertex_count: int) -> np.ndarray:
    """Return the hull of a Fibonacci lattice."""
    z = np.linspace(-1, 1, 2 * vertex_count + 1)[1::2]
    angles_rad = np.arange(vertex_count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - z * z)
    return _triangulate_hull(np.column_stack([radii * np.cos(angles_rad), radii * np.sin(angles_rad), z]))
