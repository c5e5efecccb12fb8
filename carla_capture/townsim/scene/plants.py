"""Finds the trees and hedges in a scene's static mesh, so that a server can list, vary and remove them."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.mesh import concatenate_meshes
from dynafill.recording.labels import Tag

MAX_TRIANGLE_GAP_M = 6.0  # Consecutive triangles that are further apart horizontally belong to different plants.
MAX_SHIFT_M = 1.0
HEIGHT_FACTOR_RANGE = (0.7, 1.3)


class Plant(NamedTuple):
    """A tree or a hedge, with its axis-aligned bounding box."""

    triangle_slice: slice  # of the static mesh
    min_corner_m: np.ndarray  # [3]
    max_corner_m: np.ndarray  # [3]


def find_plants(mesh: np.ndarray) -> list[Plant]:
    """Return each run of adjacent triangles of `mesh` that are tagged as vegetation."""
    indices = np.flatnonzero(mesh["tag"] == Tag.VEGETATION)  # [n]
    if len(indices) == 0:
        return []
    vertices = mesh["vertices"][indices]  # [n, 3, 3]
    gaps_m = np.linalg.norm(np.diff(vertices[:, 0, :2], axis=0), axis=1)  # [n - 1]
    is_boundary = (np.diff(indices) > 1) | (gaps_m > MAX_TRIANGLE_GAP_M)
    run_starts = np.flatnonzero(np.append(True, is_boundary))  # [plant]
    run_ends = np.flatnonzero(np.append(is_boundary, True))  # [plant], inclusive
    points = vertices.reshape(-1, 3)  # [3n, 3]
    min_corners_m = np.minimum.reduceat(points, 3 * run_starts)
    max_corners_m = np.maximum.reduceat(points, 3 * run_starts)
    triangle_slices = map(slice, indices[run_starts], indices[run_ends] + 1)
    return list(map(Plant, triangle_slices, min_corners_m, max_corners_m))


def randomize_plants(mesh: np.ndarray, plants: list[Plant], rng: Generator) -> np.ndarray:
    """Return a copy of `mesh` in which `rng` has changed the position and the height of each of `plants`."""
    result = concatenate_meshes([mesh])
    for plant in plants:
        vertices = result["vertices"][plant.triangle_slice]  # [n, 3, 3], a view
        base_height_m = plant.min_corner_m[2]
        vertices[..., :2] += rng.uniform(-MAX_SHIFT_M, MAX_SHIFT_M, size=2)
        vertices[..., 2] = base_height_m + (vertices[..., 2] - base_height_m) * rng.uniform(*HEIGHT_FACTOR_RANGE)
    return result


def remove_plants(mesh: np.ndarray, plants: list[Plant]) -> np.ndarray:
    """Return a copy of `mesh` without `plants`."""
    is_kept = np.ones(len(mesh), bool)
    for plant in plants:
        is_kept[plant.triangle_slice] = False
    return mesh[is_kept]
