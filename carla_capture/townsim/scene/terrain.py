"""The height field between the roads. It follows their elevation, and stays below a road that crosses another."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from carla_capture.townsim.scene.mesh import Material
from carla_capture.townsim.scene.primitives import create_ribbon

CELL_SIZE_M = 5.0
DEPTH_BELOW_ROAD_M = 0.03
FALLOFF_RANGE_M = (20.0, 60.0)  # Between these distances from a road, the terrain descends to the lowest road's level.
SMOOTHING_SIGMA_CELLS = 1.5
MIN_BRIDGE_HEIGHT_M = 4.0  # A road that is higher above the terrain is a bridge.

# The terrain is at or below each road up to the adjacent cells, and from there it rises no faster than a road cut.
CUT_FLAT_RADIUS_CELLS = 1.5
CUT_RADIUS_CELLS = 6
CUT_SLOPE = 0.7


class Terrain:
    """A height field from `min_corner` to `max_corner` [2], fitted to `paved_points` [n, 3].

    The corners must lie at least `FALLOFF_RANGE_M` beyond the paved points.
    """

    def __init__(self, paved_points: np.ndarray, min_corner: np.ndarray, max_corner: np.ndarray) -> None:
        min_road_z_m = paved_points[:, 2].min()
        self.base_height_m = float(min_road_z_m) - DEPTH_BELOW_ROAD_M
        self._min_corner = min_corner

        # All elevations are grids [x, y] relative to `base_height_m`.
        grid_shape = np.ceil((max_corner - min_corner) / CELL_SIZE_M).astype(int) + 1
        paved_cells = tuple(np.rint(self._get_grid_coordinates(paved_points)).astype(int))
        road_elevations_m = paved_points[:, 2] - min_road_z_m
        min_road_elevation_m = np.full(grid_shape, np.inf)
        max_road_elevation_m = np.zeros(grid_shape)
        np.minimum.at(min_road_elevation_m, paved_cells, road_elevations_m)
        np.maximum.at(max_road_elevation_m, paved_cells, road_elevations_m)

        self._elevation_m = _fit_elevation(min_road_elevation_m)
        self._overhead_elevation_m = ndimage.maximum_filter(max_road_elevation_m, 3)

    def get_heights_m(self, points: np.ndarray) -> np.ndarray:
        """Return the z of the terrain [n] at `points`, [n, 2] or [n, 3]."""
        coordinates = self._get_grid_coordinates(points)
        return self.base_height_m + ndimage.map_coordinates(self._elevation_m, coordinates, order=1)

    def get_clearances_m(self, points: np.ndarray) -> np.ndarray:
        """Return the height [n] of `points` [n, 3] above the terrain."""
        return points[..., 2] - self.get_heights_m(points)

    def is_under_bridge(self, point: np.ndarray) -> bool:
        """Return whether a bridge passes over `point` [3]."""
        coordinates = self._get_grid_coordinates(point)
        overhead_elevation_m = ndimage.map_coordinates(self._overhead_elevation_m, coordinates, order=0)[0]
        return bool(self.base_height_m + overhead_elevation_m - point[2] > MIN_BRIDGE_HEIGHT_M)

    def create_mesh(self, material: Material) -> np.ndarray:
        """Return a mesh in `material` of the cells that rise above `base_height_m`."""
        x, y = self._min_corner[:, None, None] + CELL_SIZE_M * np.indices(self._elevation_m.shape)
        grid_points = np.dstack([x, y, self.base_height_m + self._elevation_m])  # [x, y, 3]
        cells = sliding_window_view(grid_points, (2, 2), (0, 1)).transpose(0, 1, 3, 4, 2)  # [x - 1, y - 1, 2, 2, 3]
        is_raised = (cells[..., 2] > self.base_height_m).any(axis=(2, 3))
        raised_cells = cells[is_raised]  # [n, 2, 2, 3]
        return create_ribbon(raised_cells[:, 0], raised_cells[:, 1], material)

    def _get_grid_coordinates(self, points: np.ndarray) -> np.ndarray:
        offsets_m = np.atleast_2d(points)[:, :2] - self._min_corner
        return (offsets_m / CELL_SIZE_M).T  # [2, n]


def _fit_elevation(road_elevation_m: np.ndarray) -> np.ndarray:
    """Extend the grid `road_elevation_m`, which is infinite where there is no road, to all cells."""
    is_unpaved = np.isinf(road_elevation_m)
    road_distance_m, nearest_cells = ndimage.distance_transform_edt(is_unpaved, CELL_SIZE_M, return_indices=True)
    smoothed_m = ndimage.gaussian_filter(road_elevation_m[tuple(nearest_cells)], SMOOTHING_SIGMA_CELLS)
    falloff = np.interp(road_distance_m, FALLOFF_RANGE_M, (1, 0))

    window = slice(-CUT_RADIUS_CELLS, CUT_RADIUS_CELLS + 1)
    radius_cells = np.hypot(*np.mgrid[window, window])
    cut_profile_m = CUT_SLOPE * CELL_SIZE_M * (radius_cells - CUT_FLAT_RADIUS_CELLS).clip(0)
    max_elevation_m = ndimage.grey_erosion(road_elevation_m, structure=-cut_profile_m)
    return np.minimum(smoothed_m * falloff, max_elevation_m)
