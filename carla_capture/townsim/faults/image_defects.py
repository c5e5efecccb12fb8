"""Defects of CARLA's renderer, applied in place to the RGB, depth and tag images [3, H, W, BGRA] of one view."""

import cv2
import numpy as np
from numpy.random import Generator

from carla_capture.townsim.render.image_passes import DEPTH_IMAGE, RGB_IMAGE, TAG_IMAGE
from dynafill.recording.labels import VEHICLE, Tag, compute_dynamic_mask, convert_tags_to_classes

TAG_CHANNEL = 2  # red, in BGRA
FLICKER_GRID_SHAPE = (8, 8)
FLICKER_PROBABILITY = 0.5  # for each cell of that grid
INTERIOR_KERNEL = np.ones((7, 7), np.uint8)
CULLED_TAGS = (Tag.POLE, Tag.TRAFFIC_LIGHT, Tag.TRAFFIC_SIGN, Tag.VEGETATION, Tag.STATIC, Tag.DYNAMIC)
SKY_BGRA = (235, 206, 170, 255)
MAX_DEPTH_BGRA = (255, 255, 255, 255)


def blacken_leaves(images: np.ndarray, rng: Generator) -> None:
    """Make the patches of vegetation that `rng` selects black in the color image of `images`."""
    tags = images[TAG_IMAGE, ..., TAG_CHANNEL]  # [H, W]
    height, width = tags.shape
    is_cell_black = rng.random(FLICKER_GRID_SHAPE) < FLICKER_PROBABILITY
    is_black = cv2.resize(is_cell_black.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST).view(bool)
    images[RGB_IMAGE, is_black & (tags == Tag.VEGETATION), :3] = 0


def mislabel_vehicle_interiors(images: np.ndarray) -> None:
    """Tag the middle of each vehicle in `images` as static, like a part whose asset is in the wrong directory."""
    tags = images[TAG_IMAGE, ..., TAG_CHANNEL]  # [H, W], a view
    is_vehicle = convert_tags_to_classes(tags) == VEHICLE
    tags[cv2.erode(is_vehicle.view(np.uint8), INTERIOR_KERNEL, borderValue=0).view(bool)] = Tag.STATIC


def cull_revealed_objects(images: np.ndarray, was_traffic: np.ndarray) -> None:
    """Replace with sky each small object in `images` that lies entirely within the mask `was_traffic` [H, W].

    Occlusion culling uses the previous tick's depth, so it omits an object in the first tick that reveals it.
    """
    tags = images[TAG_IMAGE, ..., TAG_CHANNEL]  # [H, W], a view
    _, object_indices = cv2.connectedComponents(np.isin(tags, CULLED_TAGS).view(np.uint8))  # 0 is the background
    is_culled = (object_indices > 0) & ~np.isin(object_indices, object_indices[~was_traffic])
    images[RGB_IMAGE, is_culled] = SKY_BGRA
    images[DEPTH_IMAGE, is_culled] = MAX_DEPTH_BGRA
    tags[is_culled] = Tag.SKY


def compute_traffic_mask(images: np.ndarray) -> np.ndarray:
    """Return the pixels [H, W] of `images` that show vehicles or pedestrians."""
    return compute_dynamic_mask(convert_tags_to_classes(images[TAG_IMAGE, ..., TAG_CHANNEL]))
