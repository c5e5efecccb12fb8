"""The paper's noise models for masks, depth and odometry (section IV-D2). `amount` is its p_n, from 0 to 1."""

from collections import defaultdict

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.recording.labels import CLASSES

CONTOUR_STEP = 5  # a blob is redrawn from 20% of its contour points
MIN_POLYGON_VERTICES = 3
RADIUS_PER_SIGMA = 5  # at p_n = 1, the standard deviation of a contour offset is a fifth of the blob's radius
MAX_DEPTH_GRADIENT = 5.0  # a pixel with a larger horizontal Sobel response is an edge, and is dropped
MAX_DEPTH_OFFSET_M = 5.0
TRANSLATION_SIGMA_M = 1.0
ROTATION_SIGMA_DEG = 45.0
GROUND_CLASS_IDS = [CLASSES.index(name) for name in ("road", "road line", "sidewalk")]


def add_mask_noise(mask: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Return the bool `mask` [H, W] with its contour points moved radially, by offsets that `rng` draws.

    The standard deviation of an offset is `amount` times a fifth of the contour's radius.
    """
    contours, hierarchy = cv2.findContours(mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    polygons_by_blob = defaultdict(list)  # the outer contour of each blob, and the contours of its holes
    for contour_index, contour in enumerate(contours):
        *_, parent_index = hierarchy[0, contour_index]
        blob_index = contour_index if parent_index < 0 else parent_index
        polygons_by_blob[blob_index].append(_perturb_contour(contour[:, 0], amount, rng))

    noisy_mask = np.zeros(mask.shape, np.uint8)
    for polygons in polygons_by_blob.values():  # In a single call, two blobs would cancel where they overlap.
        cv2.fillPoly(noisy_mask, polygons, 1)
    return noisy_mask.astype(bool)


def _perturb_contour(contour: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Subsample the points [N, 2] of `contour`, and move each toward or away from its centroid."""
    step = CONTOUR_STEP if len(contour) >= MIN_POLYGON_VERTICES * CONTOUR_STEP else 1
    vertices = contour[::step]
    radius_px = pdist(vertices).max(initial=0) / 2
    directions = vertices - contour.mean(axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-9)
    offsets_px = rng.normal(0, amount * radius_px / RADIUS_PER_SIGMA, (len(vertices), 1))
    return (vertices + directions * offsets_px).round().astype(np.int32)


def add_depth_noise(depth_m: np.ndarray, classes: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Return `depth_m` [H, W] with deformed objects and a Kinect's noise, and with 0 at edges and in part of the sky.

    `classes` [H, W] gives the outlines of the objects. `amount` scales the noise, which `rng` draws.
    """
    deformed_m = _deform_objects(depth_m, classes, amount, rng)
    is_sky = deformed_m >= SKY_DEPTH_M
    offsets_m = rng.normal(0, amount * compute_kinect_sigma_m(deformed_m))
    offsets_m = offsets_m.clip(-MAX_DEPTH_OFFSET_M, MAX_DEPTH_OFFSET_M) * ~is_sky
    noisy_depth_m = (deformed_m + offsets_m).clip(0)

    is_edge = np.abs(cv2.Sobel(deformed_m, -1, 1, 0)) > MAX_DEPTH_GRADIENT
    is_dropped_sky = is_sky & (rng.random(is_sky.shape) < amount)
    is_valid = ~(is_edge | is_dropped_sky)
    return (noisy_depth_m * is_valid).astype(np.float32)


def _deform_objects(depth_m: np.ndarray, classes: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Perturb the outline of each class but the ground. A pixel that changes sides takes the nearest depth there."""
    deformed_m = depth_m.copy()
    for class_id in np.setdiff1d(classes, GROUND_CLASS_IDS):
        region = classes == class_id
        noisy_region = add_mask_noise(region, amount, rng)
        added_pixels = noisy_region & ~region
        removed_pixels = region & ~noisy_region
        for source_pixels, changed_pixels in ((region, added_pixels), (~region, removed_pixels)):
            if source_pixels.any():
                nearest = distance_transform_edt(~source_pixels, return_distances=False, return_indices=True)
                deformed_m[changed_pixels] = depth_m[tuple(nearest[:, changed_pixels])]
    return deformed_m


def compute_kinect_sigma_m(depth_m: np.ndarray) -> np.ndarray:
    """Return the standard deviation of a Kinect's axial noise at `depth_m` (Nguyen, Izadi and Lovell, 2012)."""
    return 0.0012 + 0.0019 * (depth_m - 0.4) ** 2


def add_motion_noise(motion: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Return `motion`, the transform [4, 4] from a frame to the previous one, composed with an error that `rng` draws.

    The error's standard deviation is `amount` times 45° about each axis, and `amount` times 1 m along it.
    """
    angles_deg = rng.normal(0, amount * ROTATION_SIGMA_DEG, 3)
    error = np.eye(4)
    error[:3, :3] = Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix()
    error[:3, 3] = rng.normal(0, amount * TRANSLATION_SIGMA_M, 3)
    return motion @ error
