"""Camera files, and the lens distortion that they describe."""

import json

import cv2
import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.registry import open_sequence, open_sparse_depth
from dynafill.geometry.camera import build_intrinsics
from tests.support.kitti import save_image, save_text

SIZE = (60, 80)
INTRINSICS = build_intrinsics(50, 51, 40, 30)
PINHOLE_YAML = "fx: 50\nfy: 51\ncx: 40\ncy: 30\n"
ORB_SLAM_2_YAML = """%YAML:1.0
Camera.fx: 50.0
Camera.fy: 51.0
Camera.cx: 40.0
Camera.cy: 30.0
DepthMapFactor: 1000.0
Viewer.PointSize:2
Tbc: !!opencv-matrix
  rows: 1
  data: [1.0]
"""
ORB_SLAM_3_YAML = ORB_SLAM_2_YAML.replace("Camera.", "Camera1.").replace("DepthMap", "RGBD.DepthMap")
ROW_MAJOR_VALUES = INTRINSICS.ravel().tolist()
CAMERA_FILES = [
    ("camera.yaml", ORB_SLAM_2_YAML),
    ("camera.yaml", "\ufeff" + ORB_SLAM_3_YAML.replace("\n", "\r\n")),
    ("camera_info.yaml", f"camera_matrix:\n  rows: 3\n  data: {ROW_MAJOR_VALUES}\ndepth_scale: 1e3\n"),
    ("camera_info.yaml", f"K: {ROW_MAJOR_VALUES}\nD: []\ndepth_scale: 1000\n---\n"),
    ("intrinsic.json", json.dumps({"intrinsic_matrix": INTRINSICS.T.ravel().tolist(), "depth_scale": 1000})),
    ("intrinsic/intrinsic_color.txt", "50 0 40 0\n0 51 30 0\n0 0 1 0\n0 0 0 1\n"),
    ("_info.txt", "m_depthShift = 1000\nm_calibrationColorIntrinsic = 50 0 40 0 0 51 30 0 0 0 1 0 0 0 0 1 \n"),
]


@pytest.fixture
def directory(tmp_path):
    save_image(tmp_path / "rgb/0.png", np.zeros((*SIZE, 3), np.uint8))
    save_image(tmp_path / "depth/0.png", np.full(SIZE, 1500, np.uint16))
    return tmp_path


@pytest.fixture
def tum_directory(directory):
    save_text(directory / "rgb.txt", "1.0 rgb/0.png")
    save_text(directory / "depth.txt", "1.0 depth/0.png")
    return directory


@pytest.mark.parametrize(("file_name", "text"), CAMERA_FILES)
def test_camera_file_gives_the_intrinsics_and_the_depth_scale(directory, file_name, text):
    save_text(directory / file_name, text)
    sequence = open_sequence(directory)
    assert np.array_equal(sequence.intrinsics, INTRINSICS)
    assert next(iter(sequence)).depth_m[0, 0] == 1.5
    assert np.array_equal(next(iter(open_sparse_depth(directory))).intrinsics, INTRINSICS)


@pytest.mark.parametrize("scale_line", ["", "depth_scale: 0.001"])
def test_camera_file_without_units_per_meter_requires_the_option(tum_directory, scale_line):
    save_text(tum_directory / "camera.yaml", PINHOLE_YAML + scale_line)
    with pytest.raises(DynaFillError, match="--depth-scale"):
        open_sequence(tum_directory)
    assert next(iter(open_sequence(tum_directory, depth_scale=1000))).depth_m[0, 0] == 1.5


def test_intrinsics_are_scaled_to_resized_frames(directory):
    save_text(directory / "camera.yaml", "width: 160\nheight: 120\nfx: 100\nfy: 102\ncx: 80.5\ncy: 60.5")
    assert np.allclose(open_sequence(directory, depth_scale=1000).intrinsics, INTRINSICS)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("fx: 50", "needs the keys fx, fy, cx and cy"),
        (PINHOLE_YAML + "fx: 60", "fx is repeated"),
        (PINHOLE_YAML + "k1: 0,2", "k1 must hold numbers"),
        (PINHOLE_YAML + "width: 80\nheight: 40", "for images of 80×40, but the frames are 80×60"),
        (PINHOLE_YAML + "distortion_model: fov\nD: [0.9]", "distortion model 'fov'"),
    ],
)
def test_invalid_camera_file_is_rejected_unless_it_is_overridden(directory, text, expected_message):
    save_text(directory / "camera.yaml", text)
    with pytest.raises(DynaFillError, match=expected_message):
        open_sequence(directory, depth_scale=1000)
    assert open_sequence(directory, depth_scale=1000, intrinsics=INTRINSICS).intrinsics is INTRINSICS


@pytest.mark.parametrize(
    ("lens_lines", "expected_radius"),
    [("Camera1.k1: -0.4", 0.6 * (1 - 0.4 * 0.6**2)), ("Camera.type: KannalaBrandt8", np.arctan(0.6))],
)
def test_frames_are_undistorted(tum_directory, lens_lines, expected_radius):
    """The ray at x = 0.6, which is column 70 of a pinhole camera, reaches the sensor at `expected_radius`."""
    save_text(tum_directory / "camera.yaml", ORB_SLAM_3_YAML + lens_lines)
    marker = cv2.circle(np.zeros(SIZE, np.uint8), (round(40 + 50 * expected_radius), 30), 2, 255, cv2.FILLED)
    save_image(tum_directory / "rgb/0.png", np.dstack([marker] * 3))
    save_image(tum_directory / "depth/0.png", marker.astype(np.uint16))
    save_image(tum_directory / "masks/0.png", marker)

    sequence = open_sequence(tum_directory)
    (frame,) = sequence
    for image in (frame.rgb[..., 0] > 127, frame.depth_m, frame.mask):
        assert np.nonzero(image)[1].mean() == pytest.approx(70, abs=1.2)
    assert np.nonzero(sequence.lens.distort_mask(frame.mask))[1].mean() == pytest.approx(
        np.nonzero(marker)[1].mean(), abs=0.5
    )


def test_integer_depth_scale_is_not_applied_to_floats(directory):
    save_text(directory / "intrinsic/intrinsic_color.txt", "50 0 40\n0 51 30\n0 0 1\n")
    (directory / "depth/0.png").unlink()
    np.save(directory / "depth/0.npy", np.full(SIZE, 1.5))
    with pytest.raises(DynaFillError, match="set --depth-scale"):
        open_sequence(directory)
