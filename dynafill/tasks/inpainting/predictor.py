"""The streaming interface to an inpainting model and to the alignment stage that follows it."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynafill.alignment.depth import merge_depth
from dynafill.alignment.missed_objects import find_missed_cells
from dynafill.alignment.motion import ViewMotion
from dynafill.alignment.propagation import FilledView, propagate_observations
from dynafill.alignment.references import Reference, remove_geometry
from dynafill.alignment.storage import INDICES_KEY, export_keyframes, restore_keyframes
from dynafill.alignment.texture import add_texture
from dynafill.alignment.views import View
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.geometry.arguments import convert_intrinsics_argument
from dynafill.image.resize import compute_working_size
from dynafill.nn.threads import limit_threads_for_small_operations
from dynafill.runs.run_directory import find_model_directory
from dynafill.runs.weights import load_network, read_model_metadata
from dynafill.tasks.inpainting.frame_preparation import PreparedFrame, run_model
from dynafill.tasks.inpainting.frame_tensors import FrameTensors, convert_frame_arguments, paste_into_mask
from dynafill.tasks.inpainting.model_runner import ModelRunner, ModelStream
from dynafill.tasks.inpainting.models.base import InpaintingModel
from dynafill.tasks.inpainting.registry import DEFAULT_MODEL, TASK
from dynafill.tasks.inpainting.residual_fill import fill_residual_hole, find_residual_hole


class InpaintingResult[Array: (np.ndarray, Tensor)](NamedTuple):
    """The result of `Inpainter.step`."""

    rgb: Array  # [H, W, 3] uint8
    depth: Array | None  # [H, W] float32 in meters; None without an input depth
    pose: Array | None  # [4, 4] world_from_camera, as given or as estimated
    confidence: Array  # [H, W] float32: the share of each pixel that was observed, from 0 to 1


class Inpainter:
    """Inpaints a stream one frame at a time, with a state of bounded size.

    `step` consists of `prepare_frame` and `complete_frame`. To use future frames, a caller prepares them before it
    completes the current one, which it may do on another thread.

    Args:
        network: The model, in evaluation mode.
        intrinsics: OpenCV's 3 × 3 matrix K at the size of the input frames, or None if it is unknown.
        compile: Whether to compile the network. This is meant for a GPU, where it also selects half precision. The
            first steps are slow.
        max_pixel_count: Larger frames are downsampled to this many pixels for the network.
        align: Whether to copy pixels from other frames, and texture within a still image. Without that, the result is
            the model's own.
    """

    def __init__(
        self,
        network: InpaintingModel,
        intrinsics: np.ndarray | None,
        compile: bool = False,
        max_pixel_count: int | None = None,
        align: bool = True,
    ) -> None:
        raise_mmap_threshold()
        self.network = network
        self.runner = ModelRunner(network, convert_intrinsics_argument(intrinsics), compile)
        self.device = self.runner.device
        self.max_pixel_count = max_pixel_count
        self.prepared_frame_count = 0
        self._is_aligned = align
        needs_all_threads = self.device.type == "cpu" and not network.has_small_operations
        self._limit_network_threads = nullcontext if needs_all_threads else limit_threads_for_small_operations
        self._last_prepared_view: View | None = None
        self._keyframes: list[Reference] = []
        self._exportable_state: tuple[ModelStream, list[Reference]] | None = None

    @classmethod
    def load(
        cls,
        run: str | Path = DEFAULT_MODEL,
        intrinsics: np.ndarray | None = None,
        compile: bool = False,
        device: str | torch.device | None = None,
        align: bool = True,
    ) -> Self:
        """Load `run`, the name of an included model or a run directory, onto `device`.

        The default `device` is the GPU if there is one. The other parameters are those of the constructor.
        """
        run_directory = find_model_directory(run)
        network = load_network(run_directory, TASK, InpaintingModel, device)
        return cls(network, intrinsics, compile, read_model_metadata(run_directory).pixel_count, align)

    def reset(self) -> None:
        """Discard the history. Call this before the first frame of another sequence."""
        self.runner.stream = None
        self._last_prepared_view = None  # The next frame then has no motion, which discards the keyframes.

    @overload
    def step(  # type: ignore[overload-overlap]
        self, rgb: Tensor, mask: ArrayLike, depth: ArrayLike | None = None, pose: ArrayLike | None = None
    ) -> InpaintingResult[Tensor]: ...

    @overload
    def step(
        self, rgb: ArrayLike, mask: ArrayLike, depth: ArrayLike | None = None, pose: ArrayLike | None = None
    ) -> InpaintingResult[np.ndarray]: ...

    def step(
        self, rgb: ArrayLike, mask: ArrayLike, depth: ArrayLike | None = None, pose: ArrayLike | None = None
    ) -> InpaintingResult[Tensor] | InpaintingResult[np.ndarray]:
        """Inpaint the next frame. The result holds tensors on the model's device if `rgb` is one, and otherwise arrays.

        Args:
            rgb: The colors, uint8 [H, W, 3].
            mask: [H, W], nonzero on the objects to remove.
            depth: Floats [H, W] in meters. Zero, negative and non-finite values mean no measurement.
            pose: The 4 × 4 world_from_camera. If it is None, it is estimated from `depth` and the intrinsics. Without
                those, the frames are aligned by optical flow.
        """
        result = self.complete_frame(self.prepare_frame(rgb, mask, depth, pose))
        return result if isinstance(rgb, Tensor) else convert_result_to_arrays(result)

    def skip_prepared_frame(self, frame: PreparedFrame) -> None:
        """Add the prepared `frame` to the history, in place of `complete_frame` and without the cost of its result."""
        self._propagate_observations(frame, None)

    def prepare_frame(
        self, rgb: ArrayLike, mask: ArrayLike, depth: ArrayLike | None, pose: ArrayLike | None
    ) -> PreparedFrame:
        """Run the model on the next frame, and estimate its background's motion. `step` describes the arguments."""
        frame = convert_frame_arguments(rgb, mask, depth, pose, self.device)
        previous_view = self._last_prepared_view if self._is_aligned else None
        if previous_view is not None and previous_view.image.shape != frame.rgb.shape:
            previous_view = None
        stream_without_history = self.runner.stream and replace(self.runner.stream.take_snapshot(), previous_frame=None)
        prepared = self._run_model(frame, previous_view)
        motion = prepared.motion
        if previous_view and motion and find_missed_cells(prepared.objects, previous_view, motion.backward) is not None:
            self.runner.stream = stream_without_history  # The model's history shows the object too.
            prepared = self._run_model(frame, previous_view)
        self._last_prepared_view = prepared.view
        self.prepared_frame_count += 1
        return prepared

    def complete_frame(self, frame: PreparedFrame, future: Iterable[PreparedFrame] = ()) -> InpaintingResult[Tensor]:
        """Fill the prepared `frame` from the frames that were completed before it, and from the `future` ones."""
        future_views = [(each.view, each.motion) for each in future]
        filled = self._propagate_observations(frame, future_views)
        next_motion = future_views[0][1] if future_views else None
        is_still_image = self._is_aligned and frame.motion is None and next_motion is None
        input_size = frame.mask.shape
        is_smooth = self.runner.has_smooth_fill(input_size, compute_working_size(input_size, self.max_pixel_count))
        if is_still_image and is_smooth:  # In a video, the copied texture would flicker.
            image = add_texture(frame.view)
        elif frame.view.geometry is None:
            image = self._fill_residual_hole(frame.view, filled)
        else:
            image = filled.image

        confidence = filled.confidence
        depth_m = None
        if frame.input_depth_m is not None:
            filled_depth_m, is_measured = merge_depth(frame.model_depth_m, filled.inverse_depth, confidence)
            depth_m = paste_into_mask(filled_depth_m, frame.mask, frame.input_depth_m)
            confidence = confidence * is_measured
        pose = None if frame.pose is None else torch.tensor(frame.pose, device=self.device)
        return InpaintingResult(image.clone(), depth_m, pose, paste_into_mask(confidence, frame.mask, 1.0))

    def export_state(self) -> dict[str, np.ndarray]:
        """Return the history as arrays, as of the last completed frame that had a `model_stream`."""
        if self._exportable_state is None:
            return {}
        model_stream, keyframes = self._exportable_state
        return model_stream.export_arrays() | export_keyframes(keyframes)

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        """Continue a new inpainter from `state`, which `export_state` returned for the same model and intrinsics.

        `prepared_frame_count` is then the index of the frame to pass next.
        """
        if INDICES_KEY not in state:
            return
        self._keyframes = restore_keyframes(state, self.device)
        self._exportable_state = (self.runner.restore_stream(state).take_snapshot(), self._keyframes)
        self._last_prepared_view = self._keyframes[-1].view
        self.prepared_frame_count = self._last_prepared_view.frame_index + 1

    def _run_model(self, frame: FrameTensors, previous_view: View | None) -> PreparedFrame:
        with self._limit_network_threads():
            return run_model(self.runner, frame, self.prepared_frame_count, self.max_pixel_count, previous_view)

    def _propagate_observations(
        self, frame: PreparedFrame, future_views: Iterable[tuple[View, ViewMotion | None]] | None
    ) -> FilledView:
        if not frame.is_pose_reliable:  # Later poses are inconsistent with those of the keyframes.
            self._keyframes = [keyframe._replace(view=remove_geometry(keyframe.view)) for keyframe in self._keyframes]
        with limit_threads_for_small_operations():
            filled, self._keyframes = propagate_observations(
                frame.view, frame.objects, frame.motion, self._keyframes, future_views
            )
        if frame.model_stream is not None:
            self._exportable_state = (frame.model_stream, self._keyframes)
        return filled

    def _fill_residual_hole(self, view: View, filled: FilledView) -> Tensor:
        """Without depth and poses, the model's history is too poor for its first fill to stand."""
        input_size = view.image.shape[:2]
        working_size = compute_working_size(input_size, self.max_pixel_count)
        residual_hole = find_residual_hole(view.hole, filled.confidence, working_size)
        if residual_hole is None:
            return filled.image
        intrinsics = self.runner.compute_working_intrinsics(input_size, working_size)
        with self._limit_network_threads():
            return fill_residual_hole(self.network, filled.image, residual_hole, intrinsics)


def convert_result_to_arrays(result: InpaintingResult[Tensor]) -> InpaintingResult[np.ndarray]:
    """Return `result` with NumPy arrays."""
    return InpaintingResult(
        rgb=result.rgb.cpu().numpy(),
        depth=None if result.depth is None else result.depth.cpu().numpy(),
        pose=None if result.pose is None else result.pose.cpu().numpy(),
        confidence=result.confidence.cpu().numpy(),
    )
