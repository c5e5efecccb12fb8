"""The rays of a pinhole camera, and their intersections with surfaces."""

import warp as wp

from carla_capture.townsim.render.kernel_math import clamp_value, select_min
from carla_capture.townsim.render.triangle_buffer import Surface

wp.set_module_options({"enable_backward": False})

MAX_INTERSECTION_DEPTH_M = 5000.0
MIN_INCIDENCE = 1.0e-12  # Keeps the depth finite where a ray grazes a surface or meets its back.


@wp.struct
class CameraRays:
    """An affine map from pixels to rays in world coordinates. Each ray has unit depth."""

    origin: wp.vec3
    top_left_ray: wp.vec3
    column_step: wp.vec3
    row_step: wp.vec3


@wp.func
def get_pixel_ray(camera: CameraRays, column: float, row: float) -> wp.vec3:
    """Return the ray of `camera` through `column` and `row`, which are integers at the centers of pixels."""
    return camera.top_left_ray + camera.column_step * column + camera.row_step * row


@wp.func
def compute_inverse_incidence(surface: Surface, ray: wp.vec3) -> float:
    """Return the reciprocal of the dot product of `ray` and the normal of `surface`, which is always negative."""
    return 1.0 / select_min(wp.dot(surface.normal, ray), -MIN_INCIDENCE)


@wp.func
def compute_depth_m(surface: Surface, camera: CameraRays, ray: wp.vec3) -> float:
    """Return the depth at which `ray` of `camera` meets the plane of `surface`."""
    plane_offset_m = wp.dot(surface.normal, surface.origin - camera.origin)
    return clamp_value(plane_offset_m * compute_inverse_incidence(surface, ray), 0.0, MAX_INTERSECTION_DEPTH_M)
