"""Runs a recurrent inpainting model on a stream at its working size, with the camera motion that it needs."""

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dynafill.geometry.camera import SKY_DEPTH_M, build_default_intrinsics, scale_intrinsics
from dynafill.geometry.depth_scaling import scale_motion, update_depth_scale_factor
from dynafill.geometry.odometry import VisualOdometry, estimate_rotation
from dynafill.nn.frame import FrameBatch
from dynafill.nn.tensors import convert_to_image, convert_to_padded_batch
from dynafill.tasks.inpainting.models.base import (
    InpaintingModel,
    InpaintingOutput,
    InpaintingState,
    compute_hole,
    rebuild_state,
)

MIN_SKY_DEPTH_M = 0.99 * SKY_DEPTH_M  # An inpainted depth beyond this is the sky, which is not rescaled.


class WorkingFrame(NamedTuple):
    """An input frame at the working size."""

    rgb: np.ndarray  # [h, w, 3] uint8
    mask: np.ndarray  # [h, w] bool
    depth_m: np.ndarray  # [h, w]; 0 where there is no measurement
    pose: np.ndarray | None  # [4, 4] world_from_camera


class ModelResult(NamedTuple):
    """A model's result at the working size."""

    rgb: np.ndarray  # [h, w, 3] uint8
    depth_m: np.ndarray  # [h, w]; all 0 if the frame has no measurement
    hole: np.ndarray  # [h, w] bool
    pose: np.ndarray | None  # [4, 4] world_from_camera, as given or as estimated
    is_pose_reliable: bool  # false if odometry failed, and repeated the previous motion


@dataclass
class ModelStream:
    """Everything that `ModelRunner` retains between consecutive frames of one size. No array is ever modified."""

    input_size: tuple[int, ...]
    working_size: tuple[int, ...]
    intrinsics: np.ndarray  # [3, 3] at the working size
    odometry: VisualOdometry
    depth_scale_factor: float = 0.0  # 0 until a frame has a depth measurement
    model_state: InpaintingState = ()
    previous_frame: WorkingFrame | None = None  # None if the next frame cannot use `model_state`

    def take_snapshot(self) -> Self:
        """Return a copy that later steps do not change."""
        return replace(self, odometry=copy(self.odometry))

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays from which `ModelRunner.restore_stream` continues this stream in another process."""
        arrays = self.odometry.export_state()
        arrays["input_size"] = np.array(self.input_size)
        arrays["working_size"] = np.array(self.working_size)
        arrays["depth_scale_factor"] = np.array(self.depth_scale_factor)
        if self.previous_frame is not None:
            previous_arrays = self.previous_frame._asdict()
            arrays |= {f"previous_{name}": array for name, array in previous_arrays.items() if array is not None}
            arrays |= {f"model_{index}": tensor.cpu().numpy() for index, tensor in enumerate(self.model_state)}
        return arrays


class ModelRunner:
    """Steps `network` through a stream. `intrinsics` and `compile` are those of `Inpainter`.

    Attributes:
        stream: The history, or None before the first frame of a sequence.
        output: The network's tensors of the last step.
        motion: The last step's current_from_previous [4, 4], or None if it used no history.
    """

    output: InpaintingOutput

    def __init__(self, network: InpaintingModel, intrinsics: np.ndarray | None, compile: bool) -> None:
        self.network = network
        self.device = next(network.parameters()).device
        self.stream: ModelStream | None = None
        self.motion: np.ndarray | None = None
        self.intrinsics = intrinsics
        self._is_compiled_for_cuda = compile and self.device.type == "cuda"
        self._run_network = torch.compile(network, mode="reduce-overhead") if compile else network

    @property
    def depth_scale_factor(self) -> float:
        """The factor by which the last step enlarged the scene for the network, which knows only street scales."""
        return 1.0 if self.stream is None else self.stream.depth_scale_factor or 1.0

    def has_smooth_fill(self, input_size: tuple[int, ...], working_size: tuple[int, ...]) -> bool:
        """Return whether the fill of a frame that is reduced from `input_size` to `working_size` has no texture."""
        return max(input_size) / max(working_size) > self.network.max_texture_magnification

    def step(self, frame: WorkingFrame, input_size: tuple[int, ...], has_depth_input: bool) -> ModelResult:
        """Inpaint `frame`, which was reduced from `input_size`. With `has_depth_input`, a missing pose is estimated."""
        if self.stream is None or self.stream.input_size != input_size:
            self.stream = self._create_stream(input_size, frame.mask.shape)
        estimate_pose = frame.pose is None and has_depth_input and self.intrinsics is not None
        return self._inpaint_frame(self.stream, frame, estimate_pose)

    def restore_stream(self, arrays: dict[str, np.ndarray]) -> ModelStream:
        """Continue from `arrays`, which `ModelStream.export_arrays` returned for the same model and intrinsics."""
        stream = self._create_stream(tuple(arrays["input_size"].tolist()), tuple(arrays["working_size"].tolist()))
        stream.depth_scale_factor = float(arrays["depth_scale_factor"])
        stream.odometry.restore_state(arrays)
        self.stream = stream
        if "previous_rgb" in arrays:
            stream.previous_frame = WorkingFrame(
                arrays["previous_rgb"], arrays["previous_mask"], arrays["previous_depth_m"], arrays.get("previous_pose")
            )
            empty_state = self.network.create_empty_state(self._create_batch(stream, stream.previous_frame))
            tensors = [torch.tensor(arrays[f"model_{index}"], device=self.device) for index in range(len(empty_state))]
            stream.model_state = rebuild_state(empty_state, tensors)
        return stream

    def compute_working_intrinsics(self, input_size: tuple[int, ...], working_size: tuple[int, ...]) -> np.ndarray:
        """Return the given or the default intrinsics [3, 3] of frames of `input_size`, scaled to `working_size`."""
        intrinsics = build_default_intrinsics(input_size) if self.intrinsics is None else self.intrinsics
        return scale_intrinsics(intrinsics, input_size, working_size)

    def _create_stream(self, input_size: tuple[int, ...], working_size: tuple[int, ...]) -> ModelStream:
        working_intrinsics = self.compute_working_intrinsics(input_size, working_size)
        return ModelStream(input_size, working_size, working_intrinsics, VisualOdometry(working_intrinsics))

    @torch.inference_mode()
    def _inpaint_frame(self, stream: ModelStream, frame: WorkingFrame, estimate_pose: bool) -> ModelResult:
        self._update_depth_scale_factor(stream, frame)
        batch = self._create_batch(stream, frame)
        height, width = stream.working_size
        unpadded = np.s_[0, :, :height, :width]

        with torch.autocast(self.device.type, enabled=self._is_compiled_for_cuda):
            pose = frame.pose
            if estimate_pose:  # Odometry tracks the previous result into a preview of this one.
                pose = stream.odometry.estimate_pose(convert_to_image(self.network.predict_preview(batch)[unpadded]))
            is_pose_reliable = not (estimate_pose and stream.odometry.is_lost)
            self.motion = self._find_motion(stream, frame, pose if is_pose_reliable else None)
            self._run_model(stream, batch)

        is_smooth = self.has_smooth_fill(stream.input_size, stream.working_size)
        padded_rgb = self.network.get_smooth_rgb(self.output) if is_smooth else self.output.rgb
        rgb = convert_to_image(padded_rgb[unpadded])
        scaled_depth_m = self.output.depth_m[unpadded][0].cpu().numpy()
        has_depth = frame.depth_m.any()
        if has_depth:
            depth_m = np.where(scaled_depth_m < MIN_SKY_DEPTH_M, scaled_depth_m / self.depth_scale_factor, SKY_DEPTH_M)
        else:
            depth_m = np.zeros_like(scaled_depth_m)

        stream.previous_frame = None
        if has_depth or not self.network.needs_depth:  # The caller may reuse the arrays that it passed.
            stream.previous_frame = frame._replace(rgb=frame.rgb.copy(), pose=None if pose is None else pose.copy())
        if pose is not None:
            stream.odometry.set_reference(rgb, depth_m, pose)
        hole = compute_hole(batch.mask)[unpadded][0].cpu().numpy()
        return ModelResult(rgb, depth_m, hole, pose, is_pose_reliable)

    def _update_depth_scale_factor(self, stream: ModelStream, frame: WorkingFrame) -> None:
        """A change of the factor invalidates the history, whose depths are at the old scale."""
        previous_factor = stream.depth_scale_factor
        stream.depth_scale_factor = update_depth_scale_factor(frame.depth_m * ~frame.mask, previous_factor)
        if previous_factor not in (0, stream.depth_scale_factor):
            stream.previous_frame = None

    def _create_batch(self, stream: ModelStream, frame: WorkingFrame) -> FrameBatch:
        """Return `frame` as a batch of one without motion, padded to the network's stride."""
        stride = self.network.stride
        return FrameBatch(
            rgb=convert_to_padded_batch(frame.rgb, stride, self.device) / 255,
            depth_m=convert_to_padded_batch(frame.depth_m, stride, self.device) * self.depth_scale_factor,
            mask=convert_to_padded_batch(frame.mask, stride, self.device) > 0,
            K=self._convert_matrix(stream.intrinsics),
            current_from_previous=self._convert_matrix(np.eye(4)),
        )

    def _find_motion(self, stream: ModelStream, frame: WorkingFrame, pose: np.ndarray | None) -> np.ndarray | None:
        """Return current_from_previous [4, 4] for `frame` at `pose`, or None if the history is unusable."""
        previous = stream.previous_frame
        if previous is None:
            return None
        if pose is not None and previous.pose is not None and self.intrinsics is not None:
            return np.linalg.solve(pose, previous.pose)
        if self.network.needs_depth:
            return None
        return estimate_rotation(previous.rgb, frame.rgb, previous.mask | frame.mask, stream.intrinsics)

    def _run_model(self, stream: ModelStream, batch: FrameBatch) -> None:
        """Run the network on `batch` after `self.motion`, and store its output and state."""
        if self.motion is None:
            stream.model_state = self.network.create_empty_state(batch)
        else:
            scaled_motion = scale_motion(self.motion, self.depth_scale_factor)
            batch = batch._replace(current_from_previous=self._convert_matrix(scaled_motion))
        self.output, state = self._run_network(batch, stream.model_state)
        if self._is_compiled_for_cuda:  # The next replay of the CUDA graph overwrites its outputs.
            state = rebuild_state(state, (tensor.clone() for tensor in state))
        stream.model_state = state

    def _convert_matrix(self, matrix: np.ndarray) -> Tensor:
        return torch.tensor(matrix, dtype=torch.float32, device=self.device)[None]
