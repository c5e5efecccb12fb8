"""Placement of parked cars. They are not part of the static mesh, because a client can hide them."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.curbs import PARKING_BAY_WIDTH_M, Curb
from carla_capture.townsim.scene.sampling import sample_item
from carla_capture.townsim.scene.vehicle_specs import VEHICLE_COLORS, VEHICLE_SPECS

OCCUPANCY_PROBABILITY = 0.6
MAX_CAR_WIDTH_M = 2.0
CAR_SPACING_M = 1.9
CURB_CLEARANCE_M = 0.05
YAW_JITTER_DEG = 1.0
PARKABLE_BLUEPRINT_IDS = tuple(
    blueprint_id
    for blueprint_id, spec in VEHICLE_SPECS.items()
    if spec.wheel_count == 4 and spec.width_m <= MAX_CAR_WIDTH_M
)


class ParkedCar(NamedTuple):
    """A car that belongs to the scene, not to the actors."""

    blueprint_id: str
    color: int  # sRGB, 0xRRGGBB
    pose: np.ndarray  # [6]


def place_parked_cars(curb: Curb, rng: Generator) -> list[ParkedCar]:
    """Return cars for a random part of the parking spaces along `curb`."""
    cars = []
    start_index = 0
    while start_index < len(curb.points):
        blueprint_id = sample_item(rng, PARKABLE_BLUEPRINT_IDS)
        space_length_m = VEHICLE_SPECS[blueprint_id].length_m + CAR_SPACING_M
        end_index = start_index + int(space_length_m)  # Curb points are about 1 m apart.
        if end_index > len(curb.points) or not curb.has_parking[start_index:end_index].all():
            start_index += 1
            continue
        if rng.random() < OCCUPANCY_PROBABILITY:
            pose = _sample_pose(curb.points[start_index:end_index], curb.outward_vectors[start_index], rng)
            cars.append(ParkedCar(blueprint_id, sample_item(rng, VEHICLE_COLORS), pose))
        start_index = end_index
    return cars


def _sample_pose(curb_points: np.ndarray, outward_vector: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a pose [6] in the middle of the space in front of `curb_points` [n, 3]."""
    position = curb_points.mean(axis=0) - outward_vector * (PARKING_BAY_WIDTH_M / 2 + CURB_CLEARANCE_M)
    dx, dy, dz = curb_points[-1] - curb_points[0]
    pitch_deg = np.degrees(np.arctan2(dz, np.hypot(dx, dy)))
    yaw_deg = np.degrees(np.arctan2(dy, dx)) + rng.normal(0, YAW_JITTER_DEG)
    return np.append(position, (0, pitch_deg, yaw_deg))
