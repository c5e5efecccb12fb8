"""Ground-truth point tracks of a static scene, from dense depth and camera poses."""

import math
from typing import NamedTuple

import numpy as np

from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.geometry.point_cloud import PointCloud
from dynafill.geometry.projection import MIN_PROJECTED_DEPTH_M, project_points, transform_points, unproject_pixels
from dynafill.geometry.rigid_flow import compute_visibility

MAX_CELL_COUNT = 1024  # Each frame observes about one point in each cell of a grid.
MIN_CELL_SIZE_PX = 4
MIN_TRACK_LENGTH = 2  # observations; bundle adjustment cannot constrain a point with fewer


class Observations(NamedTuple):
    """The points that one frame shows."""

    point_indices: np.ndarray  # [N]
    pixels: np.ndarray  # [N, 2] as x and y, in OpenCV's convention


class PointTracks(NamedTuple):
    """A sparse point cloud, and each frame's observations of it."""

    cloud: PointCloud
    observations: list[Observations]


class PointTracker:
    """Follows surface points through consecutive frames of `size` (H, W), from a camera with `intrinsics` [3, 3].

    A track ends when its point is occluded, leaves the image or enters the grid cell of an older track. A new track
    starts at a random pixel of each empty cell.
    """

    def __init__(self, intrinsics: np.ndarray, size: tuple[int, int]) -> None:
        height, width = size
        self._intrinsics = intrinsics
        self._cell_size_px = max(MIN_CELL_SIZE_PX, math.ceil(math.sqrt(height * width / MAX_CELL_COUNT)))
        self._grid_shape = (math.ceil(height / self._cell_size_px), math.ceil(width / self._cell_size_px))
        self._rng = np.random.default_rng(0)
        self._point_count = 0
        self._clouds: list[PointCloud] = []  # the points that each frame added
        self._observations: list[Observations] = []
        self._active_points = np.zeros((0, 3))  # those of the last frame's observations, oldest first
        self._active_indices = np.zeros(0, int)

    def add_frame(self, rgb: np.ndarray, depth_m: np.ndarray, world_from_camera: np.ndarray) -> None:
        """Add `rgb` [H, W, 3], seen from `world_from_camera` [4, 4]. `depth_m` [H, W] is 0 on moving objects."""
        kept_indices, kept_pixels = self._continue_tracks(depth_m, np.linalg.inv(world_from_camera))
        new_pixels = self._sample_empty_cells(kept_pixels, depth_m)
        columns, rows = new_pixels.T
        camera_points = unproject_pixels(new_pixels, depth_m[rows, columns], self._intrinsics)
        new_points = transform_points(camera_points, world_from_camera)
        new_indices = self._point_count + np.arange(len(new_points))

        self._point_count += len(new_points)
        self._clouds.append(PointCloud(new_points, rgb[rows, columns]))
        self._active_points = np.concatenate([self._active_points[kept_indices], new_points])
        self._active_indices = np.concatenate([self._active_indices[kept_indices], new_indices])
        self._observations.append(Observations(self._active_indices, np.concatenate([kept_pixels, new_pixels])))

    def build_tracks(self) -> PointTracks:
        """Return the points that at least `MIN_TRACK_LENGTH` frames observed, and their observations."""
        observed_indices = np.concatenate([frame.point_indices for frame in self._observations])
        is_kept = np.bincount(observed_indices, minlength=self._point_count) >= MIN_TRACK_LENGTH
        renumbered_indices = is_kept.cumsum() - 1
        points = np.concatenate([cloud.points for cloud in self._clouds])
        colors = np.concatenate([cloud.colors for cloud in self._clouds])
        observations = [
            Observations(renumbered_indices[indices[is_kept[indices]]], pixels[is_kept[indices]])
            for indices, pixels in self._observations
        ]
        return PointTracks(PointCloud(points[is_kept], colors[is_kept]), observations)

    def _continue_tracks(self, depth_m: np.ndarray, camera_from_world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices [N] of the active points whose tracks continue, and their pixels [N, 2]."""
        pixels = project_points(self._active_points, camera_from_world, self._intrinsics)
        point_depths_m = transform_points(self._active_points, camera_from_world)[:, 2].clip(MIN_PROJECTED_DEPTH_M)
        visible_indices = np.flatnonzero(compute_visibility(pixels[:, 0], pixels[:, 1], 1 / point_depths_m, depth_m))
        _, first_occurrences = np.unique(self._compute_cell_indices(pixels[visible_indices]), return_index=True)
        kept_indices = visible_indices[np.sort(first_occurrences)]
        return kept_indices, pixels[kept_indices]

    def _sample_empty_cells(self, occupied_pixels: np.ndarray, depth_m: np.ndarray) -> np.ndarray:
        """Return a random pixel [N, 2] of each cell without one of `occupied_pixels`, if it shows a surface."""
        is_empty = np.ones(self._grid_shape, bool)
        is_empty.put(self._compute_cell_indices(occupied_pixels), False)
        corners = np.argwhere(is_empty) * self._cell_size_px  # [N, 2] as row and column
        positions = corners + self._rng.integers(self._cell_size_px, size=corners.shape)
        rows, columns = np.minimum(positions, np.array(depth_m.shape) - 1).T
        depths_m = depth_m[rows, columns]
        return np.column_stack([columns, rows])[(depths_m > 0) & (depths_m < SKY_DEPTH_M)]

    def _compute_cell_indices(self, pixels: np.ndarray) -> np.ndarray:
        cell_columns, cell_rows = np.rint(pixels).astype(int).T // self._cell_size_px
        return np.ravel_multi_index((cell_rows, cell_columns), self._grid_shape)
