"""Street furniture. Each model stands on the origin and faces +x. Coordinates are in meters."""

from functools import cache

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.mesh import Material, concatenate_meshes
from carla_capture.townsim.scene.primitives import ORIGIN, create_box, create_ellipsoid, create_panel, create_prism
from carla_capture.townsim.scene.sampling import sample_color, sample_item
from carla_capture.townsim.scene.textures import Texture
from dynafill.recording.labels import Tag
from town_graphs.signal_control import TrafficLightState

STEEL = Material(Tag.POLE, 0x7C8084, gloss=0.2)
DARK_STEEL = Material(Tag.POLE, 0x2E3432, gloss=0.2)

LAMP_HEIGHT_RANGE_M = (5, 7.5)
LAMP_ARM_LENGTH_RANGE_M = (0.7, 1.8)
LAMP_ARM_RISE_M = 0.35
LANTERN_RADII_M = (0.18, 0.42, 0.11)
LANTERN = Material(Tag.POLE, 0xD8D8D0)

SIGN_FACES = (
    Material(Tag.TRAFFIC_SIGN, 0xC81E1E, Texture.SPEED_LIMIT_SIGN),
    Material(Tag.TRAFFIC_SIGN, 0x1F52A8, Texture.PARKING_SIGN),
    Material(Tag.TRAFFIC_SIGN, 0x1E7A46, Texture.BUS_STOP_SIGN),
)
SIGN_BACK = Material(Tag.TRAFFIC_SIGN, 0x85888C)
SIGN_POLE_HEIGHT_M = 2.7
ROUND_SIGN_CENTER_Z_M = 2.4
ROUND_SIGN_RADIUS_M = 0.36
SQUARE_SIGN_BOTTOM_Z_M = 2.1
SQUARE_SIGN_SIZE_M = 0.6

TRASH_CAN_COLORS = (0x2F5A3C, 0x44484C)
CABINET_COLORS = (0x9AA09A, 0xC9A227)
BENCH_WOOD = Material(Tag.STATIC, 0x7A5634, Texture.WORN)
BENCH_IRON = Material(Tag.STATIC, 0x2A2A2A)
HYDRANT_PAINT = Material(Tag.STATIC, 0xB5281E, gloss=0.3)

SIGNAL_MAST_HEIGHT_M = 5.4
SIGNAL_ARM_Z_M = 5.3
SIGNAL_ARM_LENGTH_M = 2.6
SIGNAL_HEAD_CENTERS_YZ_M = ((0.0, 2.9), (2.5, 4.9))  # One head on the mast and one over the road.
SIGNAL_LENS_RADIUS_M = 0.13
SIGNAL_HOUSING = Material(Tag.TRAFFIC_LIGHT, 0x1B1C1B)
UNLIT_LENS = Material(Tag.TRAFFIC_LIGHT, 0x34342F)
LIT_LENS_EMISSION = 3.0
# The color of each lens when it is lit, and its height above the center of the head.
SIGNAL_LENSES = {
    TrafficLightState.RED: (0xFF2A1A, 0.32),
    TrafficLightState.YELLOW: (0xFFB81A, 0.0),
    TrafficLightState.GREEN: (0x22F07A, -0.32),
}


def create_street_lamp(rng: Generator) -> np.ndarray:
    """Return a street lamp whose arm extends to -y."""
    height_m = rng.uniform(*LAMP_HEIGHT_RANGE_M)
    steel = sample_item(rng, (STEEL, DARK_STEEL))
    arm_length_m = rng.uniform(*LAMP_ARM_LENGTH_RANGE_M)
    pole_top = (0, 0, height_m)
    lantern_center = (0, -arm_length_m, height_m + LAMP_ARM_RISE_M)
    pole = create_prism(ORIGIN, pole_top, 0.1, steel, side_count=6, taper=0.6)
    arm = create_prism(pole_top, lantern_center, 0.05, steel)
    lantern = create_ellipsoid(lantern_center, LANTERN_RADII_M, LANTERN)
    return concatenate_meshes([pole, arm, lantern])


def create_road_sign(rng: Generator) -> np.ndarray:
    """Return a pole with one of `SIGN_FACES`."""
    face = sample_item(rng, SIGN_FACES)
    pole = create_prism(ORIGIN, (0, 0, SIGN_POLE_HEIGHT_M), 0.045, STEEL, side_count=5)
    plate = _create_round_plate(face) if face.texture == Texture.SPEED_LIMIT_SIGN else _create_square_plate(face)
    return concatenate_meshes([pole, plate])


def create_small_prop(rng: Generator) -> np.ndarray:
    """Return a trash can, a bench, a hydrant or a utility cabinet."""
    create_prop = sample_item(rng, (_create_trash_can, _create_bench, _create_hydrant, _create_cabinet))
    return create_prop(rng)


@cache
def get_traffic_light_mesh(state: int) -> np.ndarray:
    """Return a traffic light whose arm extends to +y. It is unlit unless `state` is a `TrafficLightState`."""
    mast = create_prism(ORIGIN, (0, 0, SIGNAL_MAST_HEIGHT_M), 0.09, DARK_STEEL, side_count=6)
    arm = create_prism((0, 0, SIGNAL_ARM_Z_M), (0, SIGNAL_ARM_LENGTH_M, SIGNAL_ARM_Z_M), 0.06, DARK_STEEL)
    parts = [mast, arm]
    for y, z in SIGNAL_HEAD_CENTERS_YZ_M:
        parts.append(create_box((0.05, y - 0.19, z - 0.52), (0.3, y + 0.19, z + 0.52), SIGNAL_HOUSING))
        for lens_state, (color, offset_z_m) in SIGNAL_LENSES.items():
            lit_lens = Material(Tag.TRAFFIC_LIGHT, color, emission=LIT_LENS_EMISSION)
            lens = lit_lens if lens_state == state else UNLIT_LENS
            lens_z = z + offset_z_m
            parts.append(create_prism((0.3, y, lens_z), (0.33, y, lens_z), SIGNAL_LENS_RADIUS_M, lens, side_count=6))
    return concatenate_meshes(parts)


def _create_round_plate(face: Material) -> np.ndarray:
    z = ROUND_SIGN_CENTER_Z_M
    plate = create_prism((0.05, 0, z), (0.07, 0, z), ROUND_SIGN_RADIUS_M, face, side_count=12)
    # One tile covers the plate. For a viewer in front of it, u increases to the right, which is -y.
    offsets_yz_m = plate["vertices"][..., 1:] - (0, z)  # [n, 3, 2]
    diameter_m = 2 * ROUND_SIGN_RADIUS_M
    plate["uv"] = offsets_yz_m.swapaxes(1, 2) / [[-diameter_m], [diameter_m]] + 0.5
    return plate


def _create_square_plate(face: Material) -> np.ndarray:
    y = SQUARE_SIGN_SIZE_M / 2
    z = SQUARE_SIGN_BOTTOM_Z_M
    back = create_box((0.04, -y, z), (0.06, y, SIGN_POLE_HEIGHT_M), SIGN_BACK)
    front = create_panel((0.07, y, z), (0.07, -y, z), SQUARE_SIGN_SIZE_M, face)
    return concatenate_meshes([back, front])


def _create_trash_can(rng: Generator) -> np.ndarray:
    paint = Material(Tag.STATIC, sample_color(rng, TRASH_CAN_COLORS))
    return create_prism(ORIGIN, (0, 0, 0.9), 0.24, paint, side_count=8, taper=1.15)


def _create_bench(_rng: Generator) -> np.ndarray:
    seat = create_box((-0.8, -0.2, 0.4), (0.8, 0.2, 0.46), BENCH_WOOD)
    backrest = create_box((-0.8, 0.18, 0.55), (0.8, 0.23, 0.85), BENCH_WOOD)
    legs = [create_box((x, -0.18, 0), (x + 0.06, 0.22, 0.55), BENCH_IRON) for x in (-0.7, 0.64)]
    return concatenate_meshes([seat, backrest, *legs])


def _create_hydrant(_rng: Generator) -> np.ndarray:
    barrel = create_prism(ORIGIN, (0, 0, 0.65), 0.11, HYDRANT_PAINT, side_count=6)
    cap = create_ellipsoid((0, 0, 0.66), 0.14, HYDRANT_PAINT)
    return concatenate_meshes([barrel, cap])


def _create_cabinet(rng: Generator) -> np.ndarray:
    paint = Material(Tag.STATIC, sample_color(rng, CABINET_COLORS), Texture.WORN)
    return create_box((-0.4, -0.18, 0), (0.4, 0.18, 1.2), paint)
