"""Trees and bushes."""

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.mesh import Material, concatenate_meshes, create_mesh
from carla_capture.townsim.scene.primitives import ORIGIN, create_ellipsoid, create_prism
from carla_capture.townsim.scene.sampling import sample_color
from carla_capture.townsim.scene.textures import Texture
from dynafill.recording.labels import Tag

GREEN_COLORS = (0x4C7030, 0x3B5E2C, 0x667F34, 0x35593A)
AUTUMN_COLORS = (0x9A7A2C, 0x94502A)
CONIFER_COLORS = (0x2C4A30,)
BARK_COLORS = (0x54432F, 0x6E675C)

TREE_HEIGHT_RANGE_M = (5.5, 10)
CONIFER_PROBABILITY = 0.2
CONIFER_TIER_COUNT = 5
CROWN_CLUMP_COUNT = 6
CROWN_SPREAD = (0.9, 0.9, 1.1)  # The largest offset of a clump along x, y and z, in clump radii.
TWIG_COUNT = 16
TWIG_SIZE = 0.2  # In radii of the bush.

# Fractions of the tree's height.
TRUNK_HEIGHT = 0.65
TRUNK_RADIUS = 0.028
CROWN_CENTER_HEIGHT = 0.72
CLUMP_RADIUS_RANGE = (0.13, 0.18)
TIER_BASE_RANGE = (0.3, 0.95)
TIER_HEIGHT = 0.35
TIER_RADIUS = 0.26


def sample_foliage_material(rng: Generator, palette: tuple[int, ...] = GREEN_COLORS) -> Material:
    """Return a leaf material with two colors from `palette`."""
    color = sample_color(rng, palette)
    accent_color = sample_color(rng, palette, jitter=0.2)
    return Material(Tag.VEGETATION, color, Texture.LEAVES, tile_size_m=3.0, accent_color=accent_color)


def create_tree(rng: Generator, autumn_probability: float) -> np.ndarray:
    """Return a tree that stands on the origin. A deciduous one has autumn colors with `autumn_probability`."""
    height_m = rng.uniform(*TREE_HEIGHT_RANGE_M)
    bark = Material(Tag.VEGETATION, sample_color(rng, BARK_COLORS), Texture.WORN, tile_size_m=1.0)
    trunk_top = (0, 0, TRUNK_HEIGHT * height_m)
    trunk = create_prism(ORIGIN, trunk_top, TRUNK_RADIUS * height_m, bark, side_count=6, taper=0.5)
    if rng.random() < CONIFER_PROBABILITY:
        crown = _create_conifer_crown(rng, height_m)
    else:
        crown = _create_deciduous_crown(rng, height_m, autumn_probability)
    return concatenate_meshes([trunk, *crown])


def create_bush(rng: Generator, center: np.ndarray, radius_m: float, foliage: Material) -> np.ndarray:
    """Return a sphere of `foliage` with `radius_m` around `center` [3], with twigs that roughen its silhouette."""
    directions = rng.normal(size=(TWIG_COUNT, 1, 3))
    unit_directions = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    twig_offsets = unit_directions + rng.normal(0, TWIG_SIZE, (TWIG_COUNT, 3, 3))
    twig_vertices = center + radius_m * twig_offsets  # [twig, 3, 3]
    two_sided_twigs = create_mesh(np.concatenate([twig_vertices, twig_vertices[:, ::-1]]), foliage)
    return concatenate_meshes([create_ellipsoid(center, radius_m, foliage), two_sided_twigs])


def _create_conifer_crown(rng: Generator, height_m: float) -> list[np.ndarray]:
    needles = sample_foliage_material(rng, CONIFER_COLORS)
    tiers = []
    for base_fraction in np.linspace(*TIER_BASE_RANGE, CONIFER_TIER_COUNT):
        base = (0, 0, base_fraction * height_m)
        apex = (0, 0, (base_fraction + TIER_HEIGHT) * height_m)
        radius_m = TIER_RADIUS * height_m * (1.2 - base_fraction)
        tiers.append(create_prism(base, apex, radius_m, needles, side_count=8, taper=0.05))
    return tiers


def _create_deciduous_crown(rng: Generator, height_m: float, autumn_probability: float) -> list[np.ndarray]:
    palette = AUTUMN_COLORS if rng.random() < autumn_probability else GREEN_COLORS
    foliage = sample_foliage_material(rng, palette)
    radius_m = height_m * rng.uniform(*CLUMP_RADIUS_RANGE)
    offsets = rng.uniform(-1, 1, (CROWN_CLUMP_COUNT, 3)) * radius_m * CROWN_SPREAD
    centers = offsets + (0, 0, CROWN_CENTER_HEIGHT * height_m)
    return [create_bush(rng, center, radius_m, foliage) for center in centers]
