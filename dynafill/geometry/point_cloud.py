"""Colored point clouds: accumulation from posed RGB-D frames, and rendering."""

from typing import NamedTuple

import numpy as np

from dynafill.geometry.projection import transform_points, unproject_pixels

MAX_RANGE_M = 40.0
DEFAULT_VOXEL_SIZE_M = 0.04
MIN_MERGE_POINT_COUNT = 2_000_000  # New points are merged into the voxel grid in batches of at least this many.
VOXEL_KEY_STRIDES = (1 << 42, 1 << 21, 1)  # Packs three voxel coordinates of 21 bits into one int64.

RENDER_FOV_DEG = 70
RENDER_NEAR_PLANE_M = 0.1
RENDER_BACKGROUND_LEVEL = 255


class PointCloud(NamedTuple):
    """Points with one color each."""

    points: np.ndarray  # [N, 3] in the world frame, in meters
    colors: np.ndarray  # [N, 3] uint8 RGB


class _PointBatch(NamedTuple):
    points: np.ndarray  # [N, 3]
    colors: np.ndarray  # [N, 3]
    depths_m: np.ndarray  # [N] at which each point was observed


class VoxelAccumulator:
    """Accumulates the frames of a camera with `intrinsics` [3, 3] in voxels with edges of `voxel_size_m`.

    Each voxel keeps the point that was observed at the smallest depth, so memory grows with the scene and not with
    the number of frames.
    """

    def __init__(self, intrinsics: np.ndarray, voxel_size_m: float = DEFAULT_VOXEL_SIZE_M) -> None:
        self._intrinsics = intrinsics
        self._voxel_size_m = voxel_size_m
        self._merged = _PointBatch(np.zeros((0, 3)), np.zeros((0, 3), np.uint8), np.zeros(0, np.float32))
        self._pending: list[_PointBatch] = []

    def add_frame(self, rgb: np.ndarray, depth_m: np.ndarray, world_from_camera: np.ndarray) -> None:
        """Add the pixels of `rgb` [H, W, 3] whose `depth_m` [H, W] is in range, seen from `world_from_camera`."""
        rows, columns = np.nonzero((depth_m > 0) & (depth_m < MAX_RANGE_M))
        depths_m = depth_m[rows, columns]
        camera_points = unproject_pixels(np.column_stack([columns, rows]), depths_m, self._intrinsics)
        world_points = transform_points(camera_points, world_from_camera)
        self._pending.append(_PointBatch(world_points, rgb[rows, columns], depths_m))

        pending_count = sum(len(batch.points) for batch in self._pending)
        if pending_count > max(len(self._merged.points), MIN_MERGE_POINT_COUNT):
            self._merge_pending_points()

    def build_point_cloud(self) -> PointCloud:
        """Return one point for each voxel that the frames so far have observed."""
        self._merge_pending_points()
        return PointCloud(self._merged.points, self._merged.colors)

    def _merge_pending_points(self) -> None:
        batches = [self._merged, *self._pending]
        points = np.concatenate([batch.points for batch in batches])
        colors = np.concatenate([batch.colors for batch in batches])
        depths_m = np.concatenate([batch.depths_m for batch in batches])

        voxel_coordinates = np.floor(points / self._voxel_size_m).astype(np.int64)
        voxel_keys = voxel_coordinates @ np.array(VOXEL_KEY_STRIDES)
        indices = _select_nearest_per_key(voxel_keys, depths_m)
        self._merged = _PointBatch(points[indices], colors[indices], depths_m[indices])
        self._pending = []


def render_point_cloud(cloud: PointCloud, world_from_camera: np.ndarray, height: int, width: int) -> np.ndarray:
    """Render `cloud` from `world_from_camera` [4, 4] as [`height`, `width`, 3] uint8, with 2 × 2 pixels per point."""
    camera_points = (cloud.points - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]
    x, y, z = camera_points.T
    focal_length_px = width / 2 / np.tan(np.radians(RENDER_FOV_DEG / 2))
    clipped_z = z.clip(RENDER_NEAR_PLANE_M)
    columns = (focal_length_px * x / clipped_z + width / 2).astype(int)
    rows = (focal_length_px * y / clipped_z + height / 2).astype(int)

    is_visible = z > RENDER_NEAR_PLANE_M
    is_visible &= (columns >= 0) & (columns < width - 1)
    is_visible &= (rows >= 0) & (rows < height - 1)
    visible_indices = np.flatnonzero(is_visible)

    splat_offsets = np.array([0, 1, width, width + 1])
    top_left_indices = (rows * width + columns)[visible_indices]
    pixel_indices = (top_left_indices[:, None] + splat_offsets).ravel()
    point_indices = visible_indices.repeat(len(splat_offsets))
    depths_m = z[point_indices]
    z_buffer = np.full(height * width, np.inf, depths_m.dtype)
    np.minimum.at(z_buffer, pixel_indices, depths_m)
    is_nearest = depths_m == z_buffer[pixel_indices]

    image = np.full((height * width, 3), RENDER_BACKGROUND_LEVEL, np.uint8)
    image[pixel_indices[is_nearest]] = cloud.colors[point_indices[is_nearest]]
    return image.reshape(height, width, 3)


def _select_nearest_per_key(keys: np.ndarray, depths_m: np.ndarray) -> np.ndarray:
    """Return, for each distinct value in `keys` [N], the index of its smallest value in `depths_m` [N]."""
    order = depths_m.argsort()
    _, first_indices = np.unique(keys[order], return_index=True)
    return order[first_indices]
