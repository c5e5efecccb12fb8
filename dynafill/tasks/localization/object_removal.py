"""Removes dynamic objects from a frame before it is described."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynafill.datasets.frame_sequence import InputFrame
from dynafill.image.masks import dilate_mask
from dynafill.image.resize import resize_image
from dynafill.runs.run_directory import WEIGHTS_FILE_NAME, find_model_directory
from dynafill.tasks.inpainting.baselines import inpaint_telea
from dynafill.tasks.inpainting.frame_preparation import PreparedFrame
from dynafill.tasks.inpainting.predictor import Inpainter
from dynafill.tasks.inpainting.registry import PREVIOUS_WEIGHTS
from dynafill.tasks.localization.frame_source import FINGERPRINT_LENGTH
from dynafill.tasks.localization.processed_frame import ProcessedFrame, downsample_frame
from dynafill.tasks.localization.removal_names import (
    HOLE_ONLY_SUFFIX,
    BuiltinRemoval,
    get_removal_model,
    resolve_inpainting_run,
)
from dynafill.tasks.segmentation.object_classes import parse_class_names
from dynafill.tasks.segmentation.predictor import Segmenter
from dynafill.tasks.segmentation.registry import DEFAULT_SEGMENTER

MISSING_WEIGHTS_MARKER = b"?"  # Hashed for a model without a weights file, such as a third-party segmenter.


class PendingFrame(NamedTuple):
    """A frame that awaits the frames after it."""

    source_index: int
    frame: InputFrame  # with the predicted mask, if it needed one
    prepared_frames: dict[str, PreparedFrame]  # by model


class ObjectRemover:
    """Applies several `removals` to a stream of frames, computing each mask and running each model only once.

    `intrinsics` [3, 3] is for the inpainting models. The segmenter `segmenter_name` is loaded when the first mask is
    missing. `BuiltinRemoval.STATIC` is ignored, because its frames are read and not computed.
    """

    def __init__(self, removals: Sequence[str], intrinsics: np.ndarray | None, segmenter_name: str | None) -> None:
        self._removals = [removal for removal in removals if removal != BuiltinRemoval.STATIC]
        self._intrinsics = intrinsics
        self._segmenter_name = segmenter_name or DEFAULT_SEGMENTER
        self._needs_mask = any(removal != BuiltinRemoval.NONE for removal in self._removals)
        models = dict.fromkeys(get_removal_model(removal) for removal in removals)
        self._inpainters = {
            model: Inpainter.load(resolve_inpainting_run(model), intrinsics) for model in models if model
        }

    def reset_state(self) -> None:
        """Clear the recurrent state of the inpainting models."""
        for inpainter in self._inpainters.values():
            inpainter.reset()

    def remove_objects(
        self, rgb: np.ndarray, mask: np.ndarray | None, depth_m: np.ndarray | None, pose: np.ndarray | None
    ) -> dict[str, ProcessedFrame]:
        """Return the next frame after each removal. `rgb`, `mask`, `depth_m` and `pose` are as in `Inpainter.step`."""
        if mask is None and self._needs_mask:
            mask = self._segmenter.mask(rgb)
        inpainted_images = {
            model: inpainter.step(rgb, mask, depth_m, pose).rgb for model, inpainter in self._inpainters.items()
        }
        return self._create_frames(rgb, mask, depth_m, inpainted_images)

    def process_sequence(
        self, frames: Iterable[InputFrame], step: int, lookahead: int
    ) -> Iterator[tuple[int, InputFrame, dict[str, ProcessedFrame]]]:
        """Yield the index of every `step`-th of `frames`, that frame, and its result for each removal.

        A model copies pixels from up to `lookahead` later frames. A recurrent one also gets the frames in between.
        """
        window: deque[PendingFrame] = deque()
        for source_index, frame in enumerate(frames):
            window.append(self._prepare_frame(source_index, frame, is_selected=source_index % step == 0))
            yield from self._drain_window(window, lookahead if self._inpainters else 0, step)
        yield from self._drain_window(window, 0, step)

    def _prepare_frame(self, source_index: int, frame: InputFrame, is_selected: bool) -> PendingFrame:
        if frame.is_sequence_start:
            self.reset_state()
        models = [
            model for model, inpainter in self._inpainters.items() if is_selected or inpainter.network.is_recurrent
        ]
        if frame.mask is None and self._needs_mask and (is_selected or models):
            frame = frame._replace(mask=self._segmenter.mask(frame.rgb))
        prepared_frames = {}
        for model in models:
            inpainter = self._inpainters[model]
            prepared = inpainter.prepare_frame(frame.rgb, frame.get_mask(), frame.depth_m, frame.world_from_camera)
            prepared_frames[model] = prepared._replace(model_stream=None)  # Only a resumable run needs that.
        return PendingFrame(source_index, frame, prepared_frames)

    def _drain_window(
        self, window: deque[PendingFrame], length: int, step: int
    ) -> Iterator[tuple[int, InputFrame, dict[str, ProcessedFrame]]]:
        """Complete the oldest frames of `window` until it has `length`, and yield as `process_sequence` does."""
        while len(window) > length:
            source_index, frame, prepared_frames = window.popleft()
            if source_index % step != 0:
                for model, prepared in prepared_frames.items():
                    self._inpainters[model].skip_prepared_frame(prepared)
                continue
            inpainted_images = {}
            for model, prepared in prepared_frames.items():
                future = [each.prepared_frames[model] for each in window if model in each.prepared_frames]
                inpainted_images[model] = self._inpainters[model].complete_frame(prepared, future).rgb.cpu().numpy()
            yield source_index, frame, self._create_frames(frame.rgb, frame.mask, frame.depth_m, inpainted_images)

    def _create_frames(
        self,
        rgb: np.ndarray,
        mask: np.ndarray | None,
        depth_m: np.ndarray | None,
        inpainted_images: dict[str, np.ndarray],
    ) -> dict[str, ProcessedFrame]:
        frames = {}
        for removal in self._removals:
            removal_mask = None if removal == BuiltinRemoval.NONE else mask
            frame = downsample_frame(rgb, removal_mask, depth_m, self._intrinsics)
            frames[removal] = frame._replace(rgb=_fill_mask(frame, removal, inpainted_images))
        return frames

    @cached_property
    def _segmenter(self) -> Segmenter:
        return Segmenter.load(self._segmenter_name)


def _fill_mask(frame: ProcessedFrame, removal: str, inpainted_images: dict[str, np.ndarray]) -> np.ndarray:
    """Return the image of `frame` after `removal`. `inpainted_images` has each model's output at the input's size."""
    if frame.mask is None or removal == BuiltinRemoval.DROP:
        return frame.rgb
    if removal == BuiltinRemoval.TELEA:
        return inpaint_telea(frame.rgb, frame.mask)
    inpainted_rgb = resize_image(inpainted_images[removal.removesuffix(HOLE_ONLY_SUFFIX)], frame.rgb.shape)
    if removal.endswith(HOLE_ONLY_SUFFIX):
        return np.where(dilate_mask(frame.mask)[..., None], inpainted_rgb, frame.rgb)
    return inpainted_rgb


def find_stored_removal(fingerprint: str, removal: str, segmenter_name: str | None) -> str | None:
    """Return the name that the weights with the stored `fingerprint` have now, or None if they no longer exist.

    That is `removal`, unless it is an included model and `fingerprint` is that of its previous weights.
    """
    model = get_removal_model(removal) or ""
    previous_removal = removal.replace(model, PREVIOUS_WEIGHTS.get(model, model))
    for name in (removal, previous_removal):
        if fingerprint == compute_removal_fingerprint(name, segmenter_name):
            return name
    return None


def compute_removal_fingerprint(removal: str, segmenter_name: str | None) -> str:
    """Return a hash of the weight files of the model of `removal` and, if that needs masks, of `segmenter_name`.

    Indexes store it, so any change to this computation makes them stale.
    """
    digest = hashlib.sha256()
    run_directories = []
    model = get_removal_model(removal)
    if model:
        run_directories.append(resolve_inpainting_run(model))
    if segmenter_name and removal not in (BuiltinRemoval.NONE, BuiltinRemoval.STATIC):
        run_directories.append(find_model_directory(segmenter_name))
        digest.update(",".join(parse_class_names(segmenter_name) or ()).encode())
    for run_directory in run_directories:
        weights_path = run_directory / WEIGHTS_FILE_NAME
        digest.update(weights_path.read_bytes() if weights_path.is_file() else MISSING_WEIGHTS_MARKER)
    return digest.hexdigest()[:FINGERPRINT_LENGTH]
