"""A record of the land that roads and lots occupy."""

import cv2
import numpy as np

CELL_SIZE_M = 0.5
# A lot does not occupy these margins, so that it can touch its neighbors and the sidewalk.
LOT_SIDE_MARGIN_M = 0.6
LOT_FRONT_MARGIN_M = 0.9


class OccupancyGrid:
    """A binary grid over the rectangle from `min_corner` to `max_corner` [2], which is initially free."""

    def __init__(self, min_corner: np.ndarray, max_corner: np.ndarray) -> None:
        self._min_corner = min_corner
        last_column, last_row = self._get_cells(max_corner)
        self._is_occupied = np.zeros((last_row + 1, last_column + 1), np.uint8)

    def occupy_polyline(self, points: np.ndarray, width_m: float) -> None:
        """Mark a strip of `width_m` along `points` [n, 3] as occupied."""
        thickness = max(1, round(width_m / CELL_SIZE_M))
        cv2.polylines(self._is_occupied, [self._get_cells(points)], isClosed=False, color=1, thickness=thickness)

    def try_occupy_lot(self, origin: np.ndarray, yaw_rad: float, width_m: float, depth_m: float) -> bool:
        """Mark a lot as occupied if it is free and inside the grid, and return whether it was.

        The lot's front runs `width_m` from `origin` [3] in the direction `yaw_rad`, and it extends `depth_m` to the
        right of that direction.
        """
        axes = np.array([[np.cos(yaw_rad), np.sin(yaw_rad)], [-np.sin(yaw_rad), np.cos(yaw_rad)]])
        min_x = LOT_SIDE_MARGIN_M
        max_x = width_m - LOT_SIDE_MARGIN_M
        corners = np.array(
            [(min_x, LOT_FRONT_MARGIN_M), (max_x, LOT_FRONT_MARGIN_M), (max_x, depth_m), (min_x, depth_m)]
        )
        corner_cells = self._get_cells(origin[:2] + corners @ axes)  # [4, 2]
        left, top = corner_cells.min(axis=0)
        right, bottom = corner_cells.max(axis=0) + 1
        lot_mask = np.zeros((bottom - top, right - left), np.uint8)
        cv2.fillConvexPoly(lot_mask, corner_cells - (left, top), color=1)
        window = self._is_occupied[max(top, 0) : bottom, max(left, 0) : right]
        if window.shape != lot_mask.shape or (window & lot_mask).any():
            return False
        window |= lot_mask
        return True

    def _get_cells(self, points: np.ndarray) -> np.ndarray:
        """Return the column and row [..., 2] of `points`."""
        return np.rint((points[..., :2] - self._min_corner) / CELL_SIZE_M).astype(np.int32)
