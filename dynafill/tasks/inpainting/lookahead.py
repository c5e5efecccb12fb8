"""Inpaints the frames of a file, each with a bounded window of the frames that follow it."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.common.parallel import prefetch_items
from dynafill.common.progress import create_transient_progress_bar
from dynafill.datasets.frame_sequence import InputFrame
from dynafill.tasks.inpainting.frame_preparation import PreparedFrame
from dynafill.tasks.inpainting.predictor import Inpainter

DEFAULT_LOOKAHEAD = 32
PREFETCHED_FRAME_COUNT = 4
# The model's history is as large as several frames, so the window keeps it only this often. A resumed run repeats the
# frames since the last one.
RESUME_INTERVAL = 16


class BufferedFrame(NamedTuple):
    """An input frame in the window."""

    frame: InputFrame
    mask: np.ndarray  # [H, W] bool: the frame's own, or the predicted one
    prepared: PreparedFrame


def iterate_windows(
    masked_frames: Iterable[tuple[InputFrame, np.ndarray]], inpainter: Inpainter, lookahead: int
) -> Generator[tuple[BufferedFrame, list[PreparedFrame]]]:
    """Yield each of `masked_frames` and up to `lookahead` later frames, for `complete_frame` of `inpainter`.

    A background thread prepares the frames. Close the generator with `contextlib.closing`.
    """
    window: deque[BufferedFrame] = deque()
    with closing(prefetch_items(_prepare_frames(masked_frames, inpainter), PREFETCHED_FRAME_COUNT)) as frames:
        try:
            for frame in create_transient_progress_bar(islice(frames, lookahead), "Reading ahead", unit="frames"):
                window.append(frame)
            for frame in frames:
                window.append(frame)
                yield from _drain_window(window, lookahead)
        except DynaFillError:  # The frames before an invalid file are kept, as if the input ended there.
            yield from _drain_window(window, 0)
            raise
    yield from _drain_window(window, 0)


def _drain_window(window: deque[BufferedFrame], length: int) -> Iterator[tuple[BufferedFrame, list[PreparedFrame]]]:
    """Remove the oldest frames of `window` until it has `length`, and yield each with those that follow it."""
    while len(window) > length:
        yield window.popleft(), [future.prepared for future in window]


def _prepare_frames(
    masked_frames: Iterable[tuple[InputFrame, np.ndarray]], inpainter: Inpainter
) -> Iterator[BufferedFrame]:
    for frame, mask in masked_frames:
        if frame.is_sequence_start:
            inpainter.reset()
        prepared = inpainter.prepare_frame(frame.rgb, mask, frame.depth_m, frame.world_from_camera)
        if inpainter.prepared_frame_count % RESUME_INTERVAL != 0:
            prepared = prepared._replace(model_stream=None)
        yield BufferedFrame(frame, mask, prepared)
