"""Chooses the keyframes of a video, and segments them.

The choices after a frame whose index is a multiple of the keyframe interval depend on no earlier frame, so a run can
resume there.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from dynafill.datasets.frame_sequence import InputFrame
from dynafill.tasks.segmentation.tracking.tracks import FlowStep, create_empty_track, measure_objects
from dynafill.tasks.segmentation.tracking.video_frames import (
    BatchMaskPredictor,
    VideoFrame,
    generate_video_frames,
    segment_frames,
)


class Tolerance(NamedTuple):
    """The area of an object that may be wrong: the larger of these two."""

    object_fraction: float
    frame_fraction: float


MIN_KEYFRAME_INTERVAL = 4  # frames
MAX_KEYFRAME_INTERVAL = 12

MISMATCH_TOLERANCE = Tolerance(0.3, 0.005)  # between a track and the next keyframe
UNEXPLAINED_TOLERANCE = Tolerance(0.08, 0.001)  # from one frame to the next

# A larger unexplained fraction of the frame may be a new object. A moving camera leaves foliage and the near ground
# unexplained too.
MAX_NEW_AREA_AT_REST = 0.001
MAX_NEW_AREA_IN_MOTION = 0.08
MAX_REST_FLOW_PX = 0.5
MAX_REST_MOVING_AREA = 0.25  # The camera is at rest if less of the background has a larger flow.
OBJECT_BORDER_PX = 3  # An error this close to a track belongs to its object.


def compute_keyframe_interval(lookahead: int) -> int:
    """Return the most frames from one keyframe to the next, so that `lookahead` frames reach it if possible."""
    return min(max(lookahead + 1, MIN_KEYFRAME_INTERVAL), MAX_KEYFRAME_INTERVAL)


def split_at_keyframes(
    predict_masks: BatchMaskPredictor, indexed_frames: Iterable[tuple[int, InputFrame]], lookahead: int, batch_size: int
) -> Iterator[list[VideoFrame]]:
    """Yield all of `indexed_frames` in consecutive lists, each of which ends with its only keyframe.

    If the next keyframe is more than `lookahead` frames after a frame, that frame is a list of its own.
    `predict_masks` receives up to `batch_size` keyframes at once, but singly those that a track triggers.
    """
    interval = compute_keyframe_interval(lookahead)
    pending: list[VideoFrame] = []
    track = start_track = create_empty_track((1, 1))  # of the last frame, and of the frame before `pending`
    for frame in generate_video_frames(predict_masks, indexed_frames, interval, batch_size):
        pending.append(frame)
        track = frame.move_track(track)
        if frame.mask is not None or (frame.step and _has_tracking_error(frame.step, track)):
            yield from _bisect_frames(predict_masks, start_track, pending)
            pending = []
            track = start_track = frame.keyframe_track
        elif len(pending) > lookahead:
            start_track = pending[0].move_track(start_track)
            yield [pending.pop(0)]
    if pending:
        yield from _bisect_frames(predict_masks, start_track, pending)


def _has_tracking_error(step: FlowStep, track: np.ndarray) -> bool:
    """Return whether `step` leaves enough unexplained to suggest a new object or a lost object of `track`."""
    is_near_object = track > -OBJECT_BORDER_PX
    is_moving = cv2.magnitude(*cv2.split(step.flow)) > MAX_REST_FLOW_PX
    is_at_rest = (is_moving & ~is_near_object).mean() < MAX_REST_MOVING_AREA
    max_new_area = MAX_NEW_AREA_AT_REST if is_at_rest else MAX_NEW_AREA_IN_MOTION
    if (step.is_unexplained & ~is_near_object).mean() > max_new_area:
        return True
    return _has_wrong_object(is_near_object, step.is_unexplained, UNEXPLAINED_TOLERANCE)


def _bisect_frames(
    predict_masks: BatchMaskPredictor, start_track: np.ndarray, frames: list[VideoFrame]
) -> Iterator[list[VideoFrame]]:
    """Make the last of `frames` a keyframe, and split them at more keyframes until each track matches the next one.

    `start_track` is of the frame before `frames`.
    """
    keyframe = frames[-1]
    if keyframe.mask is None:
        segment_frames(predict_masks, [keyframe])
    if len(frames) == 1 or _is_track_confirmed(start_track, frames):
        yield frames
        return
    middle = len(frames) // 2
    yield from _bisect_frames(predict_masks, start_track, frames[:middle])
    yield from _bisect_frames(predict_masks, frames[middle - 1].keyframe_track, frames[middle:])


def _is_track_confirmed(start_track: np.ndarray, frames: list[VideoFrame]) -> bool:
    """Return whether `start_track`, moved through `frames`, matches the keyframe at their end."""
    track = start_track
    for frame in frames:
        track = frame.move_track(track)
    tracked_mask = track > 0
    segmented_mask = frames[-1].keyframe_track > 0
    return not _has_wrong_object(tracked_mask | segmented_mask, tracked_mask ^ segmented_mask, MISMATCH_TOLERANCE)


def _has_wrong_object(mask: np.ndarray, is_wrong: np.ndarray, tolerance: Tolerance) -> bool:
    """Return whether `is_wrong` [h, w] covers more of an object of `mask` [h, w] than `tolerance` allows."""
    _, areas, wrong_areas = measure_objects(mask, is_wrong)
    max_areas = np.maximum(tolerance.object_fraction * areas, tolerance.frame_fraction * mask.size)
    return bool((wrong_areas > max_areas).any())
