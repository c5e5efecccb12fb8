"""The parked vehicles and the plants that are part of a map, and which of them a server can hide."""

import re
from typing import NamedTuple

import carla

from carla_capture.client.conversions import convert_transform_to_pose, convert_vector_to_tuple
from carla_capture.client.versions import PROXY_MESH_RELEASE
from dynafill.recording.labels import Release, Tag, get_tag_names

VEHICLE_TAG_NAMES = frozenset({"CAR", "TRUCK", "BUS", "TRAIN", "MOTORCYCLE", "BICYCLE", "RIDER", "PEDESTRIAN"})
PLANT_TAG_NAMES = frozenset({Tag.VEGETATION.name})
BOX_DECIMAL_COUNT = 2  # so boxes that agree to 1 cm and 0.01° are equal
# CARLA names an object after its actor, with a suffix for an instanced, a static or a skeletal mesh.
MESH_SUFFIX_PATTERN = re.compile(r"_(?:(?P<instance>Inst_[0-9]+)|SM|SKM)_[0-9]+$")


class ObjectBox(NamedTuple):
    """A bounding box in world coordinates. It is hashable, so that the boxes of two servers can be compared as sets."""

    center_pose: tuple[float, ...]  # [6]
    half_extent_m: tuple[float, ...]  # [3]


class MapObject(NamedTuple):
    """A picklable `carla.EnvironmentObject`."""

    id: int
    name: str
    tag_name: str
    box: ObjectBox


class ObjectSelection(NamedTuple):
    """Objects of one category, by whether `enable_environment_objects` would remove exactly them from all images."""

    removable: list[MapObject]
    unremovable: list[MapObject]


def list_map_objects(world: carla.World, release: Release) -> list[MapObject]:
    """Return the objects in the loaded layers of `world`, whose server is of `release`."""
    tag_names = dict(enumerate(get_tag_names(release)))
    return [
        MapObject(item.id, item.name, tag_names.get(int(item.type), Tag.OTHER.name), _convert_box(item.bounding_box))
        for item in world.get_environment_objects(carla.CityObjectLabel.Any)
    ]


def select_objects(objects: list[MapObject], tag_names: frozenset[str], release: Release) -> ObjectSelection:
    """Return those `objects` that have one of `tag_names`, split by whether a server of `release` can remove them.

    A hidden instanced mesh stays in depth and labels from `PROXY_MESH_RELEASE` on. Hiding any other mesh hides its
    whole actor, which must therefore have no part of another category.
    """
    own_tag_names = tag_names | {Tag.UNLABELLED.name}
    mixed_actor_names = {_get_actor_name(item) for item in objects if item.tag_name not in own_tag_names}
    selection = ObjectSelection([], [])
    for item in objects:
        if item.tag_name not in tag_names:
            continue
        is_removable = _get_actor_name(item) not in mixed_actor_names
        if _is_instanced(item):
            is_removable = release < PROXY_MESH_RELEASE
        (selection.removable if is_removable else selection.unremovable).append(item)
    return selection


def _convert_box(box: carla.BoundingBox) -> ObjectBox:
    center_pose = convert_transform_to_pose(carla.Transform(box.location, box.rotation)).tolist()
    return ObjectBox(
        center_pose=tuple(round(value, BOX_DECIMAL_COUNT) for value in center_pose),
        half_extent_m=tuple(round(abs(value), BOX_DECIMAL_COUNT) for value in convert_vector_to_tuple(box.extent)),
    )


def _get_actor_name(item: MapObject) -> str:
    return MESH_SUFFIX_PATTERN.sub("", item.name)


def _is_instanced(item: MapObject) -> bool:
    match = MESH_SUFFIX_PATTERN.search(item.name)
    return bool(match and match["instance"])
