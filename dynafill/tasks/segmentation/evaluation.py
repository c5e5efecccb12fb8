"""Evaluates segmentation runs by intersection over union (IoU), and writes their report."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dynafill.evaluation.frame_selection import EvaluationSet
from dynafill.evaluation.metric_columns import MetricColumn
from dynafill.evaluation.provenance import validate_report_directory
from dynafill.evaluation.report import write_report
from dynafill.recording.labels import CLASS_COLORS, CLASSES, compute_dynamic_mask
from dynafill.tasks.requests import EvaluationRequest, EvaluationResult
from dynafill.tasks.segmentation.predictor import Segmenter

TEMPLATE_PATH = Path(__file__).parent / "templates" / "report.html"
CLASS_COUNT = len(CLASSES)
CLASS_PALETTE = np.array(list(CLASS_COLORS.values()), np.uint8)  # [13, 3]
EXAMPLE_COUNT = 6
CONVENTIONS = {
    "iou": "Intersection over union, of the pixels of all frames together. The mean is over the classes that occur.",
    "traffic": "Vehicles and pedestrians as one class, which is the mask to remove.",
}

DYNAMIC_IOU_COLUMN = MetricColumn("dynamic_iou", "Traffic", 3, higher_is_better=True)
MEAN_IOU_COLUMN = MetricColumn("mean_iou", "Mean", 3, higher_is_better=True)
CLASS_COLUMNS = [MetricColumn(f"{name}_iou", name, 2, higher_is_better=True) for name in CLASSES]
REPORT_COLUMNS = [DYNAMIC_IOU_COLUMN, MEAN_IOU_COLUMN, *CLASS_COLUMNS]
SUMMARY_COLUMNS = [DYNAMIC_IOU_COLUMN._replace(title="traffic IoU"), MEAN_IOU_COLUMN._replace(title="mean IoU")]


def run_evaluation(request: EvaluationRequest) -> EvaluationResult:
    """Evaluate the runs of `request`, and write the report. This is the task's entry point for `dynafill-eval`."""
    evaluation_set = EvaluationSet(
        request.run_directories, request.data_path, request.max_width, request.max_frame_count
    )
    results = evaluate_segmentation(request.run_directories, evaluation_set, request.output_directory)
    return EvaluationResult(results["methods"], SUMMARY_COLUMNS)


def evaluate_segmentation(
    run_directories: dict[str, Path], evaluation_set: EvaluationSet, output_directory: Path
) -> dict[str, Any]:
    """Score each of `run_directories`, by method name, on `evaluation_set`, and return the contents of metrics.json.

    The report, metrics.json and examples.png are written to `output_directory`.
    """
    protocol = evaluation_set.build_protocol() | {"conventions": CONVENTIONS}
    validate_report_directory(output_directory, protocol)
    segmenters = {name: Segmenter.load(directory) for name, directory in run_directories.items()}
    confusion_matrices = {name: np.zeros((CLASS_COUNT, CLASS_COUNT), np.int64) for name in segmenters}

    example_interval = math.ceil(evaluation_set.frame_count / EXAMPLE_COUNT)
    example_rows = []
    for index, (_, frame, _) in enumerate(evaluation_set.iterate_frames()):
        predictions = {name: segmenter.predict_classes(frame.rgb) for name, segmenter in segmenters.items()}
        for name, predicted_classes in predictions.items():
            confusion_matrices[name] += compute_confusion_matrix(frame.classes, predicted_classes)
        if index % example_interval == 0:
            class_images = [CLASS_PALETTE[classes] for classes in (*predictions.values(), frame.classes)]
            example_rows.append(np.hstack([frame.rgb, *class_images]))

    scores = {name: compute_iou_scores(matrix) for name, matrix in confusion_matrices.items()}
    results = {"methods": scores, "protocol": protocol}
    examples = np.vstack(example_rows)
    write_report(TEMPLATE_PATH, results, output_directory, columns=REPORT_COLUMNS, examples=examples)
    Image.fromarray(examples).save(output_directory / "examples.png")
    return results


def compute_confusion_matrix(target_classes: np.ndarray, predicted_classes: np.ndarray) -> np.ndarray:
    """Return the pixel counts [13, 13], by the class in `target_classes` and then by that in `predicted_classes`."""
    pair_indices = target_classes * CLASS_COUNT + predicted_classes  # at most 168, so uint8 does not overflow
    return np.bincount(pair_indices.ravel(), minlength=CLASS_COUNT**2).reshape(CLASS_COUNT, CLASS_COUNT)


def compute_iou_scores(confusion_matrix: np.ndarray) -> dict[str, float]:
    """Return the IoU of each class, of traffic as one class, and the mean over classes, from `confusion_matrix`.

    A class that does not occur in the ground truth has no score, and does not count toward the mean.
    """
    class_ids = np.arange(CLASS_COUNT)
    occurs = confusion_matrix.any(axis=1)
    scores = {
        f"{name}_iou": _compute_iou(confusion_matrix, class_ids == class_id)
        for class_id, name in enumerate(CLASSES)
        if occurs[class_id]
    }
    mean_iou = float(np.mean(list(scores.values())))

    is_dynamic = compute_dynamic_mask(class_ids)
    if occurs[is_dynamic].any():
        scores["dynamic_iou"] = _compute_iou(confusion_matrix, is_dynamic)
    scores["mean_iou"] = mean_iou
    return scores


def _compute_iou(confusion_matrix: np.ndarray, is_selected: np.ndarray) -> float:
    """Return the IoU of the classes that `is_selected` [13] marks, merged into one."""
    is_target = is_selected[:, None]
    is_predicted = is_selected[None, :]
    intersection = confusion_matrix[is_target & is_predicted].sum()
    union = confusion_matrix[is_target | is_predicted].sum()
    return float(intersection / union)
