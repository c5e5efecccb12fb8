"""Pedestrians and riders. Each model faces +x and stands on z = 0. Coordinates are in meters."""

from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np

from carla_capture.townsim.scene.mesh import Material, concatenate_meshes
from carla_capture.townsim.scene.primitives import SIDES, create_box, create_ellipsoid, create_prism
from carla_capture.townsim.scene.sampling import sample_color, sample_item
from dynafill.recording.labels import Tag

SKIN_COLORS = (0xF1C9A5, 0xD9A577, 0xA9714B, 0x6B4530)
HAIR_COLORS = (0x1C1612, 0x4A2F1B, 0xB08D4F, 0x9A9A9A)
SHIRT_COLORS = (0xC23B32, 0x2D5FA6, 0xE8E4DA, 0x2B2B30, 0x3E7D4F, 0xE0B63C, 0x7B4B94, 0xD9772F, 0x8A8F96, 0xD98AA6)
TROUSER_COLORS = (0x24344F, 0x1E1E22, 0x5A4A38, 0x6B7078, 0x3B5B86, 0xB7A98C)
SHOE_COLOR = 0x202020

APPEARANCE_SEED = 7  # A person looks the same in every town.
CHILD_ID_INTERVAL = 9  # The ids that are multiples of this are children.
CHILD_HEIGHT_RANGE_M = (1.15, 1.4)
ADULT_HEIGHT_RANGE_M = (1.58, 1.92)
GIRTH_RANGE = (0.9, 1.3)

GAIT_PHASE_COUNT = 12  # Meshes for one stride.
STRIDE_LENGTH_M = 1.5
FOOT_SWING_M = 0.33
HAND_SWING_M = 0.22

# The dimensions of a body of the reference height and a girth of 1.
REFERENCE_HEIGHT_M = 1.75
STANDING_PELVIS = (0, 0, 0.92)
STANDING_NECK = (0.02, 0, 1.46)
HEAD_RADII_M = (0.105, 0.095, 0.13)
HAIR_RADII_M = (0.11, 0.105, 0.11)
HIP_HALF_WIDTH_M = 0.08
CHEST_HALF_WIDTH_M = 0.09
SHOULDER_HALF_WIDTH_M = 0.2
THIGH_LENGTH_M = 0.45  # The shin has the same length.
TORSO_RADIUS_M = 0.125
THIGH_RADIUS_M = 0.11
SHIN_RADIUS_M = 0.08
SHOE_RADIUS_M = 0.06
UPPER_ARM_RADIUS_M = 0.065
FOREARM_RADIUS_M = 0.05
COAT_RADIUS_M = 0.26


class Outfit(Enum):
    """The variants of a person's clothing."""

    PLAIN = auto()
    COAT = auto()
    BACKPACK = auto()
    SHORTS = auto()


OUTFIT_CHOICES = (Outfit.PLAIN, Outfit.PLAIN, Outfit.COAT, Outfit.BACKPACK, Outfit.SHORTS)


class PersonAppearance(NamedTuple):
    """The build and the clothing of one person."""

    height_m: float
    girth: float  # A factor on the radii of the torso and the legs.
    skin_color: int
    hair_color: int
    shirt_color: int
    trouser_color: int
    outfit: Outfit


class Posture(NamedTuple):
    """The joint positions of a body of `REFERENCE_HEIGHT_M`. The knees and elbows follow from them."""

    pelvis: np.ndarray  # [3]
    neck: np.ndarray  # [3]
    feet: np.ndarray  # [2, 3], left and right
    hands: np.ndarray  # [2, 3], left and right


@cache
def get_person_appearance(person_id: int) -> PersonAppearance:
    """Return the appearance that `person_id`, a non-negative integer, determines."""
    rng = np.random.default_rng([APPEARANCE_SEED, person_id])
    is_child = person_id % CHILD_ID_INTERVAL == 0
    height_range_m = CHILD_HEIGHT_RANGE_M if is_child else ADULT_HEIGHT_RANGE_M
    return PersonAppearance(
        height_m=rng.uniform(*height_range_m),
        skin_color=sample_color(rng, SKIN_COLORS),
        hair_color=sample_color(rng, HAIR_COLORS),
        shirt_color=sample_color(rng, SHIRT_COLORS),
        trouser_color=sample_color(rng, TROUSER_COLORS),
        girth=rng.uniform(*GIRTH_RANGE),
        outfit=sample_item(rng, OUTFIT_CHOICES),
    )


@cache
def get_pedestrian_mesh(person_id: int, gait_phase: int) -> np.ndarray:
    """Return the person `person_id` at `gait_phase` of a stride, from 0 to `GAIT_PHASE_COUNT` - 1."""
    swing = np.sin(2 * np.pi * gait_phase / GAIT_PHASE_COUNT)
    posture = Posture(
        pelvis=np.array(STANDING_PELVIS),
        neck=np.array(STANDING_NECK),
        feet=np.array([(FOOT_SWING_M * swing * side, 0.1 * side, 0.05) for side in SIDES]),
        hands=np.array([(0.06 - HAND_SWING_M * swing * side, 0.27 * side, 0.82) for side in SIDES]),
    )
    appearance = get_person_appearance(person_id)
    mesh = create_body(appearance, posture, Tag.PEDESTRIAN)
    mesh["vertices"] *= appearance.height_m / REFERENCE_HEIGHT_M
    return mesh


def create_body(appearance: PersonAppearance, posture: Posture, tag: Tag) -> np.ndarray:
    """Return a body of `REFERENCE_HEIGHT_M` with `appearance`, in `posture`, labeled with the semantic `tag`."""
    skin = Material(tag, appearance.skin_color)
    shirt = Material(tag, appearance.shirt_color)
    trousers = Material(tag, appearance.trouser_color)
    shin_material = skin if appearance.outfit is Outfit.SHORTS else trousers
    forearm_material = shirt if appearance.outfit is Outfit.COAT else skin
    girth = appearance.girth

    head = posture.neck + (0.02, 0, 0.16)
    parts = [
        create_ellipsoid(head, HEAD_RADII_M, skin),
        create_ellipsoid(head + (-0.025, 0, 0.04), HAIR_RADII_M, Material(tag, appearance.hair_color)),
    ]
    for side, foot, hand in zip(SIDES, posture.feet, posture.hands):
        hip = posture.pelvis + (0, HIP_HALF_WIDTH_M * side, 0)
        chest = posture.neck + (0, CHEST_HALF_WIDTH_M * side, 0)
        shoulder = posture.neck + (0, SHOULDER_HALF_WIDTH_M * side * girth**0.5, -0.05)
        knee = _compute_knee_position(hip, foot)
        elbow = (shoulder + hand) / 2 - (0.04, 0, 0)
        heel = foot - (0.06, 0, 0)
        toe = foot + (0.17, 0, 0)
        parts += [
            create_prism(hip, chest, TORSO_RADIUS_M * girth, shirt, side_count=6),
            create_prism(hip, knee, THIGH_RADIUS_M * girth, trousers, taper=0.75),
            create_prism(knee, foot, SHIN_RADIUS_M * girth, shin_material, taper=0.75),
            create_prism(heel, toe, SHOE_RADIUS_M, Material(tag, SHOE_COLOR)),
            create_prism(shoulder, elbow, UPPER_ARM_RADIUS_M, shirt),
            create_prism(elbow, hand, FOREARM_RADIUS_M, forearm_material),
        ]
    if appearance.outfit is Outfit.COAT:
        hem = posture.pelvis + (0, 0, -0.35)
        waist = posture.pelvis + (0, 0, 0.15)
        parts.append(create_prism(hem, waist, COAT_RADIUS_M * girth, shirt, side_count=6, taper=0.75))
    if appearance.outfit is Outfit.BACKPACK:
        parts.append(create_box(posture.neck + (-0.32, -0.15, -0.45), posture.neck + (-0.1, 0.15, -0.05), trousers))
    return concatenate_meshes(parts)


def _compute_knee_position(hip: np.ndarray, foot: np.ndarray) -> np.ndarray:
    """Return the midpoint of `hip` and `foot`, moved forward and upward by more as the leg is more bent."""
    squared_bend_m2 = THIGH_LENGTH_M**2 - np.sum((hip - foot) ** 2) / 4
    bend_m = np.sqrt(max(0.002, squared_bend_m2))
    return (hip + foot) / 2 + (0.6 * bend_m, 0, 0.2 * bend_m)
