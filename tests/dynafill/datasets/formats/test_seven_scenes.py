import numpy as np
import pytest

from dynafill.datasets.registry import open_sequence
from tests.support.kitti import save_image


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    """A frame whose only depth reading is 1 m ahead of the depth camera and 0.4 m to its right."""
    directory = tmp_path_factory.mktemp("chess") / "seq-01"
    depth_mm = np.full((480, 640), 65535, np.uint16)
    depth_mm[240, 320 + 234] = 1000
    save_image(directory / "frame-000000.color.png", np.zeros((480, 640, 3), np.uint8))
    save_image(directory / "frame-000000.depth.png", depth_mm)
    np.savetxt(directory / "frame-000000.pose.txt", np.eye(4), delimiter="\t")
    (frame,) = open_sequence(directory)
    return frame


def test_depth_is_registered_to_the_color_camera(frame):
    assert np.argwhere(frame.depth_m).tolist() == [[235, 511]]


def test_registered_depth_and_pose_give_the_measured_point(frame):
    point = np.array([(511 - 320) / 525, (235 - 240) / 525, 1]) * frame.depth_m[235, 511]
    assert np.allclose(frame.world_from_camera[:3] @ [*point, 1], [0.4, 0, 1], atol=2e-3)
