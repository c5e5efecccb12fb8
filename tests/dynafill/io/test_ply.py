"""Writing PLY files."""

import cv2
import numpy as np

from dynafill.geometry.camera import build_intrinsics
from dynafill.geometry.point_cloud import PointCloud, VoxelAccumulator
from dynafill.io.ply import write_ply


def test_opencv_reads_the_written_cloud(tmp_path):
    rng = np.random.default_rng(0)
    cloud = PointCloud(rng.uniform(-300, 300, (1000, 3)), rng.integers(0, 256, (1000, 3), np.uint8))
    write_ply(cloud, tmp_path / "a.ply")
    points, _, colors = cv2.loadPointCloud(str(tmp_path / "a.ply"))
    assert np.allclose(points.reshape(-1, 3), cloud.points, atol=1e-3)
    assert np.allclose(255 * colors.reshape(-1, 3), cloud.colors, atol=0.5)


def test_map_in_utm_coordinates_keeps_its_precision(tmp_path):
    world_from_camera = np.eye(4)
    world_from_camera[:3, 3] = (456_789.013, 5_428_765.017, 112.5)
    accumulator = VoxelAccumulator(build_intrinsics(20, 20, 0, 0))
    accumulator.add_frame(np.full((4, 4, 3), 7, np.uint8), np.ones((4, 4), np.float32), world_from_camera)
    write_ply(accumulator.build_point_cloud(), tmp_path / "a.ply")

    header, body = (tmp_path / "a.ply").read_bytes().split(b"end_header\n")
    assert b"property double x\nproperty double y\nproperty double z\n" in header
    vertices = np.frombuffer(body, [("position", "<f8", 3), ("color", "u1", 3)])
    offsets_m = (vertices["position"] - world_from_camera[:3, 3]).round(6)
    assert sorted(offsets_m.tolist()) == [[column / 20, row / 20, 1] for column in range(4) for row in range(4)]
    assert (vertices["color"] == 7).all()
