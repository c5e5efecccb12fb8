"""Streams frames through the methods, and keeps only running sums of their metrics."""

import time
from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

import numpy as np

from dynafill.datasets.paired_frames import PairedFrame
from dynafill.recording.labels import MIN_MASK_PIXELS
from dynafill.tasks.inpainting.evaluation.methods import InpaintingMethod, MethodPrediction
from dynafill.tasks.inpainting.evaluation.metrics import (
    CONVENTIONS,
    MetricValues,
    compute_color_metrics,
    compute_flicker_metrics,
    compute_hole_depth_metrics,
    compute_motion_metrics,
    paste_into_target,
)
from dynafill.tasks.inpainting.evaluation.perceptual_metrics import PerceptualMetrics, StreamKey

type MetricTable = dict[str, MetricValues]  # by method

# The exclusive upper limit of the masked fraction of the frame, by the group's key in `by_mask_size`.
MASK_SIZE_GROUPS = {"under 1%": 0.01, "1 to 5%": 0.05, "5 to 15%": 0.15, "over 15%": np.inf}
TIMED_FRAME_COUNT = 1000  # The median time is taken over this many of the last frames.


class FrameEvaluation(NamedTuple):
    """The results of all methods on one frame."""

    frame: PairedFrame
    predictions: dict[str, MethodPrediction]  # by method
    metrics: MetricTable  # empty if the frame has fewer than `MIN_MASK_PIXELS` masked pixels


class EvaluationSummary(NamedTuple):
    """The results of all methods on all frames."""

    tables: dict[str, Any]  # `methods`, `by_weather` and `by_mask_size` of metrics.json
    conventions: dict[str, str]  # how each metric is defined
    missing: dict[str, str]  # why each absent perceptual metric was not measured


class RunningMeans:
    """The mean of each metric of each method, over the frames that have that metric."""

    def __init__(self) -> None:
        self.frame_count = 0
        self._sums: dict[tuple[str, str], float] = defaultdict(float)
        self._counts: Counter[tuple[str, str]] = Counter()

    def add_frame(self, metrics: MetricTable) -> None:
        """Add the `metrics` of one frame."""
        self.frame_count += 1
        for method_name, values in metrics.items():
            for key, value in values.items():
                self._sums[method_name, key] += float(value)
                self._counts[method_name, key] += 1

    def compute_means(self) -> MetricTable:
        """Return the means of the frames that were added."""
        means: MetricTable = {}
        for (method_name, key), total in self._sums.items():
            means.setdefault(method_name, {})[key] = total / self._counts[method_name, key]
        return means


class MetricAccumulator:
    """Runs `methods` on consecutive frames of the camera `intrinsics` [3, 3], and accumulates their metrics."""

    def __init__(
        self, methods: dict[str, InpaintingMethod], intrinsics: np.ndarray, perceptual_metrics: PerceptualMetrics
    ) -> None:
        self._methods = methods
        self._intrinsics = intrinsics
        self._perceptual_metrics = perceptual_metrics
        self._overall = RunningMeans()
        self._by_weather: dict[str, RunningMeans] = defaultdict(RunningMeans)
        self._by_mask_size = {group: RunningMeans() for group in MASK_SIZE_GROUPS}
        self._durations_ms = {name: deque[float](maxlen=TIMED_FRAME_COUNT) for name in methods}
        self._previous: FrameEvaluation | None = None

    @property
    def scored_frame_count(self) -> int:
        """The number of frames so far that had enough masked pixels to be scored."""
        return self._overall.frame_count

    def start_clip(self) -> None:
        """Discard the history of the methods and of the temporal metrics."""
        self._previous = None
        self._perceptual_metrics.start_clip()
        for method in self._methods.values():
            method.reset_state()

    def evaluate_frame(self, frame: PairedFrame, input_mask: np.ndarray, weather: str) -> FrameEvaluation:
        """Run and score the methods on `frame`, and add its metrics to the groups of its mask size and `weather`.

        The methods receive `input_mask` [H, W], while the metrics use the frame's ground-truth mask.
        """
        input_frame = frame._replace(mask=input_mask)
        predictions = {name: self._run_method(name, input_frame) for name in self._methods}
        is_scored = bool(frame.mask.sum() >= MIN_MASK_PIXELS)
        lpips_values = self._perceptual_metrics.add_frame(
            frame.target_rgb, _collect_protocol_images(frame, predictions), is_scored
        )
        metrics: MetricTable = {}
        if is_scored:
            metrics = self._compute_frame_metrics(frame, predictions)
            for key, value in lpips_values.items():
                metrics[key.method][f"{key.prefix}lpips"] = value
            self._overall.add_frame(metrics)
            self._by_weather[weather].add_frame(metrics)
            self._by_mask_size[_find_mask_size_group(frame.mask)].add_frame(metrics)
        self._previous = FrameEvaluation(frame, predictions, metrics)
        return self._previous

    def compute_summary(self) -> EvaluationSummary:
        """Return the results over all frames so far."""
        means = self._overall.compute_means()
        perceptual_results = self._perceptual_metrics.compute_results()
        for metric_name, distances in perceptual_results.distances.items():
            for key, distance in distances.items():
                means[key.method][key.prefix + metric_name] = distance
        for name, method in self._methods.items():
            if method.is_timed:
                means[name]["ms_per_frame"] = float(np.median(self._durations_ms[name]))
        tables = {
            "methods": means,
            "by_weather": _summarize_groups(dict(sorted(self._by_weather.items()))),
            "by_mask_size": _summarize_groups(self._by_mask_size),
        }
        return EvaluationSummary(tables, CONVENTIONS | perceptual_results.conventions, perceptual_results.missing)

    def _run_method(self, name: str, frame: PairedFrame) -> MethodPrediction:
        start_time_s = time.perf_counter()
        prediction = self._methods[name].predict_frame(frame)
        self._durations_ms[name].append(1000 * (time.perf_counter() - start_time_s))
        return prediction

    def _compute_frame_metrics(self, frame: PairedFrame, predictions: dict[str, MethodPrediction]) -> MetricTable:
        metrics: MetricTable = {}
        for name, prediction in predictions.items():
            metrics[name] = compute_color_metrics(prediction.rgb, frame)
            if prediction.depth_m is not None:
                metrics[name] |= compute_hole_depth_metrics(prediction.depth_m, frame)
        if self._previous is not None:
            for name, values in self._compute_temporal_metrics(self._previous, frame, predictions).items():
                metrics[name] |= values
        return metrics

    def _compute_temporal_metrics(
        self, previous: FrameEvaluation, frame: PairedFrame, predictions: dict[str, MethodPrediction]
    ) -> MetricTable:
        previous_images = [prediction.rgb for prediction in previous.predictions.values()]
        images = [prediction.rgb for prediction in predictions.values()]
        flicker_metrics = compute_flicker_metrics(previous_images, images, previous.frame, frame, self._intrinsics)
        metrics = dict(zip(predictions, flicker_metrics))
        for name, prediction in predictions.items():
            previous_pose = previous.predictions[name].estimated_pose
            if previous_pose is not None and prediction.estimated_pose is not None:
                metrics[name] |= compute_motion_metrics(previous_pose, prediction.estimated_pose, previous.frame, frame)
        return metrics


def _collect_protocol_images(
    frame: PairedFrame, predictions: dict[str, MethodPrediction]
) -> dict[StreamKey, np.ndarray]:
    """Return each method's image as it is, and pasted into the ground truth."""
    images = {StreamKey(name, ""): prediction.rgb for name, prediction in predictions.items()}
    for name, prediction in predictions.items():
        images[StreamKey(name, "pasted_")] = paste_into_target(prediction.rgb, frame)
    return images


def _find_mask_size_group(mask: np.ndarray) -> str:
    masked_fraction = mask.mean()
    return next(group for group, limit in MASK_SIZE_GROUPS.items() if masked_fraction < limit)


def _summarize_groups(groups: dict[str, RunningMeans]) -> dict[str, Any]:
    return {
        name: {"frames": means.frame_count, "methods": means.compute_means()}
        for name, means in groups.items()
        if means.frame_count > 0
    }
