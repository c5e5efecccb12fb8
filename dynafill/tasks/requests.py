"""What `dynafill-eval` and `dynafill-run` pass to the entry points that a `TaskSpec` names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynafill.datasets.depth_samples import SparseDepthSequence
from dynafill.datasets.frame_sequence import FrameSequence, InputFrame
from dynafill.evaluation.metric_columns import MetricColumn
from dynafill.io.resumable_output import ResumableOutput

type MaskPredictor = Callable[[np.ndarray], np.ndarray]  # from uint8 RGB [H, W, 3] to a boolean mask [H, W]
# From all frames of a sequence, a first index and a lookahead, to each frame from that index on with its mask [H, W].
type MaskGenerator = Callable[[Iterable[InputFrame], int, int], Iterator[tuple[InputFrame, np.ndarray]]]


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """The validated options of `dynafill-eval`."""

    run_directories: dict[str, Path]  # by the method's name in the report
    data_path: Path | None  # None selects the validation data of the first run.
    output_directory: Path
    max_width: int | None = None  # --size
    max_frame_count: int | None = None

    # Each of these keeps its default unless `EvaluationSpec.options` lists its option.
    sensor: str | None = None  # --sensor
    prediction_directories: dict[str, Path] = field(default_factory=dict)  # --predictions
    metric_groups: tuple[str, ...] = ()  # --metrics
    studies: tuple[str, ...] = ()  # --study
    predict_mask: MaskPredictor | None = None  # --masks
    segmenter_name: str | None = None  # --masks: the name of the segmenter, or its run directory
    estimate_poses: bool = False  # --estimate-poses


class EvaluationResult(NamedTuple):
    """What `dynafill-eval` prints after the task has written its report."""

    scores: Mapping[str, Mapping[str, float]]  # by method, then by metric key
    summary_columns: Sequence[MetricColumn]


@dataclass(frozen=True, kw_only=True)
class FrameInferenceRequest:
    """The validated options of `dynafill-run`, for `InferenceInput.MASKED_FRAMES`."""

    sequence: FrameSequence
    run_directory: Path
    output: ResumableOutput
    generate_masks: MaskGenerator | None  # None if `sequence` has masks
    lookahead: int | None  # the number of future frames that a result may use. None selects the task's default.
    voxel_size_m: float | None  # of the map. None requests no map; otherwise `sequence` has depth and intrinsics.


@dataclass(frozen=True, kw_only=True)
class SegmentationRequest:
    """The validated options of `dynafill-run`, for `InferenceInput.FRAMES`."""

    sequence: FrameSequence
    output: ResumableOutput
    generate_masks: MaskGenerator
    lookahead: int | None  # as in `FrameInferenceRequest`


@dataclass(frozen=True, kw_only=True)
class DepthInferenceRequest:
    """The validated options of `dynafill-run`, for `InferenceInput.SPARSE_DEPTH`."""

    sequence: SparseDepthSequence
    model_name: str  # the value of --model
    run_directory: Path | None  # None if `model_name` is one of `TaskSpec.baseline_models`
    output: ResumableOutput
    adapt: bool  # never true for a baseline
    use_dino: bool  # never true for a baseline
    extrapolate: bool  # whether the pixels that no measurement supports get a depth
