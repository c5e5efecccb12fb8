"""Scores runs and the baselines on the same measurements, and writes the report."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dynafill.common.errors import DynaFillError
from dynafill.common.progress import create_progress_bar
from dynafill.datasets.depth_dataset import create_depth_source
from dynafill.datasets.depth_samples import validate_depth_images
from dynafill.datasets.splits import EVALUATION_SPLITS, find_split_directory
from dynafill.evaluation.metric_columns import MetricColumn
from dynafill.evaluation.provenance import build_protocol, validate_report_directory
from dynafill.evaluation.report import write_report
from dynafill.image.visualization import colorize_depth_relative, tile_images
from dynafill.recording.labels import MAX_SCORED_DEPTH_M
from dynafill.runs.data_selection import open_dataset
from dynafill.runs.fingerprints import SourceDataset
from dynafill.runs.run_directory import read_manifest
from dynafill.sensors.ground_truth import select_ground_truth
from dynafill.sensors.registry import resolve_sensor, simulate_sensor
from dynafill.tasks.depth_completion.baselines import load_baseline
from dynafill.tasks.depth_completion.confidence import compute_confidence
from dynafill.tasks.depth_completion.metrics import CONVENTIONS, DELTA_POWERS, compute_completion_metrics
from dynafill.tasks.depth_completion.neighbor_variance import compute_neighbor_variances
from dynafill.tasks.depth_completion.predictor import Completer
from dynafill.tasks.depth_completion.registry import BASELINES
from dynafill.tasks.depth_completion.visualization import draw_learned_neighbors
from dynafill.tasks.requests import EvaluationRequest, EvaluationResult

TEMPLATE_PATH = Path(__file__).parent / "templates" / "report.html"
EXAMPLE_COUNT = 3
DATASET_SENSOR_LABEL = "its own"  # in the protocol, for the sparse depth that a dataset provides
GROUND_TRUTH_CONVENTION = (
    f"That of a recording is scored within {MAX_SCORED_DEPTH_M:.0f} m, and that of a data set wherever it exists. "
    "With a recorded LiDAR, only the pixels between its outermost beams are scored."
)

RMSE_COLUMN = MetricColumn("rmse", "RMSE", 0, "mm")
MAE_COLUMN = MetricColumn("mae", "MAE", 0, "mm")
BOUNDARY_RMSE_COLUMN = MetricColumn("boundary_rmse", "RMSE at boundaries", 0, "mm")
TIME_COLUMN = MetricColumn("ms_per_frame", "Time", 1, "ms", is_ranked=False)
ACCURACY_COLUMNS = [
    RMSE_COLUMN,
    MAE_COLUMN,
    MetricColumn("irmse", "iRMSE", 2, "1/km"),
    MetricColumn("imae", "iMAE", 2, "1/km"),
    MetricColumn("rel", "REL", 4),
    *[MetricColumn(f"delta{power}", f"δ{power}", 2, "%", higher_is_better=True) for power in DELTA_POWERS],
]
DETAIL_COLUMNS = [
    BOUNDARY_RMSE_COLUMN,
    MetricColumn("boundary_mae", "MAE at boundaries", 0, "mm"),
    MetricColumn("neighbor_variance", "Variance of neighbours", 1, "m²", is_ranked=False),
    MetricColumn("window_variance", "Variance in 3×3", 1, "m²", is_ranked=False),
    MetricColumn("parameters", "Parameters", 0, is_ranked=False),
    MetricColumn("factor", "Factor η", 2, is_ranked=False),
    TIME_COLUMN,
]
SUMMARY_COLUMNS = [
    RMSE_COLUMN,
    MAE_COLUMN,
    BOUNDARY_RMSE_COLUMN._replace(title="boundaries"),
    TIME_COLUMN._replace(title="time"),
]


class DepthEvaluationFrame(NamedTuple):
    """A frame with the measurements that every method receives."""

    name: str
    rgb: np.ndarray  # [H, W, 3] uint8
    sparse_depth_m: np.ndarray  # [H, W]
    target_depth_m: np.ndarray  # [H, W]; 0 where it is not scored
    intrinsics: np.ndarray | None


class DepthEvaluationSet:
    """The frames of `request.data_path`, or else the validation frames of the first run in `request`.

    The sensor and the size default to those of the first run, except for a dataset directory, which has its own.
    """

    def __init__(self, request: EvaluationRequest) -> None:
        data_path = request.data_path
        self.sensor = request.sensor
        max_width = request.max_width
        clips_by_dataset: dict[SourceDataset, list[range]] = {}
        if data_path is not None:
            dataset = open_dataset(find_split_directory(data_path, EVALUATION_SPLITS))
            clips_by_dataset = {dataset: dataset.sequences}
        if request.run_directories:
            manifest = read_manifest(next(iter(request.run_directories.values())))
            if data_path is None:
                clips_by_dataset = {selection.open_dataset(): selection.clips for selection in manifest.validation}
            if data_path is None or not data_path.is_dir():
                self.sensor = self.sensor or manifest.config.sensor
                max_width = max_width or manifest.config.size

        self._sources = {dataset: create_depth_source(dataset, max_width) for dataset in clips_by_dataset}
        self._frames = _select_frames(clips_by_dataset, request.max_frame_count)

    def __len__(self) -> int:
        return len(self._frames)

    def build_protocol(self, run_directories: Mapping[str, Path]) -> dict[str, object]:
        """Return the `protocol` of metrics.json for the runs in `run_directories`."""
        scored_frames: dict[SourceDataset, set[int]] = {dataset: set() for dataset in self._sources}
        for dataset, frame_index in self._frames:
            scored_frames[dataset].add(frame_index)
        samples = [
            self._sources[dataset].read_sample(min(indices)) for dataset, indices in scored_frames.items() if indices
        ]
        protocol = build_protocol(run_directories, scored_frames, samples[0].target_depth_m.shape)
        # Only some of several recordings may have a LiDAR.
        sensors = {resolve_sensor(sample, self.sensor) or DATASET_SENSOR_LABEL for sample in samples}
        protocol["sensor"] = " and ".join(sorted(sensors))
        protocol["conventions"] = CONVENTIONS | {"truth": GROUND_TRUTH_CONVENTION}
        return protocol

    def load_frame(self, index: int) -> DepthEvaluationFrame:
        """Read frame `index` of this set, and simulate the sensor with a seed that depends only on the frame."""
        dataset, frame_index = self._frames[index]
        sample = self._sources[dataset].read_sample(frame_index)
        sparse_depth_m = simulate_sensor(sample, self.sensor, np.random.default_rng(frame_index))
        target_depth_m = select_ground_truth(sample, self.sensor)
        validate_depth_images(sample.name, sample.rgb, sparse_depth_m, target_depth_m)
        return DepthEvaluationFrame(sample.name, sample.rgb, sparse_depth_m, target_depth_m, sample.intrinsics)


def _select_frames(
    clips_by_dataset: Mapping[SourceDataset, list[range]], max_frame_count: int | None
) -> list[tuple[SourceDataset, int]]:
    """Return up to `max_frame_count` evenly spaced frames of `clips_by_dataset`, or all if it is None."""
    frames = []
    for dataset, clips in clips_by_dataset.items():
        frames += [(dataset, frame_index) for clip in clips for frame_index in clip]
    frame_count = len(frames) if max_frame_count is None else min(max_frame_count, len(frames))
    return [frames[index] for index in np.linspace(0, len(frames) - 1, frame_count, dtype=int)]


class DepthMetricAccumulator:
    """Collects one method's metrics and times over the frames."""

    def __init__(self) -> None:
        self._durations_ms: list[float] = []
        self._values_by_key: dict[str, list[float]] = defaultdict(list)

    def add_frame(self, depth_m: np.ndarray, target_depth_m: np.ndarray, duration_s: float) -> None:
        """Score `depth_m` against `target_depth_m` (both [H, W]). The prediction took `duration_s`."""
        self._durations_ms.append(1000 * duration_s)
        self.add_metrics(compute_completion_metrics(depth_m, target_depth_m))

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        """Add the `metrics` of one frame."""
        for key, value in metrics.items():
            self._values_by_key[key].append(value)

    def compute_summary(self) -> dict[str, float]:
        """Return the median time and the mean of each metric."""
        means = {key: float(np.mean(values)) for key, values in self._values_by_key.items()}
        return {TIME_COLUMN.key: float(np.median(self._durations_ms)), **means}


def run_evaluation(request: EvaluationRequest) -> EvaluationResult:
    """Score the baselines and the runs of `request`, and write metrics.json, report.html and examples.png."""
    completers = {name: Completer.load(directory) for name, directory in request.run_directories.items()}
    evaluation_set = DepthEvaluationSet(request)
    protocol = evaluation_set.build_protocol(request.run_directories)
    validate_report_directory(request.output_directory, protocol)

    accumulators = {name: DepthMetricAccumulator() for name in (*BASELINES, *completers)}
    examples = []
    neighbor_figures: dict[str, np.ndarray | None] = {}
    example_indices = _select_example_indices(len(evaluation_set))
    for index in create_progress_bar(range(len(evaluation_set))):
        frame = evaluation_set.load_frame(index)
        predictions_m = _score_frame(frame, completers, accumulators)
        if index in example_indices:
            examples.append(_render_example(frame, predictions_m))
            neighbor_figures |= _render_neighbors(frame, completers)

    scores = {name: accumulator.compute_summary() for name, accumulator in accumulators.items()}
    for name, completer in completers.items():
        scores[name] |= completer.network.get_reported_parameters()
    write_report(
        TEMPLATE_PATH,
        {"methods": scores, "protocol": protocol},
        request.output_directory,
        accuracy_columns=ACCURACY_COLUMNS,
        detail_columns=DETAIL_COLUMNS,
        examples=examples,
        neighbor_figures={name: figure for name, figure in neighbor_figures.items() if figure is not None},
    )
    Image.fromarray(tile_images(list(examples[0].values()))).save(request.output_directory / "examples.png")
    return EvaluationResult(scores, SUMMARY_COLUMNS)


def _select_example_indices(frame_count: int) -> range:
    """Return the middle index of each of up to `EXAMPLE_COUNT` equal parts of `frame_count` frames."""
    return range(frame_count // EXAMPLE_COUNT // 2, frame_count, math.ceil(frame_count / EXAMPLE_COUNT))


def _score_frame(
    frame: DepthEvaluationFrame, completers: Mapping[str, Completer], accumulators: Mapping[str, DepthMetricAccumulator]
) -> dict[str, np.ndarray]:
    """Run each method of `accumulators`, a run in `completers` or else a baseline, and return its depth by name."""
    predictions_m = {}
    for name, accumulator in accumulators.items():
        start_time_s = time.perf_counter()
        if name in completers:
            depth_m = completers[name].complete(frame.sparse_depth_m, frame.rgb, frame.intrinsics, extrapolate=True)
        else:
            depth_m = load_baseline(name)(frame.sparse_depth_m)
        duration_s = time.perf_counter() - start_time_s
        if not np.isfinite(depth_m).all():
            raise DynaFillError(f"the depth of {name} must be finite, got NaN or infinity in frame {frame.name}")
        accumulator.add_frame(depth_m, frame.target_depth_m, duration_s)
        if name in completers:
            accumulator.add_metrics(compute_neighbor_variances(completers[name].last_estimate, frame.target_depth_m))
        predictions_m[name] = depth_m
    return predictions_m


def _render_example(frame: DepthEvaluationFrame, predictions_m: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the RGB panels of `frame` and `predictions_m` by caption, with all depth on one color scale.

    A prediction is hidden where it has neither support nor ground truth, as in the sky.
    """
    depths_m = {"readings": frame.sparse_depth_m, "truth": frame.target_depth_m}
    for name, depth_m in predictions_m.items():
        is_supported = compute_confidence(frame.sparse_depth_m, depth_m) > 0
        depths_m[name] = depth_m * (is_supported | (frame.target_depth_m > 0))
    panels = {name: colorize_depth_relative(depth_m, frame.target_depth_m) for name, depth_m in depths_m.items()}
    return {"image": frame.rgb, **panels}


def _render_neighbors(frame: DepthEvaluationFrame, completers: Mapping[str, Completer]) -> dict[str, np.ndarray | None]:
    """Draw the neighbors of each of `completers` that learns them. Each must have just completed `frame`."""
    figures = {}
    for name, completer in completers.items():
        estimate = completer.last_estimate
        if estimate is not None and estimate.neighbor_positions is not None:
            positions = estimate.neighbor_positions[0].cpu().numpy()
            figures[name] = draw_learned_neighbors(frame.rgb, frame.target_depth_m, positions)
    return figures
