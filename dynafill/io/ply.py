"""Writes point clouds as PLY files."""

from pathlib import Path

import numpy as np

from dynafill.geometry.point_cloud import PointCloud

# Below this, float32 rounds by at most 0.25 mm. It is preferred there, because some readers reject double.
MAX_FLOAT_COORDINATE_M = 8192
COORDINATE_DTYPES = {"float": "<f4", "double": "<f8"}
HEADER_TEMPLATE = """\
ply
format binary_little_endian 1.0
element vertex {point_count}
property {coordinate_type} x
property {coordinate_type} y
property {coordinate_type} z
property uchar red
property uchar green
property uchar blue
end_header
"""


def write_ply(cloud: PointCloud, path: Path) -> None:
    """Write `cloud` to `path` as binary PLY, in double precision if its coordinates are large, as in UTM."""
    max_coordinate_m = np.abs(cloud.points).max(initial=0)
    coordinate_type = "float" if max_coordinate_m < MAX_FLOAT_COORDINATE_M else "double"
    header = HEADER_TEMPLATE.format(point_count=len(cloud.points), coordinate_type=coordinate_type)
    positions = np.ascontiguousarray(cloud.points, COORDINATE_DTYPES[coordinate_type])  # [N, 3]
    vertex_bytes = np.hstack([positions.view(np.uint8), cloud.colors])  # [N, 15] or [N, 27]
    path.write_bytes(header.encode() + vertex_bytes.tobytes())
