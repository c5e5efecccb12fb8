"""Prepares the frames of a video for tracking, and segments in batches the keyframes that depend on no track."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np

from dynafill.datasets.frame_sequence import InputFrame
from dynafill.image.resize import compute_working_size, resize_image
from dynafill.tasks.segmentation.tracking.tracks import FlowStep, convert_to_track, create_empty_track

# From uint8 RGB images [H, W, 3] to the boolean mask [H, W] of each.
type BatchMaskPredictor = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

TRACKING_PIXEL_COUNT = 480 * 270
MAX_BUFFERED_PIXEL_COUNT = 48 * 1920 * 1080  # An incomplete batch runs when the buffered frames reach this total.


class VideoFrame:
    """The input's `frame` at `index`, reduced for tracking. `previous` is the frame before it, if any.

    Attributes:
        gray: The reduced image [h, w] uint8.
        step: The motion from the previous frame, or None at the start of a sequence.
        mask: The segmenter's mask [H, W] if this is a keyframe, and otherwise None.
        keyframe_track: `mask` as a track, which is empty if `mask` is None.
    """

    def __init__(self, frame: InputFrame, index: int, previous: "VideoFrame | None") -> None:
        self.frame = frame
        self.index = index
        size = compute_working_size(frame.rgb.shape, TRACKING_PIXEL_COUNT)
        self.gray = resize_image(cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2GRAY), size)
        self.step: FlowStep | None = None
        if previous and not frame.is_sequence_start and previous.frame.rgb.shape == frame.rgb.shape:
            self.step = FlowStep(previous.gray, self.gray)
        self.mask: np.ndarray | None = None
        self.keyframe_track = create_empty_track(size)

    def move_track(self, previous_track: np.ndarray) -> np.ndarray:
        """Return `previous_track`, which is of the previous frame, in this frame."""
        return self.step.move_track(previous_track) if self.step else create_empty_track(self.gray.shape)


def segment_frames(predict_masks: BatchMaskPredictor, frames: Sequence[VideoFrame]) -> None:
    """Make each of `frames` a keyframe, with one call of `predict_masks`."""
    masks = predict_masks([frame.frame.rgb for frame in frames])
    for frame, mask in zip(frames, masks, strict=True):
        frame.mask = mask
        frame.keyframe_track = convert_to_track(mask, frame.gray.shape)


def generate_video_frames(
    predict_masks: BatchMaskPredictor, indexed_frames: Iterable[tuple[int, InputFrame]], interval: int, batch_size: int
) -> Iterator[VideoFrame]:
    """Yield each of `indexed_frames`, as a keyframe if it follows a cut or its index is a multiple of `interval`.

    `predict_masks` receives up to `batch_size` keyframes at once. If that is 1, no frame is read in advance.
    """
    for frames, keyframes in _buffer_frames(indexed_frames, interval, batch_size):
        if keyframes:
            segment_frames(predict_masks, keyframes)
        yield from frames


def _buffer_frames(
    indexed_frames: Iterable[tuple[int, InputFrame]], interval: int, batch_size: int
) -> Iterator[tuple[list[VideoFrame], list[VideoFrame]]]:
    """Yield all of `indexed_frames` in consecutive lists, each with those of its frames that must be keyframes."""
    frames: list[VideoFrame] = []
    keyframes: list[VideoFrame] = []
    frame = None
    try:
        for index, input_frame in indexed_frames:
            frame = VideoFrame(input_frame, index, frame)
            frames.append(frame)
            if index % interval == 0 or frame.step is None or frame.step.is_cut:
                keyframes.append(frame)
            pixel_count = sum(buffered.frame.rgb[..., 0].size for buffered in frames)
            if not keyframes or len(keyframes) == batch_size or pixel_count >= MAX_BUFFERED_PIXEL_COUNT:
                yield frames, keyframes
                frames = []
                keyframes = []
    except Exception:
        yield frames, keyframes  # The frames before an unreadable one are finished at any `batch_size`.
        raise
    yield frames, keyframes
