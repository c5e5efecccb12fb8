import numpy as np
import pytest

from dynafill.datasets.depth_samples import DepthSample
from dynafill.geometry.camera import build_intrinsics


@pytest.fixture
def panel_scene():
    """A panel at 3 m, in rows and columns 80 to 169, in front of a wall at 20 m. The field of view is 90°."""
    wall_m = np.full((256, 256), 20, np.float32)
    depth_m = wall_m.copy()
    depth_m[80:170, 80:170] = 3
    rgb = np.zeros((256, 256, 3), np.uint8)
    return DepthSample("", rgb, depth_m, intrinsics=build_intrinsics(128, 128, 127.5, 127.5), static_depth_m=wall_m)
