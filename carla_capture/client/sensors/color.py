"""The color camera."""

import cv2
import numpy as np

from carla_capture.client.sensors.camera import CameraSpec
from dynafill.recording.labels import Release

# Each of these defaults has changed between releases. Automatic exposure would follow the traffic, and blur and glare
# would extend beyond its mask. The lens keeps its defaults, which do not distort.
COLOR_ATTRIBUTES = {
    "enable_postprocess_effects": True,  # which include lighting and shadows
    "exposure_mode": "manual",
    "exposure_compensation": 0,
    "iso": 100,
    "fstop": 1.4,
    "gamma": 2.2,
    "motion_blur_intensity": 0,
    "lens_flare_intensity": 0,
    "bloom_intensity": 0,
    "chromatic_aberration_intensity": 0,
}


def _decode_images(bgra: np.ndarray, _release: Release) -> dict[str, np.ndarray]:
    return {"rgb": cv2.cvtColor(bgra, cv2.COLOR_BGRA2RGB)}


COLOR_CAMERA = CameraSpec("rgb", _decode_images, COLOR_ATTRIBUTES, has_shutter=True, changes_with_motion=True)
