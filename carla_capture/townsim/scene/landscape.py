"""The grass of a town, and the plain and the hills around it."""

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.mesh import Material
from carla_capture.townsim.scene.primitives import create_ellipsoid, create_ribbon
from carla_capture.townsim.scene.sampling import sample_color
from carla_capture.townsim.scene.terrain import Terrain
from carla_capture.townsim.scene.textures import Texture
from carla_capture.townsim.scene.vegetation import GREEN_COLORS
from dynafill.recording.labels import Tag

DRY_GRASS_COLORS = (0x7C7A44,)
PLAIN_MARGIN_M = 1500  # Beyond the largest depth that a camera encodes.
HILL_COUNT = 21
HILL_RADIUS_RANGE_M = (120, 220)
HILL_HEIGHT_RANGE_M = (20, 70)
HILL_CENTER_DEPTH_M = 5
HILL_VERTEX_COUNT = 120


def create_landscape(
    terrain: Terrain, min_corner: np.ndarray, max_corner: np.ndarray, rng: Generator
) -> list[np.ndarray]:
    """Return the surface of `terrain`, and a plain and a ring of hills around `min_corner` and `max_corner` [2]."""
    grass_color = sample_color(rng, GREEN_COLORS)
    dry_grass_color = sample_color(rng, DRY_GRASS_COLORS)
    grass = Material(Tag.TERRAIN, grass_color, Texture.GRASS, tile_size_m=7.0, accent_color=dry_grass_color)
    forest = grass._replace(texture=Texture.LEAVES, tile_size_m=90.0)

    min_x, min_y = min_corner - PLAIN_MARGIN_M
    max_x, max_y = max_corner + PLAIN_MARGIN_M
    z = terrain.base_height_m
    plain = create_ribbon([(min_x, min_y, z), (max_x, min_y, z)], [(min_x, max_y, z), (max_x, max_y, z)], grass)
    parts = [terrain.create_mesh(grass), plain]

    town_center = (min_corner + max_corner) / 2
    town_radius_m = np.hypot(*(max_corner - min_corner)) / 2
    for angle_rad in np.linspace(0, 2 * np.pi, HILL_COUNT + 1)[1:]:
        radius_m = rng.uniform(*HILL_RADIUS_RANGE_M)
        height_m = rng.uniform(*HILL_HEIGHT_RANGE_M)
        direction = np.array([np.cos(angle_rad), np.sin(angle_rad)])
        x, y = town_center + (town_radius_m + radius_m) * direction
        center = (x, y, z - HILL_CENTER_DEPTH_M)
        parts.append(create_ellipsoid(center, (radius_m, radius_m, height_m), forest, HILL_VERTEX_COUNT))
    return parts
