"""The 13 semantic classes of the DynaFill paper, and their mapping from CARLA's tags."""

import re
from enum import IntEnum
from functools import cache

import numpy as np

# The order defines the class IDs.
CLASS_COLORS = {
    "unlabelled": (70, 130, 180),
    "building": (70, 70, 70),
    "fence": (190, 153, 153),
    "other": (250, 170, 160),
    "pedestrian": (220, 20, 60),
    "pole": (153, 153, 153),
    "road line": (157, 234, 50),
    "road": (128, 64, 128),
    "sidewalk": (244, 35, 232),
    "vegetation": (107, 142, 35),
    "vehicle": (0, 0, 142),
    "wall": (102, 102, 156),
    "traffic sign": (220, 220, 0),
}
CLASSES = tuple(CLASS_COLORS)
PEDESTRIAN = CLASSES.index("pedestrian")
VEHICLE = CLASSES.index("vehicle")

MAX_SCORED_DEPTH_M = 80.0  # Depth errors are scored up to this depth.
MIN_MASK_PIXELS = 64  # A frame with fewer masked pixels does not count as showing traffic.

Release = tuple[int, ...]
CURRENT_RELEASE: Release = (0, 9, 16)
FIRST_LEGACY_TAG_RELEASE: Release = (0, 9, 10)
FIRST_CURRENT_TAG_RELEASE: Release = (0, 9, 14)


class Tag(IntEnum):
    """The semantic tags of CARLA 0.9.14 and later."""

    UNLABELLED = 0
    ROAD = 1
    SIDEWALK = 2
    BUILDING = 3
    WALL = 4
    FENCE = 5
    POLE = 6
    TRAFFIC_LIGHT = 7
    TRAFFIC_SIGN = 8
    VEGETATION = 9
    TERRAIN = 10
    SKY = 11
    PEDESTRIAN = 12
    RIDER = 13
    CAR = 14
    TRUCK = 15
    BUS = 16
    TRAIN = 17
    MOTORCYCLE = 18
    BICYCLE = 19
    STATIC = 20
    DYNAMIC = 21
    OTHER = 22
    WATER = 23
    ROAD_LINE = 24
    GROUND = 25
    BRIDGE = 26
    RAIL_TRACK = 27
    GUARD_RAIL = 28


class LegacyTag(IntEnum):
    """The semantic tags of CARLA 0.9.10 to 0.9.13. Earlier releases have only the first 13, which are the classes."""

    UNLABELLED = 0
    BUILDING = 1
    FENCE = 2
    OTHER = 3
    PEDESTRIAN = 4
    POLE = 5
    ROAD_LINE = 6
    ROAD = 7
    SIDEWALK = 8
    VEGETATION = 9
    CAR = 10
    WALL = 11
    TRAFFIC_SIGN = 12
    SKY = 13
    GROUND = 14
    BRIDGE = 15
    RAIL_TRACK = 16
    GUARD_RAIL = 17
    TRAFFIC_LIGHT = 18
    STATIC = 19
    DYNAMIC = 20
    WATER = 21
    TERRAIN = 22


_TAG_NAMES_BY_CLASS = {
    "unlabelled": ("UNLABELLED", "SKY", "WATER"),
    "building": ("BUILDING",),
    "fence": ("FENCE", "GUARD_RAIL"),
    "other": ("OTHER", "GROUND", "BRIDGE", "RAIL_TRACK", "STATIC", "DYNAMIC"),
    "pedestrian": ("PEDESTRIAN", "RIDER"),
    "pole": ("POLE",),
    "road line": ("ROAD_LINE",),
    "road": ("ROAD",),
    "sidewalk": ("SIDEWALK",),
    "vegetation": ("VEGETATION", "TERRAIN"),
    "vehicle": ("CAR", "TRUCK", "BUS", "TRAIN", "MOTORCYCLE", "BICYCLE"),
    "wall": ("WALL",),
    "traffic sign": ("TRAFFIC_SIGN", "TRAFFIC_LIGHT"),
}
_CLASS_ID_BY_TAG_NAME = {
    tag_name: CLASSES.index(class_name)
    for class_name, tag_names in _TAG_NAMES_BY_CLASS.items()
    for tag_name in tag_names
}


def parse_release(version: str) -> Release | None:
    """Return (0, 9, 15) for a `version` such as `0.9.15-dirty`, or None for the bare hash of a source build."""
    match = re.match(r"v?([0-9]+)\.([0-9]+)\.([0-9]+)", version.strip())
    return tuple(map(int, match.groups())) if match else None


def get_tag_names(release: Release) -> list[str]:
    """Return the name of each tag in CARLA's `release`, indexed by the tag's value."""
    if release >= FIRST_CURRENT_TAG_RELEASE:
        return [tag.name for tag in Tag]
    legacy_names = [tag.name for tag in LegacyTag]
    return legacy_names if release >= FIRST_LEGACY_TAG_RELEASE else legacy_names[: len(CLASSES)]


def convert_tags_to_classes(tags: np.ndarray, release: Release = CURRENT_RELEASE) -> np.ndarray:
    """Map the `tags` of CARLA's `release` to uint8 class IDs. A tag that the release lacks becomes `other`."""
    return _build_class_lookup_table(release).take(tags)


def compute_dynamic_mask(classes: np.ndarray) -> np.ndarray:
    """Return a mask that is true where `classes` shows an object to remove: a pedestrian or a vehicle."""
    return (classes == PEDESTRIAN) | (classes == VEHICLE)


@cache
def _build_class_lookup_table(release: Release) -> np.ndarray:
    lookup_table = np.full(256, CLASSES.index("other"), np.uint8)
    for tag, tag_name in enumerate(get_tag_names(release)):
        lookup_table[tag] = _CLASS_ID_BY_TAG_NAME[tag_name]
    return lookup_table
