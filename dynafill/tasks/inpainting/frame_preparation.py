"""Runs the model on a frame, and turns its result into the view that the alignment stage fills."""

from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from dynafill.alignment.depth import create_geometry, limit_synthesized_depth
from dynafill.alignment.missed_objects import MaskedObjects, describe_masked_objects
from dynafill.alignment.motion import ViewMotion, estimate_motion
from dynafill.alignment.shadows import revert_detached_changes
from dynafill.alignment.static_marks import find_static_marks
from dynafill.alignment.upsampling import upsample_result
from dynafill.alignment.views import ALIGNMENT_PIXEL_COUNT, View, create_view, resize_visibility
from dynafill.geometry.camera import scale_intrinsics
from dynafill.image.resize import compute_working_size, downsample_mask, resize_image
from dynafill.tasks.inpainting.frame_tensors import FrameTensors, downsample_tensor
from dynafill.tasks.inpainting.model_runner import ModelResult, ModelRunner, ModelStream, WorkingFrame


class PreparedFrame(NamedTuple):
    """A frame that the model has processed, and that awaits the pixels of other frames."""

    view: View
    objects: MaskedObjects
    motion: ViewMotion | None  # None if the frame starts a sequence, or shows another scene
    mask: Tensor  # [H, W] bool
    input_depth_m: Tensor | None  # [H, W]
    model_depth_m: np.ndarray  # [h, w] at the alignment size
    pose: np.ndarray | None  # [4, 4] world_from_camera
    is_pose_reliable: bool
    model_stream: ModelStream | None  # the model's history after this frame, if `export_state` may need it


def run_model(
    runner: ModelRunner, frame: FrameTensors, frame_index: int, max_pixel_count: int | None, previous_view: View | None
) -> PreparedFrame:
    """Step `runner` with `frame` at up to `max_pixel_count` pixels, and estimate the motion since `previous_view`."""
    input_size = tuple(frame.mask.shape)
    working_frame = frame.create_working_frame(compute_working_size(input_size, max_pixel_count))
    previous_frame = runner.stream and runner.stream.previous_frame
    result = runner.step(working_frame, input_size, has_depth_input=frame.depth_m is not None)
    if runner.depth_scale_factor > 1:
        result = result._replace(depth_m=limit_synthesized_depth(result.depth_m, working_frame.mask))
    view = _create_view(frame_index, frame, working_frame, result, runner.intrinsics)

    motion = previous_view and estimate_motion(previous_view, view)
    if previous_view and previous_frame and motion:
        is_mark = find_static_marks(view, working_frame.rgb, previous_view, previous_frame.rgb, motion.backward)
        if is_mark.any():
            is_reverted = downsample_mask(is_mark, working_frame.mask.shape) & ~result.hole
            result = result._replace(rgb=np.where(is_reverted[..., None], working_frame.rgb, result.rgb))
            view = _create_view(frame_index, frame, working_frame, result, runner.intrinsics)

    return PreparedFrame(
        view=view,
        objects=describe_masked_objects(view, working_frame.rgb),
        motion=motion,
        mask=frame.mask,
        input_depth_m=frame.depth_m,
        model_depth_m=resize_image(result.depth_m, view.size, cv2.INTER_NEAREST_EXACT),
        pose=result.pose,
        is_pose_reliable=result.is_pose_reliable,
        model_stream=runner.stream and runner.stream.take_snapshot(),
    )


def _create_view(
    frame_index: int,
    frame: FrameTensors,
    working_frame: WorkingFrame,
    result: ModelResult,
    intrinsics: np.ndarray | None,
) -> View:
    """Return the model's `result` for `working_frame` as a view of `frame`, whose size `intrinsics` have."""
    size = compute_working_size(frame.mask.shape, ALIGNMENT_PIXEL_COUNT)
    rgb, visibility = revert_detached_changes(working_frame.rgb, result.rgb, working_frame.mask, result.hole)
    image = upsample_result(frame.rgb, working_frame.rgb, rgb, result.hole)
    if result.hole.shape != size:
        rgb = downsample_tensor(image, size)
        visibility = resize_visibility(visibility, size)

    geometry = None
    depth_m = resize_image(result.depth_m, size, cv2.INTER_NEAREST_EXACT)
    if intrinsics is not None and result.pose is not None and result.is_pose_reliable and depth_m.any():
        view_intrinsics = scale_intrinsics(intrinsics, frame.mask.shape, size)
        geometry = create_geometry(depth_m, visibility, view_intrinsics, result.pose)
    return create_view(frame_index, image, rgb, visibility, geometry)
