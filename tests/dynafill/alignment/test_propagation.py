"""The alignment stage, through `Inpainter`, on scenes in which a smooth fill is wrong by about 20 levels."""

import cv2
import numpy as np
import pytest

from dynafill import Inpainter
from dynafill.alignment.propagation import MAX_KEYFRAME_COUNT
from dynafill.alignment.storage import INDICES_KEY
from dynafill.geometry.camera import build_default_intrinsics
from tests.support.scenes import (
    compute_hole_error,
    create_box_mask,
    create_smooth_inpainter,
    create_texture,
    paste_occluder,
)

SIZE = (72, 96)
EMPTY_MASK = np.zeros(SIZE, bool)
MASK = create_box_mask(SIZE, 36, 20)
INTRINSICS = build_default_intrinsics(SIZE)
WALL_DEPTH_M = 2.4  # A step of 0.05 m then shifts the image by one pixel.


def render_view(texture, size, shift_px=0.0, zoom=1.0, angle_deg=0.0):
    height, width = size
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), angle_deg, 1 / zoom)
    transform[:, 2] += (shift_px + 8, 8)
    return cv2.warpAffine(texture, transform, (width, height), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)


def step_at_wall(inpainter, rgb, mask, x_m):
    pose = np.eye(4)
    pose[0, 3] = x_m
    return inpainter.step(paste_occluder(rgb, mask), mask, np.where(mask, 0.6, WALL_DEPTH_M), pose)


@pytest.mark.parametrize(
    "motion",
    [
        lambda index: {"shift_px": 3.3 * index},
        lambda index: {"shift_px": 2 * np.sin(index), "angle_deg": 1.5 * np.cos(index)},
        lambda index: {"zoom": 1.02**index},
    ],
    ids=["pan", "shake", "zoom"],
)
def test_flow_recovers_what_earlier_frames_observed(motion):
    texture = create_texture(100, 160)
    inpainter = create_smooth_inpainter()
    for index in range(8):
        expected = render_view(texture, SIZE, **motion(index))
        mask = MASK if index >= 3 else EMPTY_MASK
        result = inpainter.step(paste_occluder(expected, mask), mask)
    assert compute_hole_error(result.rgb, expected, MASK) < 5
    assert result.confidence[MASK].mean() > 0.9


def test_large_frame_is_copied_with_the_detail_that_the_working_size_lacks():
    size = (540, 960)
    texture = create_texture(560, 1000)
    mask = create_box_mask(size, 400, 80)
    inpainter = create_smooth_inpainter()
    inpainter.step(render_view(texture, size), np.zeros(size, bool))
    expected = render_view(texture, size, shift_px=7)
    result = inpainter.step(paste_occluder(expected, mask), mask)
    assert compute_hole_error(result.rgb, expected, mask) < 3  # Enlarging the working size would give 9.
    assert np.array_equal(result.rgb[:, :380], expected[:, :380])


def test_background_survives_a_long_occlusion_and_follows_the_exposure():
    texture = create_texture(*SIZE)
    rng = np.random.default_rng(0)
    inpainter = create_smooth_inpainter()
    inpainter.step(texture, EMPTY_MASK)
    for gain in np.linspace(1, 0.6, 5 * MAX_KEYFRAME_COUNT):
        expected = gain * texture
        rgb = (expected + rng.normal(0, 1, texture.shape)).clip(0, 255).round().astype(np.uint8)
        result = inpainter.step(paste_occluder(rgb, MASK), MASK)
    assert compute_hole_error(result.rgb, expected, MASK) < 1.5
    assert len(inpainter.export_state()[INDICES_KEY]) == MAX_KEYFRAME_COUNT


def test_future_frames_fill_the_first_frame():
    texture = create_texture(*SIZE)
    masks = [create_box_mask(SIZE, 20 + 8 * index, 20) for index in range(5)]
    inpainter = create_smooth_inpainter()
    first, *future = [inpainter.prepare_frame(paste_occluder(texture, mask), mask, None, None) for mask in masks]
    assert compute_hole_error(inpainter.complete_frame(first, future).rgb, texture, masks[0]) < 2


def test_unobserved_pixels_have_no_confidence():
    texture = create_texture(*SIZE)
    inpainter = create_smooth_inpainter()
    for mask in (create_box_mask(SIZE, 46, 20), MASK):
        result = inpainter.step(paste_occluder(texture, mask), mask)
    assert result.confidence[24:48, 37:43].min() > 0.9
    assert result.confidence[24:48, 48:55].max() == 0
    assert result.confidence[~MASK].min() == 1


def test_confidence_of_a_large_frame_ends_at_the_outline_of_the_mask():
    mask = create_box_mask((300, 640), 201, 80)
    result = create_smooth_inpainter().step(np.zeros((300, 640, 3), np.uint8), mask)
    assert np.array_equal(result.confidence, ~mask)


def test_nothing_is_copied_across_a_cut():
    rgb = paste_occluder(create_texture(*SIZE, seed=1), MASK)
    inpainter = create_smooth_inpainter()
    inpainter.step(create_texture(*SIZE), EMPTY_MASK)
    assert np.array_equal(inpainter.step(rgb, MASK).rgb, create_smooth_inpainter().step(rgb, MASK).rgb)


def test_unmasked_moving_object_beside_the_hole_does_not_drag_the_background():
    texture = create_texture(*SIZE)
    moving_object = create_texture(16, 16, seed=1)
    inpainter = create_smooth_inpainter()
    for index in range(8):
        rgb = texture.copy()
        rgb[14 + 4 * index : 30 + 4 * index, 58:74] = moving_object
        mask = MASK if index > 0 else EMPTY_MASK
        result = inpainter.step(paste_occluder(rgb, mask), mask)
    assert compute_hole_error(result.rgb, texture, MASK) < 6


@pytest.mark.parametrize("pose_error_m", [0, 0.15])
def test_poses_align_a_distant_view_and_give_its_depth(pose_error_m):
    texture = create_texture(100, 160)
    inpainter = create_smooth_inpainter(INTRINSICS)
    step_at_wall(inpainter, render_view(texture, SIZE), EMPTY_MASK, 0)
    expected = render_view(texture, SIZE, shift_px=30)
    result = step_at_wall(inpainter, expected, MASK, 1.5 + pose_error_m)
    assert compute_hole_error(result.rgb, expected, MASK) < 3
    assert result.depth[MASK] == pytest.approx(WALL_DEPTH_M, rel=1e-3)


def test_measured_depth_survives_a_frame_without_depth():
    texture = create_texture(*SIZE)
    inpainter = create_smooth_inpainter(INTRINSICS)
    step_at_wall(inpainter, texture, EMPTY_MASK, 0)
    inpainter.step(paste_occluder(texture, MASK), MASK, None, np.eye(4))
    result = step_at_wall(inpainter, texture, MASK, 0)
    assert result.depth[MASK] == pytest.approx(WALL_DEPTH_M, rel=1e-3)
    assert result.confidence[MASK].min() > 0.9


def test_depth_is_not_rendered_across_a_failure_of_odometry():
    texture = create_texture(*SIZE)
    inpainter = create_smooth_inpainter(INTRINSICS)
    inpainter.step(texture, EMPTY_MASK, np.full(SIZE, WALL_DEPTH_M))
    for depth_m in (0.0, WALL_DEPTH_M, WALL_DEPTH_M):  # A frame without measurements cannot be tracked from.
        result = inpainter.step(paste_occluder(texture, MASK), MASK, np.full(SIZE, depth_m))
    assert compute_hole_error(result.rgb, texture, MASK) < 3
    assert result.confidence[MASK].max() == 0


def test_synthesized_depth_at_an_edge_has_no_confidence():
    texture = create_texture(*SIZE)
    depth_m = np.full(SIZE, 10.0)
    depth_m[:, 46:] = 20
    inpainter = create_smooth_inpainter(INTRINSICS)
    inpainter.step(texture, EMPTY_MASK, depth_m, np.eye(4))
    result = inpainter.step(paste_occluder(texture, MASK), MASK, depth_m, np.eye(4))
    assert np.array_equal(result.confidence > 0.5, np.isclose(result.depth, depth_m))


def test_pose_that_the_surrounding_pixels_contradict_is_not_used():
    inpainter = create_smooth_inpainter(INTRINSICS)
    step_at_wall(inpainter, create_texture(*SIZE), EMPTY_MASK, 0)
    result = step_at_wall(inpainter, create_texture(*SIZE, seed=1), MASK, 0)
    assert result.confidence[MASK].mean() < 0.1


def test_synthesized_depth_stays_within_a_room():
    result = step_at_wall(create_smooth_inpainter(INTRINSICS), create_texture(*SIZE), MASK, 0)
    assert result.depth.max() < 1.5 * WALL_DEPTH_M
    assert result.confidence[MASK].max() == 0


@pytest.mark.parametrize("has_clean_frame", [False, True])
def test_object_that_one_mask_missed_does_not_return(has_clean_frame):
    texture = create_texture(*SIZE)
    rgb = paste_occluder(texture, MASK)
    inpainter = Inpainter.load("fast")
    if has_clean_frame:
        inpainter.step(texture, EMPTY_MASK)
    inpainter.step(rgb, EMPTY_MASK)
    errors = [compute_hole_error(inpainter.step(rgb, MASK).rgb, texture, MASK) for _ in range(3)]
    assert max(errors) < (3 if has_clean_frame else 50)  # The object's own error is 135.


def test_background_survives_a_black_frame():
    texture = create_texture(*SIZE)
    inpainter = create_smooth_inpainter()
    inpainter.step(texture, EMPTY_MASK)
    for rgb in (texture, 0 * texture, texture):
        result = inpainter.step(paste_occluder(rgb, MASK), MASK)
    assert compute_hole_error(result.rgb, texture, MASK) < 2


def test_skipped_frame_becomes_a_keyframe():
    texture = create_texture(*SIZE)
    inpainter = create_smooth_inpainter()
    inpainter.skip_prepared_frame(inpainter.prepare_frame(texture, EMPTY_MASK, None, None))
    assert compute_hole_error(inpainter.step(paste_occluder(texture, MASK), MASK).rgb, texture, MASK) < 1


def test_nothing_is_copied_without_alignment():
    texture = create_texture(*SIZE)
    inpainter = Inpainter.load("fast", align=False)
    inpainter.step(texture, EMPTY_MASK)
    assert inpainter.step(paste_occluder(texture, MASK), MASK).confidence[MASK].max() == 0
