"""Triangle meshes. A mesh is an array of `TRIANGLE_DTYPE`, in meters, in CARLA's axes.

For a triangle with the vertices a, b and c, (b - a) × (c - a) points out of its visible side.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from carla_capture.townsim.scene.textures import TEXTURE_INDICES, Texture
from dynafill.recording.labels import Tag

# `render.triangle_buffer.Triangle` declares the same memory layout.
TRIANGLE_DTYPE = np.dtype(
    [
        ("vertices", "f4", (3, 3)),
        ("uv", "f4", (2, 3)),  # u of each vertex, then v, in texture tiles
        ("color", "f4", 3),  # linear RGB
        ("accent_color", "f4", 3),
        ("gloss", "f4"),
        ("emission", "f4"),
        ("texture_index", "i4"),
        ("tag", "i4"),
    ]
)
UP = np.array([0.0, 0.0, 1.0])
SRGB_GAMMA = 2.2
UV_AXES_BY_NORMAL_AXIS = np.array([[1, 2], [0, 2], [0, 1]])


class Material(NamedTuple):
    """The appearance and the semantic tag of a surface."""

    tag: Tag
    color: int  # sRGB, 0xRRGGBB
    texture: str = Texture.PLAIN  # a key of `TEXTURE_INDICES`
    tile_size_m: float = 2.0  # the period of a projected texture
    accent_color: int = 0x000000
    gloss: float = 0.0  # the strength of the sky's reflection
    emission: float = 0.0


def create_mesh(vertices: ArrayLike, material: Material, uv: np.ndarray | None = None) -> np.ndarray:
    """Return the mesh of the triangles `vertices` [n, 3, 3] in `material`.

    Without the texture coordinates `uv` [n, 3, 2], the texture is projected along each normal's dominant axis.
    """
    vertices = np.asarray(vertices, float)
    mesh = np.zeros(len(vertices), TRIANGLE_DTYPE)
    mesh["vertices"] = vertices
    if uv is None and material.texture != Texture.PLAIN:
        normal_axes = np.abs(compute_normals(vertices)).argmax(axis=1)  # [n]
        uv_axes = UV_AXES_BY_NORMAL_AXIS[normal_axes]  # [n, 2]
        uv = np.take_along_axis(vertices, uv_axes[:, None], axis=2) / material.tile_size_m
    if uv is not None:
        mesh["uv"] = uv.swapaxes(1, 2)
    mesh["color"] = _decode_srgb(material.color)
    mesh["accent_color"] = _decode_srgb(material.accent_color)
    mesh["gloss"] = material.gloss
    mesh["emission"] = material.emission
    mesh["texture_index"] = TEXTURE_INDICES[material.texture]
    mesh["tag"] = material.tag
    return mesh


def concatenate_meshes(meshes: Sequence[np.ndarray]) -> np.ndarray:
    """Return a new mesh with the triangles of all `meshes`, which must be contiguous."""
    # np.concatenate is 10 times slower on structured arrays.
    return np.frombuffer(bytearray().join(mesh.data for mesh in meshes), TRIANGLE_DTYPE)


def transform_mesh(mesh: np.ndarray, position: ArrayLike, yaw_rad: float) -> np.ndarray:
    """Return a copy of `mesh`, rotated about z by `yaw_rad` and then translated to `position` [3]."""
    cos_yaw = np.cos(yaw_rad)
    sin_yaw = np.sin(yaw_rad)
    transposed_rotation = np.array([[cos_yaw, sin_yaw, 0], [-sin_yaw, cos_yaw, 0], [0, 0, 1]])
    vertices = mesh["vertices"].reshape(-1, 3) @ transposed_rotation + position  # [3n, 3]
    transformed_mesh = concatenate_meshes([mesh])
    transformed_mesh["vertices"] = vertices.reshape(-1, 3, 3)
    return transformed_mesh


def compute_normals(vertices: np.ndarray) -> np.ndarray:
    """Return the normals [n, 3] of the triangles `vertices` [n, 3, 3]. Each has twice its triangle's area as length."""
    edge_ab = vertices[:, 1] - vertices[:, 0]
    edge_ac = vertices[:, 2] - vertices[:, 0]
    yzx = [1, 2, 0]
    zxy = [2, 0, 1]
    return edge_ab[:, yzx] * edge_ac[:, zxy] - edge_ab[:, zxy] * edge_ac[:, yzx]


def find_colored_triangles(mesh: np.ndarray, color: int) -> np.ndarray:
    """Return whether each triangle of `mesh` has the base `color`, 0xRRGGBB."""
    return (mesh["color"] == np.array(_decode_srgb(color), np.float32)).all(axis=1)


def _decode_srgb(color: int) -> list[float]:
    return [(channel / 255) ** SRGB_GAMMA for channel in color.to_bytes(3)]
