"""Tracks the progress of the ego vehicle along the route of one drive."""

from collections import deque

import numpy as np

from carla_capture.reasons import TerminationReason
from dynafill.recording.poses import PITCH, POSITION, ROLL
from dynafill.recording.schema import FRAME_INTERVAL_S
from town_graphs.routes import Route

MAX_ROUTE_DISTANCE_M = 6.0
SEARCH_POINT_COUNT = 12  # ahead of the last nearest point; a wider search could match another visit to the same street
MAX_ACCELERATION_M_S2 = 40.0  # more than tires can transmit, so it indicates a collision
MAX_TILT_DEG = 35.0


class RouteTracker:
    """Follows the ego along `route`, and detects collisions and departures from it."""

    def __init__(self, route: Route) -> None:
        self._points = route.points
        self._point_index = 0
        self._recent_positions: deque[np.ndarray] = deque(maxlen=3)  # x and y, for a second difference

    @property
    def is_finished(self) -> bool:
        """Whether the ego has reached the last point."""
        return self._point_index == len(self._points) - 1

    def track_pose(self, ego_pose: np.ndarray) -> TerminationReason | None:
        """Advance to `ego_pose` [6], once per frame. Returns why the drive must end, or None if it can continue."""
        position = ego_pose[POSITION]
        self._recent_positions.append(position[:2])
        acceleration_m_s2 = np.linalg.norm(np.diff(self._recent_positions, n=2, axis=0)) / FRAME_INTERVAL_S**2
        tilt_deg = np.abs(ego_pose[[ROLL, PITCH]]).max()
        if acceleration_m_s2 > MAX_ACCELERATION_M_S2 or tilt_deg > MAX_TILT_DEG:
            return TerminationReason.COLLISION

        points_ahead = self._points[self._point_index : self._point_index + SEARCH_POINT_COUNT]
        distances_m = np.linalg.norm(points_ahead - position, axis=1)
        self._point_index += int(distances_m.argmin())
        return TerminationReason.OFF_ROUTE if distances_m.min() > MAX_ROUTE_DISTANCE_M else None
