"""Generates the mask of each frame of a video from the keyframes around it."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import numpy as np

from dynafill.datasets.frame_sequence import InputFrame
from dynafill.tasks.segmentation.tracking.keyframes import compute_keyframe_interval, split_at_keyframes
from dynafill.tasks.segmentation.tracking.tracks import (
    FlowStep,
    convert_to_mask,
    create_empty_track,
    interpolate_tracks,
    remove_matched_objects,
)
from dynafill.tasks.segmentation.tracking.video_frames import BatchMaskPredictor, VideoFrame

MAX_MISS_COUNT = 2  # An object stays masked through this many keyframes that miss it, so that it does not blink.


def generate_tracked_masks(
    predict_masks: BatchMaskPredictor,
    frames: Iterable[InputFrame],
    first_index: int,
    lookahead: int,
    batch_size: int = 1,
) -> Iterator[tuple[InputFrame, np.ndarray]]:
    """Yield each of `frames` from `first_index` on with its mask [H, W], calling `predict_masks` only on keyframes.

    A mask depends on at most `lookahead` later frames, and neither on `first_index` nor on `batch_size`, which is the
    most keyframes in one call.
    """
    interval = compute_keyframe_interval(lookahead)
    start_index = max(0, first_index // interval - MAX_MISS_COUNT) * interval
    indexed_frames = islice(enumerate(frames), start_index, None)
    tracks = [create_empty_track((1, 1))]  # from the last keyframe, and then the missed objects of earlier ones
    keyframe_index = start_index
    for group in split_at_keyframes(predict_masks, indexed_frames, lookahead, batch_size):
        for frame, backward_track in zip(group, _track_backward(group)):
            tracks = [frame.move_track(track) for track in tracks]
            if frame.mask is not None:
                missed_tracks = [remove_matched_objects(track, frame.keyframe_track) for track in tracks]
                tracks = [frame.keyframe_track, *missed_tracks[:MAX_MISS_COUNT]]
                keyframe_index = frame.index
            if frame.index < first_index:
                continue

            track = tracks[0]
            if frame is not group[-1]:
                backward_weight = (frame.index - keyframe_index) / (group[-1].index - keyframe_index)
                track = interpolate_tracks(track, backward_track, backward_weight)
            yield frame.frame, _render_mask(frame, track, tracks[1:])


def _track_backward(group: list[VideoFrame]) -> list[np.ndarray]:
    """Return the track of the keyframe at the end of `group` in each of its frames."""
    tracks = [group[-1].keyframe_track]
    for later, earlier in pairwise(reversed(group)):
        if later.step is None or tracks[-1].max() <= 0:
            tracks.append(create_empty_track(earlier.gray.shape))
        else:
            tracks.append(FlowStep(later.gray, earlier.gray).move_track(tracks[-1]))
    return tracks[::-1]


def _render_mask(frame: VideoFrame, track: np.ndarray, missed_tracks: list[np.ndarray]) -> np.ndarray:
    """Return the mask [H, W] of `frame`: its own if it is a keyframe, or else `track`, with `missed_tracks`."""
    if frame.mask is not None:
        track = create_empty_track(track.shape)
    mask = convert_to_mask(np.maximum.reduce([track, *missed_tracks]), frame.frame.rgb.shape)
    return mask if frame.mask is None else mask | frame.mask
