"""Which pairs of views are accepted, and the reason for each rejection."""

from dataclasses import replace
from itertools import pairwise

import h5py
import numpy as np
import pytest
from PIL import Image

from carla_capture.config import PairTolerances
from carla_capture.reasons import RejectionReason
from carla_capture.validation.pair_checks import VEGETATION, PairComparison
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.recording.labels import CLASSES, VEHICLE, convert_tags_to_classes
from dynafill.recording.poses import ROLL, YAW
from dynafill.recording.schema import WORLDS, WorldView

ROAD_PATCH = np.s_[105:120, 55:70]
SWAY_PX = 2


@pytest.fixture(scope="module")
def view_pairs(drive_path):
    """The dynamic and the static view of each frame of the first sequence."""
    with h5py.File(drive_path) as file:

        def read_view(world, frame_index):
            return WorldView(**{name: dataset[frame_index] for name, dataset in file[world].items()})

        frame_indices = np.flatnonzero(file["sequence"][:] == 0)
        return [tuple(read_view(world, frame_index) for world in WORLDS) for frame_index in frame_indices]


def find_rejection_reason(dynamic, static, previous_views=None):
    previous = PairComparison(*previous_views) if previous_views else None
    return PairComparison(dynamic, static).find_rejection_reason(previous, PairTolerances())


def fill_region(image, region, value):
    image = image.copy()
    image[region] = value
    return image


def find_reason_with_offset(views, column, offset):
    dynamic, static = views
    pose = static.pose.copy()
    pose[column] += offset
    return find_rejection_reason(dynamic, replace(static, pose=pose))


def test_recorded_pair_is_accepted(view_pairs):
    assert find_rejection_reason(*view_pairs[0]) is None


@pytest.mark.parametrize(("column", "offset"), [(1, 0.0051), (ROLL, 0.0101), (YAW, -0.0101)])
def test_drift_is_rejected_only_beyond_the_tolerance(view_pairs, column, offset):
    assert find_reason_with_offset(view_pairs[0], column, 0.97 * offset) is None
    assert find_reason_with_offset(view_pairs[0], column, offset) == RejectionReason.DRIFT


def test_nan_pose_is_rejected_as_drift(view_pairs):
    assert find_reason_with_offset(view_pairs[0], 0, np.nan) == RejectionReason.DRIFT


@pytest.mark.parametrize(
    ("field", "corrupt_image", "expected_reason"),
    [
        ("semantics", lambda view: fill_region(view.semantics, (70, 70), VEHICLE), "traffic in the static frame"),
        ("semantics", lambda view: convert_tags_to_classes(view.tags, (0, 9, 13)), "wrong tag numbering"),
        ("rgb", lambda view: np.full_like(view.rgb, 253), "exposure"),
        ("rgb", lambda view: view.rgb // 64, "exposure"),
        ("rgb", lambda view: view.rgb // 2, "colours differ"),
        ("depth", lambda view: fill_region(view.depth, ROAD_PATCH, 1.0), "scenery differs"),
        ("semantics", lambda view: fill_region(view.semantics, ROAD_PATCH, VEGETATION), "vegetation differs"),
    ],
)
def test_corrupt_static_image_is_rejected_with_its_reason(view_pairs, field, corrupt_image, expected_reason):
    dynamic, static = view_pairs[0]
    corrupt_static = replace(static, **{field: corrupt_image(static)})
    assert find_rejection_reason(dynamic, corrupt_static) == expected_reason


@pytest.mark.parametrize("field", ["rgb", "depth"])
@pytest.mark.parametrize("world_index", [0, 1], ids=WORLDS)
def test_image_of_the_previous_frame_is_rejected_as_stale(view_pairs, world_index, field):
    previous_views, current_views = view_pairs[-2:]
    views = list(current_views)
    views[world_index] = replace(views[world_index], **{field: getattr(previous_views[world_index], field)})
    assert find_rejection_reason(*views, previous_views) == RejectionReason.STALE_IMAGE


def sway_leaves_and_whiten_sky(view):
    is_vegetation = view.semantics == VEGETATION
    is_moved = is_vegetation | np.roll(is_vegetation, SWAY_PX, axis=1)

    def shift_leaves(image):
        return fill_region(image, is_moved, np.roll(image, SWAY_PX, axis=1)[is_moved])

    depth_m = shift_leaves(view.depth)
    rgb = fill_region(shift_leaves(view.rgb), depth_m == SKY_DEPTH_M, 255)
    return replace(view, rgb=rgb, depth=depth_m, semantics=shift_leaves(view.semantics))


def test_swaying_leaves_under_another_sky_are_accepted(view_pairs):
    swayed_pairs = []
    changed_fractions = []
    for dynamic, static in view_pairs:
        swayed_static = sway_leaves_and_whiten_sky(static)
        swayed_pairs.append((dynamic, swayed_static))
        changed_fractions.append(np.mean(static.semantics != swayed_static.semantics))
    assert max(changed_fractions) > 0.005
    assert {find_rejection_reason(*views, previous_views) for previous_views, views in pairwise(swayed_pairs)} == {None}


@pytest.mark.parametrize("world_index", [0, 1], ids=WORLDS)
def test_black_leaves_in_one_world_are_rejected(view_pairs, world_index):
    views = [
        replace(
            view,
            rgb=fill_region(view.rgb, ROAD_PATCH, 90),
            semantics=fill_region(view.semantics, ROAD_PATCH, VEGETATION),
        )
        for view in view_pairs[0]
    ]
    assert find_rejection_reason(*views) is None
    views[world_index] = replace(views[world_index], rgb=fill_region(views[world_index].rgb, ROAD_PATCH, 0))
    assert find_rejection_reason(*views) == RejectionReason.VEGETATION_DIFFERS


@pytest.fixture(params=["387", "97"])
def real_views(request, samples_directory):
    """A pair of real CARLA frames. They have no depth, so their clouds are compared too."""
    panels = np.array(Image.open(samples_directory / f"carla_empty_cities/{request.param}.png").convert("RGB"))
    dynamic_rgb, static_rgb, mask = np.hsplit(panels, 3)
    depth_m = np.full(mask.shape[:2], 9, np.float32)
    classes = np.full(mask.shape[:2], CLASSES.index("road"), np.uint8)
    static = WorldView(static_rgb, depth_m, classes, classes, np.zeros(6), np.zeros(6))
    dynamic = replace(static, rgb=dynamic_rgb, semantics=fill_region(classes, mask[..., 0] > 0, VEHICLE))
    return dynamic, static


def test_colors_of_a_real_carla_pair_are_accepted(real_views):
    assert find_rejection_reason(*real_views) is None


def test_flipped_real_carla_frame_is_rejected(real_views):
    dynamic, static = real_views
    flipped_static = replace(static, rgb=static.rgb[::-1].copy())
    assert find_rejection_reason(dynamic, flipped_static) == RejectionReason.COLORS_DIFFER
