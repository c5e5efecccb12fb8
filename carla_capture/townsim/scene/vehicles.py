"""Vehicle models. Each is centered on the origin, faces +x and stands on z = 0. Coordinates are in meters."""

from functools import cache
from itertools import pairwise

import numpy as np

from carla_capture.townsim.scene.mesh import Material, concatenate_meshes
from carla_capture.townsim.scene.pedestrians import Posture, create_body, get_person_appearance
from carla_capture.townsim.scene.primitives import (
    SIDES,
    create_box,
    create_ellipsoid,
    create_prism,
    create_symmetric_hull,
)
from carla_capture.townsim.scene.textures import Texture
from carla_capture.townsim.scene.vehicle_specs import VEHICLE_SPECS, Cabin, CargoBody, VehicleSpec, VehicleType
from dynafill.recording.labels import Tag

TRIM_COLOR = 0x17171A
HEADLIGHT_COLOR = 0xE6EAF0
TAILLIGHT_COLOR = 0xB01410
LICENSE_PLATE_COLOR = 0xDDDDD0
GLASS_COLOR = 0x141B22
TIRE_COLOR = 0x141414
HUBCAP_COLOR = 0xA8ACB0
CARGO_LIGHTENING_BITS = 0xA0A0A0  # Combined with the body color by bitwise OR, which gives a pale tint of it.
PAINT_GLOSS = 0.7

REAR = -1
FRONT = 1
ENDS = (REAR, FRONT)  # The signs of x.
GROUND_CLEARANCE_M = 0.22
HOOD_HEIGHT_PER_BELTLINE = 0.8
BOX_TRUCK_CABIN_HEIGHT_FRACTION = 0.8
CARGO_FLOOR_Z_M = 0.95
ROOF_CROWN_M = 0.06
PILLAR_SPACING_M = 1.1
PILLAR_RADIUS_M = 0.065
AXLE_POSITIONS = (-0.3, 0.31)  # Fractions of the length.

RIDER_ID_COUNT = 97  # The color of a two-wheeler, modulo this number, selects its rider.
FRAME_TUBE_RADIUS_M = 0.028
TIRE_SEGMENT_COUNT = 10
BICYCLE_WHEEL_RADIUS_M = 0.33
BICYCLE_TIRE_RADIUS_M = 0.03
SCOOTER_WHEEL_RADIUS_M = 0.24
SCOOTER_TIRE_RADIUS_M = 0.08


@cache
def get_vehicle_mesh(blueprint_id: str, color: int) -> np.ndarray:
    """Return the vehicle `blueprint_id`, a key of `VEHICLE_SPECS`, painted in `color` (0xRRGGBB)."""
    spec = VEHICLE_SPECS[blueprint_id]
    paint = Material(spec.tag, color, gloss=PAINT_GLOSS)
    if spec.cabin is None:
        rider = _create_rider(spec, person_id=color % RIDER_ID_COUNT)
        return concatenate_meshes([*_create_two_wheeler(spec, paint), rider])
    return concatenate_meshes(
        [
            _create_body_shell(spec, spec.cabin, paint),
            *_create_fittings(spec, spec.cabin, paint),
            *_create_cargo_body(spec, spec.cabin, paint),
            *_create_cabin(spec, spec.cabin, paint),
            *_create_wheels(spec),
        ]
    )


def _create_body_shell(spec: VehicleSpec, cabin: Cabin, paint: Material) -> np.ndarray:
    """Return the body below the beltline."""
    x = spec.length_m / 2
    y = spec.width_m / 2
    hood_z = HOOD_HEIGHT_PER_BELTLINE * cabin.beltline_m
    floor = [(end * (x - 0.3), y - 0.06, GROUND_CLEARANCE_M) for end in ENDS]
    widest_line = [(end * (x - 0.35), y, 0.62 * cabin.beltline_m) for end in ENDS]
    end_faces = [(end * x, y - 0.2, z) for end in ENDS for z in (0.32, hood_z)]
    trunk_edge = (-x + 0.08, y - 0.14, cabin.beltline_m - 0.03)
    hood_edge = (x - 0.35, y - 0.1, hood_z + 0.06)
    beltline = [
        (position * x, y - 0.07, cabin.beltline_m) for position in (cabin.rear_window_bottom, cabin.windshield_bottom)
    ]
    return create_symmetric_hull([*floor, *widest_line, *end_faces, trunk_edge, hood_edge, *beltline], paint)


def _create_fittings(spec: VehicleSpec, cabin: Cabin, paint: Material) -> list[np.ndarray]:
    """Return the grille, bumpers, license plates, lamps and mirrors."""
    x = spec.length_m / 2
    y = spec.width_m / 2
    hood_z = HOOD_HEIGHT_PER_BELTLINE * cabin.beltline_m
    trim = Material(spec.tag, TRIM_COLOR)
    plate_material = Material(spec.tag, LICENSE_PLATE_COLOR)
    lamp_materials = {
        FRONT: Material(spec.tag, HEADLIGHT_COLOR, gloss=1),
        REAR: Material(spec.tag, TAILLIGHT_COLOR, gloss=1, emission=0.3),
    }

    grille = create_box((x - 0.1, -0.4 * y, hood_z - 0.2), (x + 0.01, 0.4 * y, hood_z - 0.04), trim)
    parts = [grille]
    for end, lamp_material in lamp_materials.items():
        bumper = create_box((end * (x - 0.2), 0.16 - y, 0.24), (end * (x + 0.03), y - 0.16, 0.42), trim)
        license_plate = create_box((end * x, -0.25, 0.42), (end * (x + 0.04), 0.25, 0.53), plate_material)
        parts += [bumper, license_plate]
        for side in SIDES:
            lamp_inner = (end * (x - 0.2), side * 0.5 * y, hood_z - 0.14)
            lamp_outer = (end * (x + 0.01), side * (y - 0.14), hood_z)
            parts.append(create_box(lamp_inner, lamp_outer, lamp_material))
    windshield_x = cabin.windshield_bottom * x
    for side in SIDES:
        mirror_inner = (windshield_x - 0.3, side * (y - 0.1), cabin.beltline_m)
        mirror_outer = (windshield_x - 0.2, side * (y + 0.13), cabin.beltline_m + 0.13)
        parts.append(create_box(mirror_inner, mirror_outer, paint))
    return parts


def _create_cargo_body(spec: VehicleSpec, cabin: Cabin, paint: Material) -> list[np.ndarray]:
    x = spec.length_m / 2
    y = spec.width_m / 2
    cabin_rear_x = cabin.rear_window_bottom * x
    match spec.cargo_body:
        case CargoBody.NONE:
            return []
        case CargoBody.PANEL_VAN:
            ends_x = (-x + 0.03, cabin_rear_x)
            bottom_edge = [(end_x, y - 0.07, cabin.beltline_m - 0.1) for end_x in ends_x]
            top_edge = [(end_x, y - 0.15, spec.height_m) for end_x in ends_x]
            return [create_symmetric_hull(bottom_edge + top_edge, paint)]
        case CargoBody.BOX:
            panels = Material(spec.tag, paint.color | CARGO_LIGHTENING_BITS, Texture.PLANKS, tile_size_m=6.0, gloss=0.2)
            rear_bottom = (-x, -y - 0.03, CARGO_FLOOR_Z_M)
            front_top = (cabin_rear_x - 0.08, y + 0.03, spec.height_m)
            return [create_box(rear_bottom, front_top, panels)]


def _create_cabin(spec: VehicleSpec, cabin: Cabin, paint: Material) -> list[np.ndarray]:
    """Return the windows, the roof and the pillars."""
    half_length_m = spec.length_m / 2
    half_width_m = spec.width_m / 2
    rear_bottom_x = cabin.rear_window_bottom * half_length_m
    rear_top_x = cabin.rear_window_top * half_length_m
    front_top_x = cabin.windshield_top * half_length_m
    front_bottom_x = cabin.windshield_bottom * half_length_m
    roof_inset_m = 0.3 if spec.base_type is VehicleType.CAR else 0.18
    bottom_y = half_width_m - 0.1
    top_y = half_width_m - roof_inset_m
    bottom_z = cabin.beltline_m - 0.01
    top_z = spec.height_m - ROOF_CROWN_M
    if spec.cargo_body is CargoBody.BOX:
        top_z *= BOX_TRUCK_CABIN_HEIGHT_FRACTION

    window_profile = [
        (rear_bottom_x, bottom_y, bottom_z),
        (rear_top_x, top_y, top_z),
        (front_top_x, top_y, top_z),
        (front_bottom_x, bottom_y, bottom_z),
    ]
    roof_profile = [
        (rear_top_x - 0.05, top_y + 0.03, top_z - 0.03),
        (front_top_x + 0.05, top_y + 0.03, top_z - 0.03),
        (rear_top_x + 0.15, top_y - 0.12, top_z + ROOF_CROWN_M),
        (front_top_x - 0.15, top_y - 0.12, top_z + ROOF_CROWN_M),
    ]
    glass = Material(spec.tag, GLASS_COLOR, gloss=1.6)
    parts = [create_symmetric_hull(window_profile, glass), create_symmetric_hull(roof_profile, paint)]

    pillar_count = 2 + int((front_top_x - rear_top_x) / PILLAR_SPACING_M)
    pillar_tops_x = np.linspace(rear_top_x, front_top_x, pillar_count)
    pillar_bottoms_x = [rear_bottom_x, *pillar_tops_x[1:-1], front_bottom_x]
    for bottom_x, top_x in zip(pillar_bottoms_x, pillar_tops_x):
        for side in SIDES:
            pillar_bottom = (bottom_x, side * (bottom_y - 0.02), bottom_z)
            pillar_top = (top_x, side * (top_y - 0.02), top_z)
            parts.append(create_prism(pillar_bottom, pillar_top, PILLAR_RADIUS_M, paint))
    return parts


def _create_wheels(spec: VehicleSpec) -> list[np.ndarray]:
    radius_m = 0.22 + 0.07 * spec.height_m
    y = spec.width_m / 2
    z = radius_m * 0.96  # The polygon's flat side touches the ground.
    rubber = Material(spec.tag, TIRE_COLOR)
    chrome = Material(spec.tag, HUBCAP_COLOR, gloss=0.6)
    parts = []
    for axle_position in AXLE_POSITIONS:
        x = axle_position * spec.length_m
        for side in SIDES:
            tire_inner = (x, side * (y - 0.24), z)
            tire_outer = (x, side * (y + 0.015), z)
            hubcap_outer = (x, side * (y + 0.025), z)
            parts.append(create_prism(tire_inner, tire_outer, radius_m, rubber, side_count=TIRE_SEGMENT_COUNT))
            parts.append(create_prism(tire_outer, hubcap_outer, 0.6 * radius_m, chrome, side_count=7))
    return parts


def _create_two_wheeler(spec: VehicleSpec, paint: Material) -> list[np.ndarray]:
    is_scooter = spec.base_type is VehicleType.MOTORCYCLE
    wheel_radius_m = SCOOTER_WHEEL_RADIUS_M if is_scooter else BICYCLE_WHEEL_RADIUS_M
    tire_radius_m = SCOOTER_TIRE_RADIUS_M if is_scooter else BICYCLE_TIRE_RADIUS_M
    hub_x = spec.length_m / 2 - wheel_radius_m
    rear_hub = (-hub_x, 0, wheel_radius_m)
    front_hub = (hub_x, 0, wheel_radius_m)
    crank = (-0.05, 0, 0.3)
    saddle = (-0.25, 0, 0.92)
    stem = (0.38, 0, 1.02)
    handlebar = ((0.38, -0.28, 1.04), (0.38, 0.28, 1.04))
    tubes = [
        (rear_hub, crank),
        (crank, saddle),
        (saddle, rear_hub),
        (saddle, stem),
        (stem, crank),
        (stem, front_hub),
        handlebar,
    ]
    parts = [create_prism(start, end, FRAME_TUBE_RADIUS_M, paint) for start, end in tubes]

    angles_rad = np.linspace(0, 2 * np.pi, TIRE_SEGMENT_COUNT + 1)
    rim = wheel_radius_m * np.column_stack([np.cos(angles_rad), np.zeros_like(angles_rad), np.sin(angles_rad)])
    rubber = Material(spec.tag, TIRE_COLOR)
    for hub in (rear_hub, front_hub):
        parts += [create_prism(start, end, tire_radius_m, rubber, side_count=3) for start, end in pairwise(rim + hub)]

    if is_scooter:
        engine_cowl = create_ellipsoid((-0.4, 0, 0.58), (0.55, 0.26, 0.32), paint, vertex_count=24)
        leg_shield = create_ellipsoid((0.45, 0, 0.7), (0.16, 0.26, 0.42), paint, vertex_count=24)
        parts += [engine_cowl, leg_shield]
    return parts


def _create_rider(spec: VehicleSpec, person_id: int) -> np.ndarray:
    neck_x = -0.22 + 1.8 * (1.88 - spec.height_m)  # On a lower vehicle, the rider leans further forward.
    posture = Posture(
        pelvis=np.array((-0.25, 0, 0.98)),
        neck=np.array((neck_x, 0, spec.height_m - 0.3)),
        feet=np.array([(0.08, -0.16, 0.42), (-0.12, 0.16, 0.24)]),
        hands=np.array([(0.38, -0.25, 1.06), (0.38, 0.25, 1.06)]),
    )
    return create_body(get_person_appearance(person_id), posture, Tag.RIDER)
