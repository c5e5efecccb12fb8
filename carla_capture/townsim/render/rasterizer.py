"""Finds the nearest triangle at every sample of a view, for the camera, its reflection and the shadow maps.

Triangles are rasterized in homogeneous coordinates (Olano and Greer, 1997), so none needs clipping. Each sample holds a
64-bit key: the proximity in the high bits and the triangle's index in the low bits, so that one atomic maximum performs
the depth test. The proximity is the inverse depth for a camera, and the height for a shadow map.

Hot loops use `while`, which the compiler vectorizes. It cannot vectorize Warp's `range`.
"""

from typing import TypeAlias

import numpy as np
import warp as wp

from carla_capture.townsim.render.kernel_math import select_max, select_min
from carla_capture.townsim.render.triangle_buffer import CLUSTER_SIZE, TriangleBuffer

wp.set_module_options({"enable_backward": False})

KEY_SIZE_BYTES = 8
TRIANGLE_INDEX_BITS = 24
TRIANGLE_INDEX_MASK = (1 << TRIANGLE_INDEX_BITS) - 1
PROXIMITY_SCALE = float(1 << 27)  # Fixed point.
NO_TRIANGLE = TRIANGLE_INDEX_MASK
EMPTY_KEY = wp.int64(-(1 << 62) + NO_TRIANGLE)

NEAR_PLANE_M = 0.05
SPAN_OVERLAP = 0.002  # In samples. It closes the cracks between adjacent triangles.
MAX_COORDINATE = 1.0e9  # In samples. Finite substitutes for infinity cannot produce NaN.
MAX_EDGE_SLOPE = 1.0e20
CUDA_THREADS_PER_CLUSTER = 32

KeyBuffer: TypeAlias = wp.array2d[wp.int64]


@wp.struct
class RasterView:
    """A projection, with the buffer into which it is rasterized."""

    clip_from_world: wp.mat44  # Its rows give column × w, row × w, w and proximity × w.
    frustum_planes: wp.mat44  # Its rows are the four side planes, with inward unit normals.
    eye: wp.vec4  # Homogeneous: w is 0 for a parallel projection.
    keys: KeyBuffer


def create_raster_view(clip_from_world: np.ndarray, eye: np.ndarray, keys: wp.array) -> RasterView:
    """Return the view with `clip_from_world` [4, 4] and `eye` [4] that draws into `keys` [H, W]."""
    x, y, w, _ = clip_from_world
    height, width = keys.shape
    frustum_planes = np.array([x, width * w - x, y, height * w - y])
    frustum_planes /= np.linalg.norm(frustum_planes[:, :3], axis=1, keepdims=True)
    view = RasterView()
    view.clip_from_world = _convert_matrix(clip_from_world)
    view.frustum_planes = _convert_matrix(frustum_planes)
    view.eye = wp.vec4(eye)
    view.keys = keys
    return view


def _convert_matrix(matrix: np.ndarray) -> wp.mat44:
    """Return `matrix` [4, 4] as Warp's type, whose constructor is many times slower than this copy."""
    return wp.mat44.from_buffer_copy(matrix.astype(np.float32).tobytes())


def rasterize_clusters(buffer: TriangleBuffer, clusters: range, view: RasterView) -> None:
    """Raise each key of `view` to the maximum over the front-facing triangles in `clusters` of `buffer`.

    The higher triangle index wins a tie, so the result does not depend on the order of drawing.
    """
    thread_count = CUDA_THREADS_PER_CLUSTER if view.keys.device.is_cuda else 1
    wp.launch(_rasterize_cluster, (len(clusters), thread_count), [buffer, clusters.start, view, thread_count])


@wp.func
def encode_proximity(proximity: float) -> wp.int64:
    """Return the key of `proximity`, with a triangle index of 0."""
    return wp.int64(proximity * PROXIMITY_SCALE) << wp.int64(TRIANGLE_INDEX_BITS)


@wp.func
def decode_triangle_index(key: wp.int64) -> int:
    """Return the triangle index in `key`, or `NO_TRIANGLE`."""
    return int(key & wp.int64(TRIANGLE_INDEX_MASK))


@wp.func
def get_key_row(keys: KeyBuffer, row: int, column: int) -> wp.array[wp.int64]:
    """Return `row` of `keys` from `column` on, as an array whose stride is a compile-time constant."""
    address = keys.ptr + wp.uint64(KEY_SIZE_BYTES * (row * keys.shape[1] + column))
    return wp.array(ptr=address, shape=(keys.shape[1],), dtype=wp.int64)


@wp.func
def _extend_row_range(row_range: wp.vec2, a: wp.vec3, b: wp.vec3) -> wp.vec2:
    """Extend `row_range` by the vertex `a` (x, y, w), and by the point where its edge to `b` crosses the near plane."""
    if a[2] >= NEAR_PLANE_M:
        vertex_row = a[1] / a[2]
        row_range = wp.vec2(select_min(vertex_row, row_range[0]), select_max(vertex_row, row_range[1]))
    if (a[2] >= NEAR_PLANE_M) != (b[2] >= NEAR_PLANE_M):
        crossing_row = wp.lerp(a[1], b[1], (NEAR_PLANE_M - a[2]) / (b[2] - a[2])) / NEAR_PLANE_M
        row_range = wp.vec2(select_min(crossing_row, row_range[0]), select_max(crossing_row, row_range[1]))
    return row_range


@wp.func
def _draw_triangle(vertices: wp.mat33, triangle_index: int, view: RasterView, thread: int, thread_count: int) -> None:
    """Draw every `thread_count`-th row of a triangle, starting at its row `thread`."""
    clip_a = view.clip_from_world * wp.vec4(vertices[0, 0], vertices[0, 1], vertices[0, 2], 1.0)
    clip_b = view.clip_from_world * wp.vec4(vertices[1, 0], vertices[1, 1], vertices[1, 2], 1.0)
    clip_c = view.clip_from_world * wp.vec4(vertices[2, 0], vertices[2, 1], vertices[2, 2], 1.0)
    a = wp.vec3(clip_a[0], clip_a[1], clip_a[2])
    b = wp.vec3(clip_b[0], clip_b[1], clip_b[2])
    c = wp.vec3(clip_c[0], clip_c[1], clip_c[2])

    row_range = wp.vec2(MAX_COORDINATE, -MAX_COORDINATE)
    row_range = _extend_row_range(row_range, c, a)
    row_range = _extend_row_range(row_range, b, c)
    row_range = _extend_row_range(row_range, a, b)
    first_row = wp.ceil(select_max(row_range[0], 0.0))
    last_row = select_min(row_range[1], float(view.keys.shape[0] - 1))
    normal = wp.cross(b - a, c - a)
    determinant = wp.dot(normal, a)
    if first_row > last_row or determinant == 0.0:
        return

    # Each column is an edge function of (column, row, 1), which equals a barycentric coordinate divided by w.
    # Differences of vertices preserve the precision on small, distant triangles.
    edges = wp.matrix_from_cols(wp.cross(b, c - b), wp.cross(c, a - c), wp.cross(a, b - a)) * (1.0 / determinant)
    proximity_differences = wp.vec3(0.0, clip_b[3] - clip_a[3], clip_c[3] - clip_a[3])
    proximity_plane = normal * (clip_a[3] / determinant) + edges * proximity_differences
    crossing_scales = wp.vec3()
    edge_sides = wp.vec3()  # Large and positive for a left edge, large and negative for a right edge.
    for edge in range(3):
        crossing_scales[edge] = wp.where(edges[0, edge] == 0.0, -MAX_EDGE_SLOPE, -1.0 / edges[0, edge])
        edge_sides[edge] = wp.where(edges[0, edge] >= 0.0, MAX_COORDINATE, -MAX_COORDINATE)

    key_step = encode_proximity(proximity_plane[0])
    row = int(first_row) + thread
    while row <= int(last_row):
        crossing_columns = wp.cw_mul(edges[1] * float(row) + edges[2], crossing_scales)
        first_column = 0.0
        last_column = float(view.keys.shape[1] - 1)
        for edge in range(3):
            first_column = select_max(select_min(crossing_columns[edge], edge_sides[edge]), first_column)
            last_column = select_min(select_max(crossing_columns[edge], edge_sides[edge]), last_column)
        first_column = wp.ceil(first_column - SPAN_OVERLAP)
        last_column = last_column + SPAN_OVERLAP
        if first_column <= last_column:
            proximity = wp.dot(proximity_plane, wp.vec3(first_column, float(row), 1.0))
            key = encode_proximity(proximity) + wp.int64(triangle_index)
            span = get_key_row(view.keys, row, int(first_column))
            offset = int(0)
            while offset <= int(last_column) - int(first_column):
                wp.atomic_max(span, offset, key)
                key += key_step
                offset += 1
        row += thread_count


@wp.kernel
def _rasterize_cluster(buffer: TriangleBuffer, first_cluster: int, view: RasterView, thread_count: int) -> None:
    cluster_offset, thread = wp.tid()
    cluster = first_cluster + cluster_offset
    sphere = buffer.bounding_spheres[cluster]
    plane_distances_m = view.frustum_planes * wp.vec4(sphere[0], sphere[1], sphere[2], 1.0)
    if wp.min(plane_distances_m) < -sphere[3]:
        return
    eye = view.eye
    triangle_index = cluster * CLUSTER_SIZE
    while triangle_index < (cluster + 1) * CLUSTER_SIZE:
        vertices = buffer.vertices[triangle_index]
        normal = wp.cross(vertices[1] - vertices[0], vertices[2] - vertices[0])
        to_eye = wp.vec3(eye[0], eye[1], eye[2]) - vertices[0] * eye[3]
        if wp.dot(normal, to_eye) > 0.0:
            _draw_triangle(vertices, triangle_index, view, thread, thread_count)
        triangle_index += 1
