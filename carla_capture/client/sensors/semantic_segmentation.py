"""The semantic segmentation camera."""

import cv2
import numpy as np

from carla_capture.client.sensors.camera import CameraSpec
from carla_capture.client.versions import OPAQUE_GLASS_RELEASE
from dynafill.recording.labels import VEHICLE, Release, compute_dynamic_mask, convert_tags_to_classes

TAG_CHANNEL = 2  # red, of BGRA


def decode_tags(bgra: np.ndarray) -> np.ndarray:
    """Return the tags [H, W] of `bgra` [H, W, 4], in the server's own numbering."""
    return cv2.extractChannel(bgra, TAG_CHANNEL)


def find_mask_holes(mask: np.ndarray) -> np.ndarray:
    """Return the pixels [H, W] that the boolean `mask` [H, W] encloses."""
    filled = np.pad(mask, 1).astype(np.uint8)
    cv2.floodFill(filled, mask=None, seedPoint=(0, 0), newVal=1)  # fills all that is connected to the border
    return filled[1:-1, 1:-1] == 0


def _decode_images(bgra: np.ndarray, release: Release) -> dict[str, np.ndarray]:
    tags = decode_tags(bgra)
    classes = convert_tags_to_classes(tags, release)
    if release < OPAQUE_GLASS_RELEASE:
        is_window = find_mask_holes(classes == VEHICLE) & ~compute_dynamic_mask(classes)
        classes[is_window] = VEHICLE
    return {"semantics": classes, "tags": tags}


SEMANTIC_CAMERA = CameraSpec("semantic_segmentation", _decode_images)
