"""Tracking, with a segmenter that finds red pixels in synthetic clips."""

import cv2
import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.frame_sequence import InputFrame
from dynafill.tasks.segmentation.tracking import video_frames
from dynafill.tasks.segmentation.tracking.video_masks import generate_tracked_masks

HEIGHT = 96
WIDTH = 160
OBJECT_SIZE_PX = 32
LOOKAHEADS = [0, 2, 5, 30]


def create_texture(seed, height=HEIGHT, width=WIDTH):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def create_frame(index, object_x=None, background_seed=0):
    rgb = cv2.cvtColor(create_texture(background_seed) // 2 + 120, cv2.COLOR_GRAY2RGB)
    if object_x is not None:
        texture = create_texture(99, OBJECT_SIZE_PX, OBJECT_SIZE_PX)
        red_patch = np.dstack([texture // 2 + 100, texture // 3, np.zeros_like(texture)])
        rgb[30 : 30 + OBJECT_SIZE_PX, object_x : object_x + OBJECT_SIZE_PX] = red_patch
    return InputFrame(str(index), index / 10, False, rgb, None, None, None)


def create_clip(frame_count):
    return [create_frame(index, object_x=10 + 2 * index) for index in range(frame_count)]


def find_red_pixels(rgb):
    return rgb[..., 2] == 0


def predict_red_masks(images):
    return [find_red_pixels(rgb) for rgb in images]


def record_batch_sizes(frames, batch_size):
    batch_sizes = []

    def predict_masks(images):
        batch_sizes.append(len(images))
        return predict_red_masks(images)

    list(generate_tracked_masks(predict_masks, frames, 0, 0, batch_size))
    return batch_sizes


def track_masks(frames, lookahead, first_index=0, missed_indices=(), batch_size=1):
    """Return the masks of `frames` and the indices of the keyframes. Those in `missed_indices` get no object."""
    indices_by_id = {id(frame.rgb): index for index, frame in enumerate(frames)}
    keyframe_indices = []

    def predict_mask(rgb):
        keyframe_indices.append(indices_by_id[id(rgb)])
        return find_red_pixels(rgb) & (keyframe_indices[-1] not in missed_indices)

    def predict_masks(images):
        return [predict_mask(rgb) for rgb in images]

    masked_frames = list(generate_tracked_masks(predict_masks, frames, first_index, lookahead, batch_size))
    assert [frame.name for frame, _ in masked_frames] == [frame.name for frame in frames[first_index:]]
    return [mask for _, mask in masked_frames], keyframe_indices


def assert_masks_match(frames, masks, min_iou=0.85):
    for frame, mask in zip(frames, masks, strict=True):
        expected = find_red_pixels(frame.rgb)
        assert (mask & expected).sum() >= min_iou * (mask | expected).sum(), frame.name


@pytest.mark.parametrize(("lookahead", "max_keyframe_count"), [(0, 8), (30, 4)])
def test_moving_object_is_tracked_between_few_keyframes(lookahead, max_keyframe_count):
    frames = create_clip(25)
    masks, keyframe_indices = track_masks(frames, lookahead)
    assert_masks_match(frames, masks)
    assert len(keyframe_indices) <= max_keyframe_count


@pytest.mark.parametrize("lookahead", [0, 30])
def test_brief_object_is_masked_only_while_it_is_visible(lookahead):
    frames = [create_frame(index, object_x=60 if index in (5, 6) else None) for index in range(13)]
    assert_masks_match(frames, track_masks(frames, lookahead)[0])


@pytest.mark.parametrize("lookahead", [0, 30])
def test_unrelated_photos_are_segmented_separately(lookahead):
    frames = [create_frame(index, x, background_seed=index) for index, x in enumerate([10, None, 70, 80, None])]
    frames.append(create_frame(5)._replace(rgb=np.zeros((7, 5, 3), np.uint8)))
    assert_masks_match(frames, track_masks(frames, lookahead)[0], min_iou=1)


@pytest.mark.parametrize("lookahead", [0, 30])
def test_object_does_not_blink_when_a_keyframe_misses_it(lookahead):
    frames = create_clip(25)
    masks, keyframe_indices = track_masks(frames, lookahead, missed_indices=[12])
    assert 12 in keyframe_indices
    assert_masks_match(frames, masks, min_iou=0.8)


def test_object_that_keyframes_keep_missing_is_dropped():
    masks, _ = track_masks(create_clip(16), lookahead=0, missed_indices=range(1, 16))
    assert masks[3].any()
    assert not masks[-1].any()


@pytest.mark.parametrize("lookahead", LOOKAHEADS)
def test_no_frame_is_read_beyond_the_lookahead(lookahead):
    frames = create_clip(15)
    unread_frames = iter(frames)
    for index, _ in enumerate(generate_tracked_masks(predict_red_masks, unread_frames, 0, lookahead)):
        read_count = len(frames) - unread_frames.__length_hint__()
        assert read_count - 1 <= index + min(lookahead, 11)


@pytest.mark.parametrize("lookahead", LOOKAHEADS)
def test_resumed_masks_equal_those_of_an_uninterrupted_run(lookahead):
    frames = create_clip(45)
    missed_indices = range(31, 42)
    expected_masks, _ = track_masks(frames, lookahead, missed_indices=missed_indices)
    masks, keyframe_indices = track_masks(frames, lookahead, first_index=37, missed_indices=missed_indices)
    np.testing.assert_array_equal(masks, expected_masks[37:])
    assert min(keyframe_indices) >= 12


@pytest.mark.parametrize("lookahead", [0, 30])
@pytest.mark.parametrize(("batch_size", "first_index"), [(3, 0), (8, 37)])
def test_masks_and_keyframes_do_not_depend_on_the_batch_size(lookahead, batch_size, first_index):
    frames = create_clip(50)
    frames[41] = create_frame(41, object_x=20, background_seed=1)
    frames[45] = create_frame(45)
    missed_indices = range(31, 39)
    expected_masks, expected_indices = track_masks(frames, lookahead, missed_indices=missed_indices)
    masks, keyframe_indices = track_masks(frames, lookahead, first_index, missed_indices, batch_size)
    np.testing.assert_array_equal(masks, expected_masks[first_index:])
    assert sorted(keyframe_indices) == sorted(index for index in expected_indices if index >= min(keyframe_indices))


def test_periodic_keyframes_are_batched():
    assert record_batch_sizes(create_clip(17), batch_size=3) == [3, 2]


def test_unrelated_photos_are_batched():
    frames = [create_frame(index, background_seed=index) for index in range(7)]
    assert record_batch_sizes(frames, batch_size=3) == [3, 3, 1]


def test_incomplete_batch_runs_when_the_buffer_is_full(monkeypatch):
    monkeypatch.setattr(video_frames, "MAX_BUFFERED_PIXEL_COUNT", 6 * HEIGHT * WIDTH)
    assert record_batch_sizes(create_clip(17), batch_size=8) == [2, 2, 1]


@pytest.mark.parametrize("batch_size", [1, 8])
def test_frames_before_an_unreadable_one_are_yielded(batch_size):
    def read_frames():
        yield from create_clip(6)
        raise DynaFillError("frame 6 is unreadable")

    masked_frames = generate_tracked_masks(predict_red_masks, read_frames(), 0, 0, batch_size)
    assert [next(masked_frames)[0].name for _ in range(6)] == list("012345")
    with pytest.raises(DynaFillError, match="frame 6 is unreadable"):
        next(masked_frames)
