"""Compares an actor's silhouette in the color image with its mask. The actor floats in front of the sky.

CARLA renders depth and labels from proxy meshes. A part without a proxy is in neither, so no check of a pair sees it.
"""

import math

import carla
import cv2
import numpy as np

from carla_capture.client.conversions import build_pose, convert_vector_to_tuple
from carla_capture.client.pair_labels import find_enclosed_parts
from carla_capture.client.sensors.depth import decode_depth
from carla_capture.client.sensors.semantic_segmentation import SEMANTIC_CAMERA
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.image.masks import dilate_mask
from dynafill.recording.labels import Release, compute_dynamic_mask
from dynafill.recording.poses import convert_matrix_to_pose, convert_pose_to_matrix

# From a pose on the road. The view has no ground and no shadow, and no skyscraper or mountain may block a spawn there.
SKY_CAMERA_OFFSET = build_pose(z_m=500, pitch_deg=30)
SILHOUETTE_FOV_DEG = 40
VIEW_YAWS_DEG = (60, 240)  # of the actor; together they show all four sides
MIN_RADIUS_M = 1.0  # the box of a two-wheeler may lack its rider
FRAMING_MARGIN = 1.1

STORAGE_SPACING_M = 20.0  # in the row behind the camera, where the actors that are not displayed stay
STORAGE_DISTANCE_M = 40.0

MIN_COLOR_DIFFERENCE = 24  # 8-bit levels, in any channel, from the sky behind the actor
MAX_CHANGED_CORNER_FRACTION = 0.01  # the actor is within the image's inscribed circle, so the corners show only sky


def compute_storage_pose(camera_pose: np.ndarray, actor_index: int) -> np.ndarray:
    """Return a pose [6] behind the camera at `camera_pose` [6] that is free for the actor `actor_index`."""
    offset = build_pose(x_m=-STORAGE_DISTANCE_M, y_m=actor_index * STORAGE_SPACING_M)
    return convert_matrix_to_pose(convert_pose_to_matrix(camera_pose) @ convert_pose_to_matrix(offset))


def compute_display_pose(camera_pose: np.ndarray, box: carla.BoundingBox, yaw_deg: float) -> np.ndarray:
    """Return the pose [6] at which an actor with `box`, turned by `yaw_deg`, fills the view from `camera_pose` [6]."""
    radius_m = max(MIN_RADIUS_M, box.extent.length())
    distance_m = FRAMING_MARGIN * radius_m / math.sin(math.radians(SILHOUETTE_FOV_DEG / 2))
    camera_from_actor = convert_pose_to_matrix(build_pose(x_m=distance_m, yaw_deg=yaw_deg))
    camera_from_actor[:3, 3] -= camera_from_actor[:3, :3] @ convert_vector_to_tuple(box.location)
    return convert_matrix_to_pose(convert_pose_to_matrix(camera_pose) @ camera_from_actor)


def add_enclosed_parts(mask: np.ndarray, depth_bgra: np.ndarray) -> np.ndarray:
    """Return `mask` [H, W] with the mislabeled parts that capture adds, given the depth image `depth_bgra`."""
    rows, columns, _ = find_enclosed_parts(mask, decode_depth(depth_bgra), SKY_DEPTH_M)
    result = mask.copy()
    result[rows, columns] = True
    return result


def compute_unmasked_fraction(images: list[np.ndarray], sky_bgra: np.ndarray, release: Release) -> float:
    """Return the fraction of an actor's silhouette that capture's mask would miss on a server of `release`.

    `images` are its color, depth and semantic images [H, W, BGRA]. `sky_bgra` is the color image without it.
    The result is NaN if the sky itself has changed, because the silhouette is then unknown.
    """
    color_bgra, depth_bgra, semantic_bgra = images
    silhouette = cv2.absdiff(color_bgra, sky_bgra)[..., :3].max(axis=2) > MIN_COLOR_DIFFERENCE  # [H, W]
    if silhouette[_compute_corner_mask(len(silhouette))].mean() > MAX_CHANGED_CORNER_FRACTION:
        return math.nan
    classes = SEMANTIC_CAMERA.decode(semantic_bgra, release)["semantics"]
    mask = add_enclosed_parts(compute_dynamic_mask(classes), depth_bgra)
    is_unmasked = silhouette & ~dilate_mask(mask)  # the color image is antialiased
    # Opening removes spokes and antennas, which are thinner than a pixel of the labels.
    regions = cv2.morphologyEx(is_unmasked.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    return float(regions.sum() / max(1, silhouette.sum()))


def _compute_corner_mask(size: int) -> np.ndarray:
    """Return the pixels [`size`, `size`] outside the inscribed circle."""
    coordinates = np.linspace(-1, 1, size)
    return np.hypot(coordinates, coordinates[:, None]) > 1
