"""The light of street lamps and of one pair of headlights. Neither casts shadows."""

import numpy as np
import warp as wp
from scipy.spatial import KDTree

from carla_capture.townsim.render.kernel_math import clamp_value, select_max
from carla_capture.townsim.scene.mesh import find_colored_triangles
from carla_capture.townsim.scene.props import LANTERN
from dynafill.recording.labels import Tag

wp.set_module_options({"enable_backward": False})

LAMP_COLOR = wp.vec3(1.0, 0.72, 0.42)
LAMP_INTENSITY_M2 = 42.0  # The irradiance at a distance of 1 m, in the units in which the sun's is about 2.
LAMP_RADIUS_M = 24.0  # The light fades to 0 at this distance.
LAMP_SOFTENING_M2 = 0.05
LAMP_SCATTER = 0.06  # The fraction that reaches a surface of any orientation, so that the lantern itself glows.
LAMPS_PER_CELL = 6
CELL_SIZE_M = 4.0
MAX_GRID_SIDE = 512  # A larger map gets larger cells.
MAX_LANTERN_SIZE_M = 1.0
UNUSED_LAMP_POSITION_M = (0.0, 0.0, 1.0e6)

BEAM_COLOR = wp.vec3(0.95, 0.97, 1.0)
BEAM_INTENSITY_M2 = 260.0
BEAM_SOFTENING_M2 = 90.0
BEAM_HALF_WIDTH = 0.8  # This and the next two are tangents of angles from the vehicle's heading.
BEAM_CUTOFF = 0.06
BEAM_CUTOFF_SOFTNESS = 0.16
BEAM_GRAZING_GAIN = 0.3  # Asphalt reflects more toward a low light than a diffuse surface would.
BEAM_OFFSET_M = (2.2, 0.0, 0.7)  # From the vehicle's origin.


@wp.struct
class NightLights:
    """The street lamps, by the cell of a horizontal grid that they light, and the headlights."""

    lamp_brightness: float  # 0 by day, and 1 at night
    grid_origin_m: wp.vec2
    cells_per_m: float
    lamp_positions_m: wp.array3d[wp.vec3]  # [x cell, y cell, LAMPS_PER_CELL], the nearest first
    beam_origin_m: wp.vec3
    beam_direction: wp.vec3  # a horizontal unit vector, or zero without headlights


def place_street_lamps(lights: NightLights, static_mesh: np.ndarray) -> None:
    """Fill the grid of `lights` with the lanterns of `static_mesh`."""
    positions_m = _find_lantern_positions_m(static_mesh)  # [L, 3]
    vertices_m = positions_m if len(positions_m) else np.zeros((1, 3))
    origin_m = vertices_m[:, :2].min(axis=0) - LAMP_RADIUS_M
    extent_m = vertices_m[:, :2].max(axis=0) + LAMP_RADIUS_M - origin_m
    cell_size_m = max(CELL_SIZE_M, extent_m.max() / MAX_GRID_SIDE)
    cell_indices = np.indices(np.ceil(extent_m / cell_size_m).astype(int)).transpose(1, 2, 0)  # [X, Y, 2]
    cell_centers_m = origin_m + (cell_indices + 0.5) * cell_size_m
    _, lamp_indices = KDTree(positions_m[:, :2]).query(cell_centers_m, LAMPS_PER_CELL)  # L for a missing neighbor
    padded_positions_m = np.vstack([positions_m, UNUSED_LAMP_POSITION_M])
    lights.grid_origin_m = wp.vec2(origin_m)
    lights.cells_per_m = float(1 / cell_size_m)
    lights.lamp_positions_m = wp.array(padded_positions_m[lamp_indices], dtype=wp.vec3)


def aim_headlights(lights: NightLights, world_from_vehicle: np.ndarray | None) -> None:
    """Give `lights` the beams of the vehicle at `world_from_vehicle` [4, 4], or none if that is None."""
    lights.beam_direction = wp.vec3(0.0)
    if world_from_vehicle is not None:
        lights.beam_origin_m = wp.vec3(world_from_vehicle[:3] @ (*BEAM_OFFSET_M, 1))
        lights.beam_direction = wp.vec3(world_from_vehicle[:3, 0])


def _find_lantern_positions_m(mesh: np.ndarray) -> np.ndarray:
    """Return the center [L, 3] of each lantern in `mesh`, whose triangles are consecutive."""
    poles = mesh[mesh["tag"] == Tag.POLE]
    centroids_m = poles["vertices"][find_colored_triangles(poles, LANTERN.color)].mean(axis=1)  # [T, 3]
    steps_m = np.linalg.norm(np.diff(centroids_m, axis=0, prepend=np.inf), axis=1)
    start_indices = np.flatnonzero(steps_m > MAX_LANTERN_SIZE_M)
    triangle_counts = np.diff(start_indices, append=len(centroids_m))
    return np.add.reduceat(centroids_m, start_indices) / triangle_counts[:, None]


@wp.func
def _compute_lamp_irradiance(lights: NightLights, point: wp.vec3, normal: wp.vec3) -> float:
    cell = (wp.vec2(point[0], point[1]) - lights.grid_origin_m) * lights.cells_per_m
    x_index = int(clamp_value(cell[0], 0.0, float(lights.lamp_positions_m.shape[0] - 1)))
    y_index = int(clamp_value(cell[1], 0.0, float(lights.lamp_positions_m.shape[1] - 1)))
    irradiance = float(0.0)
    for slot in range(LAMPS_PER_CELL):
        to_lamp_m = lights.lamp_positions_m[x_index, y_index, slot] - point
        squared_distance_m2 = wp.length_sq(to_lamp_m) + LAMP_SOFTENING_M2
        direction = to_lamp_m / wp.sqrt(squared_distance_m2)
        direct = select_max(wp.dot(normal, direction), 0.0) * select_max(direction[2], 0.0)  # A lamp shines downward.
        fade = select_max(1.0 - squared_distance_m2 / (LAMP_RADIUS_M * LAMP_RADIUS_M), 0.0)
        irradiance += (direct + LAMP_SCATTER) * fade / squared_distance_m2
    return irradiance * LAMP_INTENSITY_M2


@wp.func
def _compute_beam_irradiance(lights: NightLights, point: wp.vec3, normal: wp.vec3) -> float:
    offset_m = point - lights.beam_origin_m
    forward_m = wp.dot(offset_m, lights.beam_direction)
    if forward_m <= 0.0:
        return 0.0
    tangents = offset_m / forward_m - lights.beam_direction
    sideways = wp.length(wp.vec2(tangents[0], tangents[1]))
    horizontal_weight = 1.0 - wp.smoothstep(0.0, BEAM_HALF_WIDTH, sideways)
    vertical_weight = 1.0 - wp.smoothstep(BEAM_CUTOFF - BEAM_CUTOFF_SOFTNESS, BEAM_CUTOFF, tangents[2])
    incidence = select_max(-wp.dot(normal, wp.normalize(offset_m)), 0.0) + BEAM_GRAZING_GAIN
    intensity_m2 = BEAM_INTENSITY_M2 * horizontal_weight * vertical_weight
    return intensity_m2 * incidence / (wp.length_sq(offset_m) + BEAM_SOFTENING_M2)


@wp.func
def compute_night_irradiance(lights: NightLights, point: wp.vec3, normal: wp.vec3) -> wp.vec3:
    """Return the irradiance from `lights` at `point` of a surface with `normal`."""
    lamplight = LAMP_COLOR * _compute_lamp_irradiance(lights, point, normal)
    beam_light = BEAM_COLOR * _compute_beam_irradiance(lights, point, normal)
    return (lamplight + beam_light) * lights.lamp_brightness
