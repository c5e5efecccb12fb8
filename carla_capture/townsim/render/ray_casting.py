"""Casts rays from one origin, by rasterizing the faces of a cube map around it.

The sample nearest to a ray selects a triangle, and the ray is intersected with that triangle's plane. The range is
therefore exact, except within 0.06° of an edge.
"""

import numpy as np
import warp as wp

from carla_capture.townsim.render.camera_rays import compute_inverse_incidence
from carla_capture.townsim.render.rasterizer import (
    EMPTY_KEY,
    NO_TRIANGLE,
    RasterView,
    create_raster_view,
    decode_triangle_index,
    rasterize_clusters,
)
from carla_capture.townsim.render.triangle_buffer import Surface, TriangleBuffer
from dynafill.geometry.camera import build_intrinsics

wp.set_module_options({"enable_backward": False})

FOCAL_LENGTH_SAMPLES = 512.0
BORDER_SAMPLES = 2
FRONT_FACE_BIAS = (1.001, 1, 1)  # A scan of exactly 90° then needs only the front face.


def cast_rays(
    buffer: TriangleBuffer, clusters: range, world_from_body: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return the range [R] in meters to the `clusters` of `buffer` along each ray, or infinity if it hits nothing.

    The rays start at the origin of `world_from_body` [4, 4], and have the unit `directions` [R, 3] in its axes.
    """
    axes = np.abs(directions * FRONT_FACE_BIAS).argmax(axis=1)  # [R]
    is_negative = np.take_along_axis(directions, axes[:, None], axis=1)[:, 0] < 0
    face_indices = 2 * axes + is_negative
    ranges_m = np.empty(len(directions), np.float32)
    for face_index in np.flatnonzero(np.bincount(face_indices)).tolist():
        axis, is_negative_face = divmod(face_index, 2)
        face_from_body = np.roll(np.eye(3), 2 - axis, axis=0) * (-1 if is_negative_face else 1)  # z is the normal
        is_on_face = face_indices == face_index
        face_directions = directions.compress(is_on_face, axis=0)
        view = _create_face_view(world_from_body, face_from_body, face_directions)
        rasterize_clusters(buffer, clusters, view)
        world_directions = wp.array(face_directions @ world_from_body[:3, :3].T, dtype=wp.vec3)
        face_ranges_m = wp.empty(len(face_directions), float)
        wp.launch(_intersect_rays, len(face_directions), [buffer.surfaces, view, world_directions, face_ranges_m])
        ranges_m[is_on_face] = face_ranges_m.numpy()
    return ranges_m


def _create_face_view(world_from_body: np.ndarray, face_from_body: np.ndarray, directions: np.ndarray) -> RasterView:
    """Return an empty view along the z axis of `face_from_body` [3, 3] that just contains `directions` [R, 3]."""
    face_rays = face_from_body @ directions.T  # [3, R]
    samples = FOCAL_LENGTH_SAMPLES * face_rays[:2] / face_rays[2]  # [2, R]
    principal_point = BORDER_SAMPLES - np.floor(samples.min(axis=1))
    width, height = np.ceil(samples.max(axis=1) + principal_point + BORDER_SAMPLES).astype(int).tolist()
    intrinsics = build_intrinsics(FOCAL_LENGTH_SAMPLES, FOCAL_LENGTH_SAMPLES, *principal_point)
    projection = intrinsics @ face_from_body @ np.linalg.inv(world_from_body)[:3]  # [3, 4]
    keys = wp.full((height, width), EMPTY_KEY, wp.int64)
    return create_raster_view(np.vstack([projection, [0, 0, 0, 1]]), world_from_body[:, 3], keys)


@wp.kernel
def _intersect_rays(
    surfaces: wp.array[Surface], view: RasterView, directions: wp.array[wp.vec3], ranges_m: wp.array[float]
) -> None:
    ray_index = wp.tid()
    direction = directions[ray_index]
    clip_point = view.clip_from_world * wp.vec4(direction[0], direction[1], direction[2], 0.0)
    column = int(clip_point[0] / clip_point[2] + 0.5)
    row = int(clip_point[1] / clip_point[2] + 0.5)
    triangle_index = decode_triangle_index(view.keys[row, column])
    ranges_m[ray_index] = wp.inf
    if triangle_index != NO_TRIANGLE:
        surface = surfaces[triangle_index]
        plane_offset_m = wp.dot(surface.normal, surface.origin - wp.vec3(view.eye[0], view.eye[1], view.eye[2]))
        ranges_m[ray_index] = plane_offset_m * compute_inverse_incidence(surface, direction)
