"""The states of the vehicles in a snapshot, as arrays."""

from typing import NamedTuple

import carla
import numpy as np

from carla_capture.client.conversions import convert_transform_to_pose
from dynafill.recording.poses import POSITION


class VehicleStates(NamedTuple):
    """The states of N vehicles at one tick."""

    ids: np.ndarray  # [N]
    poses: np.ndarray  # [N, 6]
    speeds_m_s: np.ndarray  # [N]

    @property
    def positions_m(self) -> np.ndarray:
        """The positions, [N, 3]."""
        return self.poses[:, POSITION]


def read_vehicle_states(snapshot: carla.WorldSnapshot, vehicle_ids: list[int]) -> VehicleStates:
    """Return the states of those of `vehicle_ids` that `snapshot` has."""
    vehicles = [snapshot.find(vehicle_id) for vehicle_id in vehicle_ids]
    vehicles = [vehicle for vehicle in vehicles if vehicle]
    return VehicleStates(
        ids=np.array([vehicle.id for vehicle in vehicles], int),
        poses=np.reshape([convert_transform_to_pose(vehicle.get_transform()) for vehicle in vehicles], (-1, 6)),
        speeds_m_s=np.array([vehicle.get_velocity().length() for vehicle in vehicles]),
    )
