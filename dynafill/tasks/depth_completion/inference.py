"""Streams a sequence of sparse depth through a model or a baseline, into a directory."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from dynafill.common.files import get_temporary_path, rename_durably
from dynafill.common.progress import create_progress_bar
from dynafill.datasets.depth_samples import SparseDepthFrame
from dynafill.image.depth import sanitize_depth
from dynafill.image.visualization import colorize_depth_relative, tile_images
from dynafill.io.images import MAX_DEPTH_UNITS, quantize_depth
from dynafill.io.resumable_output import CONFIDENCE_FILE, DEPTH_FILE, ResumableOutput
from dynafill.tasks.depth_completion.baselines import load_baseline
from dynafill.tasks.depth_completion.confidence import CompletedDepth, compute_confidence
from dynafill.tasks.requests import DepthInferenceRequest

ADAPTATION_FRAME_COUNT = 16
MAX_UNROUNDED_UNITS = MAX_DEPTH_UNITS + 0.4  # This still rounds to a 16-bit value.
SUBMISSION_FILE_NAME = "submission.zip"

# (sparse depth in meters, RGB, intrinsics) -> the depth and the confidence of every pixel
type CompletionFunction = Callable[[np.ndarray, np.ndarray | None, np.ndarray | None], CompletedDepth]


class DepthFrameIssue(StrEnum):
    """A condition that is counted over the frames. Its value completes the sentence "N of M ..."."""

    NO_DEPTH = "had no depth, and were left out"
    NO_RGB = "had no colour image"
    UNSUPPORTED = "had large regions without measurements, which are 0 in depth/ unless you add --extrapolate"
    DEPTH_OVERFLOW = "had depths that exceed 16 bits, which are 0 in depth/ and kept in metres/"


def run_inference(request: DepthInferenceRequest) -> int:
    """Run `dynafill-run --task depth` with the options in `request`, and return the number of completed frames."""
    request.output.validate_finished_frames(request.sequence)
    return _complete_sequence(request, _load_completion_function(request))


def _load_completion_function(request: DepthInferenceRequest) -> CompletionFunction:
    if request.run_directory is None:
        return lambda sparse_depth_m, _rgb, _intrinsics: _complete_with_baseline(request.model_name, sparse_depth_m)

    from dynafill.tasks.depth_completion.predictor import Completer  # The baselines run without PyTorch.

    completer = Completer.load(request.run_directory, use_dino=request.use_dino)
    if request.adapt:
        frames = islice(request.sequence, ADAPTATION_FRAME_COUNT)
        completer.adapt((frame.sparse_depth_m, frame.rgb) for frame in frames if frame.sparse_depth_m is not None)
    return partial(completer.complete_with_confidence, extrapolate=True)


def _complete_with_baseline(name: str, sparse_depth_m: np.ndarray) -> CompletedDepth:
    depth_m = load_baseline(name)(sparse_depth_m)
    return CompletedDepth(depth_m, compute_confidence(sparse_depth_m, depth_m))


def _complete_sequence(request: DepthInferenceRequest, complete_depth: CompletionFunction) -> int:
    """Apply `complete_depth` to each unfinished frame of `request`, and return the number of frames with depth.

    The output receives depth/, confidence/, a comparison.jpg of the first frame, metres/ if the input stores floats or
    a result exceeds 16 bits, and submission.zip for a benchmark's test set.
    """
    sequence = request.sequence
    output = request.output
    unfinished_frames = islice(sequence, output.frame_count, None)
    with (
        output.save_progress(),
        create_progress_bar(unfinished_frames, total=len(sequence), initial=output.frame_count) as frames,
    ):
        for frame in frames:
            with output.record_frame(frame):
                _complete_frame(frame, request, complete_depth)

    if sequence.write_submission is not None:
        _write_submission(sequence.write_submission, output.directory)
    output.log_condition_counts()
    return _count_completed_frames(output)


def _complete_frame(
    frame: SparseDepthFrame, request: DepthInferenceRequest, complete_depth: CompletionFunction
) -> None:
    sequence = request.sequence
    output = request.output
    if frame.sparse_depth_m is None:
        output.condition_counts[DepthFrameIssue.NO_DEPTH] += 1
        return
    sparse_depth_m = sanitize_depth(frame.sparse_depth_m)
    depth_m, confidence = complete_depth(sparse_depth_m, frame.rgb, frame.intrinsics)
    is_written = (confidence > 0) | request.extrapolate

    depth_units = _quantize_completed_depth(depth_m, sparse_depth_m, sequence.depth_scale)
    has_overflow = not depth_units[is_written].all()
    depth_m = depth_m * is_written
    float_depth_m = depth_m if sequence.has_float_depth or has_overflow else None
    output.write_depth(frame.name, depth_units * is_written, float_depth_m)
    output.write_image(CONFIDENCE_FILE.format(frame.name), cv2.convertScaleAbs(confidence, alpha=255))
    if _count_completed_frames(output) == 0:
        output.write_image("comparison.jpg", _render_comparison(frame.rgb, sparse_depth_m, depth_m))

    if frame.rgb is None:
        output.condition_counts[DepthFrameIssue.NO_RGB] += 1
    if not is_written.all():
        output.condition_counts[DepthFrameIssue.UNSUPPORTED] += 1
    if has_overflow:
        output.condition_counts[DepthFrameIssue.DEPTH_OVERFLOW] += 1


def _count_completed_frames(output: ResumableOutput) -> int:
    return output.frame_count - output.condition_counts[DepthFrameIssue.NO_DEPTH]


def _write_submission(write_archive: Callable[[Path, Path], None], output_directory: Path) -> None:
    path = output_directory / SUBMISSION_FILE_NAME
    temporary_path = get_temporary_path(path)
    temporary_path.unlink(missing_ok=True)  # A killed run may have left it.
    try:
        write_archive(output_directory / Path(DEPTH_FILE).parent, temporary_path)
        rename_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _quantize_completed_depth(depth_m: np.ndarray, sparse_depth_m: np.ndarray, depth_scale: float) -> np.ndarray:
    """Convert `depth_m` to 16 bits at `depth_scale` units per meter, with 0 where it overflows.

    If all of `sparse_depth_m` fits, the prediction is clipped to fit too, because benchmarks reject missing pixels.
    """
    measurements_overflow = sparse_depth_m.max() * depth_scale > MAX_UNROUNDED_UNITS
    max_depth_m = np.inf if measurements_overflow else MAX_UNROUNDED_UNITS / depth_scale
    return quantize_depth(depth_m.clip(1 / depth_scale, max_depth_m), depth_scale)


def _render_comparison(rgb: np.ndarray | None, sparse_depth_m: np.ndarray, depth_m: np.ndarray) -> np.ndarray:
    panels = [] if rgb is None else [rgb]
    panels.append(colorize_depth_relative(sparse_depth_m, sparse_depth_m))
    panels.append(colorize_depth_relative(depth_m, sparse_depth_m))
    return tile_images(panels)
