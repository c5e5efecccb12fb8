"""The plans that worker processes receive. Each drive starts new workers, so this module imports only NumPy."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SpawnPlan:
    """The actors of one drive."""

    ego_pose: np.ndarray  # [6]
    waypoints: np.ndarray  # [N, 3], for the ego's autopilot
    vehicle_poses: np.ndarray  # [N, 6]
    walker_paths: list[np.ndarray]  # closed polylines, each [N, 3]
    dead_end_points: np.ndarray  # [N, 3], the ends of the lanes that have no successor
    seed: int
    actuates_lights: bool = False  # the client switches the traffic lights as vehicles approach
    oversized_blueprint_ids: frozenset[str] = frozenset()  # never spawned, because they would jam a junction
    excluded_blueprint_ids: frozenset[str] = frozenset()  # never spawned, because their masks are incomplete
