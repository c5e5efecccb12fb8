"""The relabeling of a pair. The camera is at the origin, and looks along x at a wall."""

import numpy as np
import pytest

from carla_capture.client.map_objects import ObjectBox
from carla_capture.client.messages import SensorFrame, SensorFramePair
from carla_capture.client.pair_labels import SCENERY_CLASS_ID, PairLabeler
from dynafill.recording.labels import VEHICLE, Tag, compute_dynamic_mask, convert_tags_to_classes
from dynafill.recording.poses import compute_carla_intrinsics
from dynafill.recording.schema import ACTOR_DTYPE, WorldView

IMAGE_SIZE = 200
WALL_DEPTH_M = 120
OBJECT_REGION = np.s_[90:110, 90:110]
INNER_REGION = np.s_[98:102, 98:102]
SCENERY_BOX = ObjectBox(center_pose=(10, 0, 0, 0, 0, 0), half_extent_m=(1, 1, 1))


def create_frame(*patches, actor_positions_m=()):
    """Return a frame of the wall with `patches`, each a region, a tag and a depth in meters."""
    tags = np.full((IMAGE_SIZE, IMAGE_SIZE), Tag.BUILDING, np.uint8)
    depth_m = np.full(tags.shape, WALL_DEPTH_M, np.float32)
    for region, tag, patch_depth_m in patches:
        tags[region] = tag
        depth_m[region] = patch_depth_m
    classes = convert_tags_to_classes(tags)
    instances = compute_dynamic_mask(classes).astype(np.uint64) * 7
    view = WorldView(None, depth_m, classes, tags, np.zeros(6), np.zeros(6), instances)
    actors = np.zeros(len(actor_positions_m), ACTOR_DTYPE)
    actors["pose"][:, :3] = np.reshape(actor_positions_m, (-1, 3))
    return SensorFrame(np.zeros(6), 0.0, "ClearNoon", view, visible_actors=actors)


def relabel_frames(dynamic, static, scenery_boxes=()):
    labeler = PairLabeler(scenery_boxes, compute_carla_intrinsics(IMAGE_SIZE, IMAGE_SIZE, 90))
    return labeler.relabel_frames(SensorFramePair(dynamic, static))


def test_traffic_in_front_of_a_scenery_vehicle_stays_masked():
    parked_car = (OBJECT_REGION, Tag.CAR, 10)
    dynamic = create_frame(parked_car, (INNER_REGION, Tag.CAR, 9), actor_positions_m=[(10, 0, 0), (8, 0, 0)])
    dynamic, static = relabel_frames(dynamic, create_frame(parked_car), [SCENERY_BOX])
    assert (static.view.semantics[OBJECT_REGION] == SCENERY_CLASS_ID).all()
    assert static.view.semantics.dtype == np.uint8
    assert np.array_equal(compute_dynamic_mask(dynamic.view.semantics), dynamic.view.depth == 9)
    assert np.array_equal(dynamic.view.instances > 0, dynamic.view.depth == 9)
    assert dynamic.visible_actors["pose"][:, 0].tolist() == [8]


@pytest.mark.parametrize(
    ("region", "depth_m", "is_tolerated"),
    [(np.s_[99:101, 99:101], 100, True), (np.s_[99:101, 99:101], 50, False), (OBJECT_REGION, 100, False)],
)
def test_only_a_few_distant_vehicle_pixels_are_tolerated_outside_the_boxes(region, depth_m, is_tolerated):
    frame = create_frame((region, Tag.CAR, depth_m))
    dynamic, static = relabel_frames(frame, frame, [SCENERY_BOX])
    assert (VEHICLE not in static.view.semantics) == is_tolerated
    assert (dynamic.view.semantics[region] == VEHICLE).all()


@pytest.mark.parametrize(("hole_depth_m", "is_filled"), [(10.2, True), (30, False), (WALL_DEPTH_M, False)])
def test_hole_is_filled_only_if_it_shows_the_vehicle(hole_depth_m, is_filled):
    dynamic = create_frame((OBJECT_REGION, Tag.CAR, 10), (INNER_REGION, Tag.STATIC, hole_depth_m))
    dynamic, _ = relabel_frames(dynamic, create_frame())
    assert ((dynamic.view.semantics[INNER_REGION] == VEHICLE) == is_filled).all()
    assert ((dynamic.view.instances[INNER_REGION] == 7) == is_filled).all()
    assert (dynamic.view.tags[INNER_REGION] == Tag.STATIC).all()
