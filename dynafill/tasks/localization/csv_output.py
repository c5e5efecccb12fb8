"""Writes matches.csv and poses.csv."""

import csv
from collections.abc import Sequence
from pathlib import Path

from dynafill.io.trajectories import format_pose_cells
from dynafill.tasks.localization.pose_estimation import PoseEstimate
from dynafill.tasks.localization.retrieval import RetrievalResult

MATCH_COLUMNS = ("query", "rank", "match", "score")
POSE_COLUMNS = ("query", "status", "confidence", "match", "x", "y", "z", "qx", "qy", "qz", "qw")
LOCALIZED_STATUS = "localised"
UNKNOWN_STATUS = "unknown place"
FORMULA_PREFIXES = ("=", "+", "-", "@")


def write_matches_csv(path: Path, retrieval: RetrievalResult, match_count: int) -> None:
    """Write the first `match_count` matches of each query of `retrieval` to `path`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(MATCH_COLUMNS)
        for query_label, indices, scores in zip(retrieval.queries.labels, retrieval.match_indices, retrieval.scores):
            for rank, (index, score) in enumerate(zip(indices[:match_count], scores), start=1):
                match_label = retrieval.database.labels[index]
                writer.writerow([_escape_formula(query_label), rank, _escape_formula(match_label), f"{score:.6f}"])


def write_poses_csv(path: Path, retrieval: RetrievalResult, estimates: Sequence[PoseEstimate]) -> None:
    """Write `estimates`, one for each query of `retrieval`, to `path`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(POSE_COLUMNS)
        for query_label, estimate in zip(retrieval.queries.labels, estimates):
            query_cell = _escape_formula(query_label)
            confidence_cell = f"{estimate.confidence:.3f}"
            if estimate.world_from_camera is None or estimate.database_index is None:
                cells = [query_cell, UNKNOWN_STATUS, confidence_cell]
                cells += [""] * (len(POSE_COLUMNS) - len(cells))
            else:
                match_cell = _escape_formula(retrieval.database.labels[estimate.database_index])
                cells = [query_cell, LOCALIZED_STATUS, confidence_cell, match_cell]
                cells += format_pose_cells(estimate.world_from_camera)
            writer.writerow(cells)


def _escape_formula(label: str) -> str:
    """Prefix `label` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{label}" if label.lstrip().startswith(FORMULA_PREFIXES) else label
