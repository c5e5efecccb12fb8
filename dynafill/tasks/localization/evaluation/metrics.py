"""The retrieval and pose metrics. Their keys are those of metrics.json."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynafill.evaluation.metric_columns import MetricColumn
from dynafill.tasks.localization.evaluation.ground_truth import (
    POSE_THRESHOLDS,
    GroundTruth,
    PoseGroundTruth,
    check_pose_thresholds,
    compute_pose_errors,
)
from dynafill.tasks.localization.frame_source import is_pose_known, stack_poses
from dynafill.tasks.localization.pose_estimation import PoseEstimate

type Hits = dict[str, np.ndarray]  # For each metric, the queries [Q] that satisfy it; [Q, k] for "recall_curve".
type Scores = dict[str, float | list[float]]
type ScoreTable = dict[str, Scores]  # by method name

TOP_RANKS = (1, 5)
TABULATED_RECALL_RANKS = (1, 5, 10)
MAX_RECALL_RANK = 20


def _create_hit_rate_column(key: str, title: str) -> MetricColumn:
    return MetricColumn(key, title, digits=1, higher_is_better=True)


# The titles of the tables give the unit of the percentages.
THRESHOLD_COLUMNS = [
    _create_hit_rate_column(key, f"{max_distance_m:g} m, {max_angle_deg:g}°")
    for key, (max_distance_m, max_angle_deg) in POSE_THRESHOLDS.items()
]
STRICTEST_THRESHOLD_COLUMN = THRESHOLD_COLUMNS[-1]
RETRIEVAL_COLUMNS = [
    _create_hit_rate_column("precision", "Precision"),
    *(_create_hit_rate_column(f"top{rank}", f"Top-{rank}") for rank in TOP_RANKS),
    *THRESHOLD_COLUMNS,
    *(_create_hit_rate_column(f"recall_at_{rank}", f"Recall@{rank}") for rank in TABULATED_RECALL_RANKS),
]
POSE_COLUMNS = [
    *(column._replace(key=f"refined_{column.key}") for column in THRESHOLD_COLUMNS),
    MetricColumn("unknown", "Unknown", digits=1),
    MetricColumn("wrong", "Wrong place", digits=1),
    MetricColumn("median_error_m", "Median error", digits=3, unit="m"),
    MetricColumn("median_error_deg", "Median error", digits=3, unit="°"),
]


class TitledTable(NamedTuple):
    """A table that both the command and the report show."""

    title: str  # with the number of queries
    scores_by_method: dict[str, dict[str, float]]
    columns: list[MetricColumn]


def create_titled_table(title: str, scores_by_method: ScoreTable, columns: list[MetricColumn]) -> TitledTable:
    """Return the scores in `columns` under `title`, for those methods of `scores_by_method` that have any."""
    keys = {column.key for column in columns}
    rows = {}
    for method_name, scores in scores_by_method.items():
        row = {key: value for key, value in scores.items() if key in keys and not isinstance(value, list)}
        if row:
            rows[method_name] = row
    return TitledTable(title, rows, columns)


def compute_retrieval_hits(ground_truth: GroundTruth, match_indices: np.ndarray) -> Hits:
    """Return the hits of the retrieved database frames `match_indices` [Q, k] under `ground_truth`."""
    correctness = ground_truth.check_matches(match_indices)
    hits = {f"top{rank}": correctness.is_nearest[:, :rank].any(1) for rank in TOP_RANKS}
    hits |= correctness.first_match_hits
    for rank in (*TABULATED_RECALL_RANKS, MAX_RECALL_RANK):
        hits[f"recall_at_{rank}"] = correctness.is_in_range[:, :rank].any(1)
    hits["recall_curve"] = np.logical_or.accumulate(correctness.is_in_range, axis=1)
    return hits


def compute_pose_hits(ground_truth: PoseGroundTruth, estimates: Sequence[PoseEstimate]) -> Hits:
    """Return the hits of `estimates`, one for each query of `ground_truth`. A wrong pose misses every threshold."""
    poses = stack_poses([estimate.world_from_camera for estimate in estimates])
    threshold_hits = check_pose_thresholds(poses, ground_truth.query_poses)
    is_within_any_threshold = np.any(list(threshold_hits.values()), axis=0)
    hits = {f"refined_{key}": is_hit for key, is_hit in threshold_hits.items()}
    hits["unknown"] = ~is_pose_known(poses)
    hits["wrong"] = is_pose_known(poses) & ~is_within_any_threshold
    return hits


def compute_median_pose_errors(ground_truth: PoseGroundTruth, estimates: Sequence[PoseEstimate]) -> Scores:
    """Return the median errors of those `estimates` that have a pose and that `ground_truth` scores, if any do."""
    poses = stack_poses([estimate.world_from_camera for estimate in estimates])
    is_included = ground_truth.is_scored & is_pose_known(poses)
    if not is_included.any():
        return {}
    distances_m, angles_deg = compute_pose_errors(poses[is_included], ground_truth.query_poses[is_included])
    return {"median_error_m": float(np.median(distances_m)), "median_error_deg": float(np.median(angles_deg))}


def compute_hit_percentages(hits: Hits, is_included: np.ndarray) -> Scores:
    """Return the percentage of each of `hits` among the queries `is_included` [Q], and their count as "frames"."""
    scores = {key: (100 * is_hit[is_included].mean(0)).round(2).tolist() for key, is_hit in hits.items()}
    return scores | {"frames": int(is_included.sum())}
