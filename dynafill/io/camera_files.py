"""Reads the camera files of ORB-SLAM, ROS, OpenCV, Open3D, Replica, ScanNet and this package's own export."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from dynafill.common.errors import DynaFillError
from dynafill.geometry.camera import build_intrinsics
from dynafill.io.text_tables import read_number_table, read_text_lines

PINHOLE_KEYS = ("fx", "fy", "cx", "cy")
MATRIX_KEYS = ("camera_matrix", "k", "m_calibrationcolorintrinsic")  # row-major
COLUMN_MAJOR_MATRIX_KEY = "intrinsic_matrix"  # Open3D
WIDTH_KEYS = ("width", "image_width", "w", "cols", "m_colorwidth")
HEIGHT_KEYS = ("height", "image_height", "h", "rows", "m_colorheight")
DEPTH_SCALE_KEYS = ("depth_scale", "depthmapfactor", "rgbd.depthmapfactor", "png_depth_scale", "scale", "m_depthshift")
DISTORTION_LIST_KEYS = ("distortion_coefficients", "d", "distortion", "dist_coeffs", "dist_coeff")
RADIAL_TANGENTIAL_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
FISHEYE_KEYS = ("k1", "k2", "k3", "k4")
MODEL_KEYS = ("distortion_model", "type")
FISHEYE_MODELS = ("kannalabrandt8", "equidistant", "fisheye")
RADIAL_TANGENTIAL_MODELS = ("", "none", "pinhole", "rectified", "plumb_bob", "rational_polynomial", "radtan")
MILLIMETER_DEPTH_SCALE = 1000.0  # of ScanNet and 3DMatch, whose camera files hold only a matrix

type _Settings = dict[str, Any]


class CameraCalibration(NamedTuple):
    """What a camera file, or a dataset's documentation, states about the color camera."""

    source: str  # for messages
    intrinsics: np.ndarray  # [3, 3]
    size: tuple[int, int] | None = None  # (H, W)
    depth_scale: float | None = None  # units per meter
    distortion: np.ndarray = np.zeros(4)  # in OpenCV's order
    is_fisheye: bool = False


class _SettingsLoader(yaml.BaseLoader):
    """Loads every scalar as a string, ignores tags such as `!!opencv-matrix`, and rejects a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Return the mapping of `node`, whose keys must be unique. `deep` is that of PyYAML."""
        mapping = super().construct_mapping(node, deep)
        keys = [key_node.value for key_node, _ in node.value]
        for key in mapping:
            if keys.count(key) > 1:
                raise ValueError(f"the key {key} is repeated")
        return mapping


def read_camera_file(path: Path) -> CameraCalibration:
    """Return the calibration in `path`: YAML, JSON, lines of `key = value`, or a text file with only a matrix."""
    try:
        if path.suffix.lower() == ".txt" and "intrinsic" in path.name.lower():
            intrinsics = _convert_to_intrinsics(read_number_table(path, 3, 4, 9, 16).ravel())
            camera = CameraCalibration(str(path), intrinsics, depth_scale=MILLIMETER_DEPTH_SCALE)
        else:
            camera = _parse_settings(_read_settings(path), str(path))
        if camera.intrinsics.diagonal().min() <= 0:
            raise ValueError(f"fx and fy must be positive, got {camera.intrinsics.diagonal()[:2].tolist()}")
    except (ValueError, yaml.YAMLError) as error:
        raise DynaFillError(f"{path} is not a valid camera file: {' '.join(str(error).split())}") from None
    return camera


def _read_settings(path: Path) -> _Settings:
    """Return the values in `path` by lowercase key, without the section or prefix that names the camera."""
    text = "\n".join(read_text_lines(path).values())
    if path.suffix.lower() == ".json":
        document = json.loads(text)
    elif path.suffix.lower() == ".txt":
        document = {key: value.split() for key, value in re.findall(r"(?m)^(\S+) *= *(.*)", text)}
    else:
        # OpenCV writes a directive that is not valid YAML, and accepts a value directly after the colon.
        text = re.sub(r"(?m)^%YAML.*", "", text.expandtabs(2).replace("\N{NO-BREAK SPACE}", " "))
        text = re.sub(r"(?m)^( *[\w.]+):(?=\S)", r"\1: ", text)
        document = next(yaml.load_all(text, _SettingsLoader), None)  # `rostopic echo` prints several documents.
    if not isinstance(document, dict):
        raise ValueError("expected keys and values")

    settings = {re.sub(r"^camera1?\.", "", key.lower()): value for key, value in document.items()}
    camera_section = settings.get("camera")
    if isinstance(camera_section, dict):
        settings |= {key.lower(): value for key, value in camera_section.items()}
    return settings


def _parse_settings(settings: _Settings, source: str) -> CameraCalibration:
    width = _parse_number(settings, *WIDTH_KEYS)
    height = _parse_number(settings, *HEIGHT_KEYS)
    size = (int(height), int(width)) if width and height else None
    depth_scale = _parse_number(settings, *DEPTH_SCALE_KEYS)
    if depth_scale is not None and depth_scale < 1:
        depth_scale = None  # RealSense's depth_scale is the reciprocal, so the unit is ambiguous.

    model = next((str(settings[key]).lower() for key in MODEL_KEYS if key in settings), "")
    is_fisheye = model in FISHEYE_MODELS
    distortion = _parse_distortion(settings, is_fisheye)
    if distortion.any() and not is_fisheye and model not in RADIAL_TANGENTIAL_MODELS:
        raise ValueError(f"the distortion model {model!r} is not plumb_bob, rational_polynomial or equidistant")
    return CameraCalibration(source, _parse_intrinsics(settings), size, depth_scale, distortion, is_fisheye)


def _parse_intrinsics(settings: _Settings) -> np.ndarray:
    row_major_values = _parse_numbers(settings, *MATRIX_KEYS)
    column_major_values = _parse_numbers(settings, COLUMN_MAJOR_MATRIX_KEY)
    pinhole_values = [_parse_number(settings, key) for key in PINHOLE_KEYS]
    if None not in pinhole_values:
        return build_intrinsics(*np.array(pinhole_values, float))
    if row_major_values is not None:
        return _convert_to_intrinsics(row_major_values)
    if column_major_values is not None:
        return _convert_to_intrinsics(column_major_values.reshape(3, 3).T.ravel())
    raise ValueError("it needs the keys fx, fy, cx and cy, or camera_matrix")


def _convert_to_intrinsics(values: np.ndarray) -> np.ndarray:
    """Return the camera matrix [3, 3] in the row-major `values` of a 3 × 3 or 4 × 4 matrix."""
    if values.size not in (9, 16):
        raise ValueError(f"the camera matrix must have 9 or 16 numbers, got {values.size}")
    matrix = values.reshape(3, 3) if values.size == 9 else values.reshape(4, 4)[:3, :3]
    if matrix[2].tolist() != [0, 0, 1]:
        raise ValueError(f"the third row of the camera matrix must be 0 0 1, got {matrix[2].tolist()}")
    return matrix


def _parse_distortion(settings: _Settings, is_fisheye: bool) -> np.ndarray:
    keys = FISHEYE_KEYS if is_fisheye else RADIAL_TANGENTIAL_KEYS
    coefficients = _parse_numbers(settings, *DISTORTION_LIST_KEYS)
    if coefficients is None:
        return np.array([_parse_number(settings, key) or 0.0 for key in keys])
    if coefficients[len(keys) :].any():
        raise ValueError(f"expected at most {len(keys)} distortion coefficients, got {len(coefficients)}")
    coefficients = coefficients[: len(keys)]
    return np.pad(coefficients, (0, len(keys) - len(coefficients)))


def _parse_number(settings: _Settings, *keys: str) -> float | None:
    values = _parse_numbers(settings, *keys)
    if values is not None and values.size != 1:
        raise ValueError(f"{keys[0]} must be one number, got {values.tolist()}")
    return None if values is None else values.item()


def _parse_numbers(settings: _Settings, *keys: str) -> np.ndarray | None:
    """Return the flattened numbers of the first of `keys` that is in `settings`, or None."""
    key = next((key for key in keys if key in settings), None)
    if key is None:
        return None
    value = settings[key]
    if isinstance(value, dict):  # ROS and OpenCV store a matrix as rows, cols and data.
        value = value.get("data")
    try:
        return np.asarray_chkfinite(value, float).ravel()
    except (ValueError, TypeError):
        raise ValueError(f"{key} must hold numbers with a decimal point, got {str(value)[:30]!r}") from None
