"""The depth camera."""

import numpy as np

from carla_capture.client.sensors.camera import CameraSpec
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.recording.labels import Release

MAX_DEPTH_CODE = 2**24 - 1
ALPHA_BITS = 8


def decode_depth(bgra: np.ndarray) -> np.ndarray:
    """Return the planar depth [H, W] in meters from `bgra` [H, W, 4], a 24-bit code whose highest byte is blue."""
    packed_pixels = bgra.view(">u4")[..., 0]  # [H, W]
    depth_codes = packed_pixels >> ALPHA_BITS
    return (depth_codes * (SKY_DEPTH_M / MAX_DEPTH_CODE)).astype(np.float32)


def _decode_images(bgra: np.ndarray, _release: Release) -> dict[str, np.ndarray]:
    return {"depth": decode_depth(bgra)}


DEPTH_CAMERA = CameraSpec("depth", _decode_images, changes_with_motion=True)
