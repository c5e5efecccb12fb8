"""The triangles of a frame in world coordinates, on the device, in the forms that rasterizing and shading need."""

from typing import NamedTuple

import numpy as np
import warp as wp

from carla_capture.townsim.scene.mesh import concatenate_meshes

wp.set_module_options({"enable_backward": False})

CLUSTER_SIZE = 32  # Consecutive triangles, which are culled together.
MAX_COORDINATE_M = 1.0e9
MIN_SQUARED_NORMAL_LENGTH = 1.0e-30  # Keeps the gradients of a degenerate triangle finite.


class MeshInstance(NamedTuple):
    """A mesh at a pose."""

    mesh: np.ndarray  # [triangle] of `scene.mesh.TRIANGLE_DTYPE`
    world_from_mesh: np.ndarray  # [4, 4]
    code: int = 0  # 16 bits, which the instance segmentation camera shows


@wp.struct
class SurfaceMaterial:
    """The device form of `scene.mesh.Material`."""

    color: wp.vec3
    accent_color: wp.vec3
    gloss: float
    emission: float
    texture_index: int
    tag: int


@wp.struct
class Triangle:
    """The memory layout of `scene.mesh.TRIANGLE_DTYPE`."""

    vertices: wp.mat33
    u: wp.vec3
    v: wp.vec3
    material: SurfaceMaterial


@wp.struct
class Surface:
    """The plane of a triangle, with the affine map from its points to texture coordinates."""

    origin: wp.vec3
    normal: wp.vec3
    origin_uv: wp.vec2  # in tiles
    u_gradient: wp.vec3  # in tiles per meter
    v_gradient: wp.vec3
    material: SurfaceMaterial
    instance_code: int


@wp.struct
class TriangleBuffer:
    """Preallocated storage for the static scene, followed by the moving objects of the current frame."""

    vertices: wp.array[wp.mat33]  # [triangle], one vertex in each row
    surfaces: wp.array[Surface]  # [triangle]
    bounding_spheres: wp.array[wp.vec4]  # [cluster]: center and radius


def allocate_triangle_buffer(max_triangle_count: int) -> TriangleBuffer:
    """Return an uninitialized buffer for the whole clusters that fit into `max_triangle_count`."""
    buffer = TriangleBuffer()
    buffer.vertices = wp.empty(max_triangle_count, wp.mat33)
    buffer.surfaces = wp.empty(max_triangle_count, Surface)
    buffer.bounding_spheres = wp.zeros(max_triangle_count // CLUSTER_SIZE, wp.vec4)
    return buffer


def fill_triangle_buffer(buffer: TriangleBuffer, instances: list[MeshInstance], first_cluster: int) -> range:
    """Write `instances` into `buffer` from `first_cluster` on, and return the indices of the filled clusters.

    Triangles beyond the buffer's capacity are dropped.
    """
    free_triangle_count = (len(buffer.bounding_spheres) - first_cluster) * CLUSTER_SIZE
    mesh = concatenate_meshes([instance.mesh for instance in instances])[:free_triangle_count]
    cluster_count = (len(mesh) + CLUSTER_SIZE - 1) // CLUSTER_SIZE
    if cluster_count > 0:
        triangle_counts = [len(instance.mesh) for instance in instances]
        instance_indices = wp.array(np.arange(len(instances), dtype=np.int32).repeat(triangle_counts))  # [triangle]
        world_from_instance = wp.array([instance.world_from_mesh for instance in instances], dtype=wp.mat44)
        instance_codes = wp.array(np.array([instance.code for instance in instances], np.int32))
        host_triangles = wp.array(ptr=mesh.ctypes.data, shape=len(mesh), dtype=Triangle, device="cpu")
        triangles = host_triangles.to(buffer.vertices.device)
        arguments = [triangles, instance_indices, world_from_instance, instance_codes, first_cluster, buffer]
        wp.launch(_transform_clusters, cluster_count, arguments)
        wp.synchronize()  # `host_triangles` does not own its memory, which is freed with `mesh`.
    return range(first_cluster, first_cluster + cluster_count)


@wp.func
def _create_surface(triangle: Triangle, a: wp.vec3, b: wp.vec3, c: wp.vec3) -> Surface:
    """Return the surface of `triangle`, whose vertices in world coordinates are `a`, `b` and `c`."""
    normal = wp.cross(b - a, c - a)
    reciprocal_normal = normal / wp.max(wp.length_sq(normal), MIN_SQUARED_NORMAL_LENGTH)
    b_weight_gradient = wp.cross(c - a, reciprocal_normal)  # of a barycentric coordinate
    c_weight_gradient = wp.cross(reciprocal_normal, b - a)
    u = triangle.u
    v = triangle.v
    surface = Surface()
    surface.origin = a
    surface.normal = wp.normalize(normal)
    surface.origin_uv = wp.vec2(u[0], v[0])
    surface.u_gradient = b_weight_gradient * (u[1] - u[0]) + c_weight_gradient * (u[2] - u[0])
    surface.v_gradient = b_weight_gradient * (v[1] - v[0]) + c_weight_gradient * (v[2] - v[0])
    surface.material = triangle.material
    return surface


@wp.kernel
def _transform_clusters(
    triangles: wp.array[Triangle],
    instance_indices: wp.array[int],
    world_from_instance: wp.array[wp.mat44],
    instance_codes: wp.array[int],
    first_cluster: int,
    buffer: TriangleBuffer,
) -> None:
    cluster = wp.tid()
    min_corner = wp.vec3(MAX_COORDINATE_M)
    max_corner = wp.vec3(-MAX_COORDINATE_M)
    for source_index in range(cluster * CLUSTER_SIZE, (cluster + 1) * CLUSTER_SIZE):
        target_index = first_cluster * CLUSTER_SIZE + source_index
        if source_index >= triangles.shape[0]:
            buffer.vertices[target_index] = wp.mat33()  # Degenerate padding, which back-face culling rejects.
            continue
        triangle = triangles[source_index]
        instance_index = instance_indices[source_index]
        world_from_mesh = world_from_instance[instance_index]
        a = wp.transform_point(world_from_mesh, triangle.vertices[0])
        b = wp.transform_point(world_from_mesh, triangle.vertices[1])
        c = wp.transform_point(world_from_mesh, triangle.vertices[2])
        buffer.vertices[target_index] = wp.matrix_from_rows(a, b, c)
        surface = _create_surface(triangle, a, b, c)
        surface.instance_code = instance_codes[instance_index]
        buffer.surfaces[target_index] = surface
        min_corner = wp.min(wp.min(min_corner, a), wp.min(b, c))
        max_corner = wp.max(wp.max(max_corner, a), wp.max(b, c))
    center = 0.5 * (min_corner + max_corner)
    radius_m = 0.5 * wp.length(max_corner - min_corner)
    buffer.bounding_spheres[first_cluster + cluster] = wp.vec4(center[0], center[1], center[2], radius_m)
