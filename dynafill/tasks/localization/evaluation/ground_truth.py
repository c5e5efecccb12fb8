"""Decides which matches are correct: by the frames' poses, or else by the numbers in their file names."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dynafill.io.file_listing import parse_numbers
from dynafill.io.timestamps import parse_timestamp
from dynafill.tasks.localization.frame_source import is_pose_known
from dynafill.tasks.localization.index.frame_cache import FrameCache

# The maximum errors in meters and degrees, from the loosest to the strictest, by their keys in metrics.json.
POSE_THRESHOLDS = {"within_5m": (5.0, 10.0), "within_50cm": (0.5, 5.0), "within_25cm": (0.25, 2.0)}
PRECISION_RADIUS_M = 5.0
MAX_NUMBER_DIFFERENCE = 3
TIE_DISTANCE_M = 0.02
METERS_PER_DEGREE = 0.125
MIN_NUMBER_OVERLAP = 0.5  # of the smaller set of names


class MatchCorrectness(NamedTuple):
    """The correctness of the k matches of Q queries, as booleans."""

    is_nearest: np.ndarray  # [Q, k]: no database frame is nearer to the query
    is_in_range: np.ndarray  # [Q, k]: counts for Recall@N
    first_match_hits: dict[str, np.ndarray]  # each [Q], by its key in metrics.json


class MapLayout(NamedTuple):
    """The coordinates in which a figure shows the queries."""

    query_points: np.ndarray  # [Q, 2]
    database_points: np.ndarray | None  # [N, 2]
    x_label: str
    y_label: str


class GroundTruth(ABC):
    """The true locations of the queries and of the database frames.

    Attributes:
        is_scored: Which queries [Q] have a known location that the database covers.
        is_outside: Which queries [Q] have a known location that the database does not cover.
        conventions: The definition of each metric, for the report.
    """

    is_scored: np.ndarray
    is_outside: np.ndarray
    conventions: dict[str, str]

    @abstractmethod
    def check_matches(self, match_indices: np.ndarray) -> MatchCorrectness:
        """Return the correctness of the database frames `match_indices` [Q, k]."""

    @abstractmethod
    def compute_map_layout(self, match_indices: np.ndarray) -> MapLayout:
        """Return the coordinates for a figure of the results `match_indices` [Q, k]."""


class PoseGroundTruth(GroundTruth):
    """Compares `database_poses` [N, 4, 4] with `query_poses` [Q, 4, 4]. A match within `radius_m` is in range."""

    def __init__(self, database_poses: np.ndarray, query_poses: np.ndarray, radius_m: float) -> None:
        self.query_poses = query_poses
        self._database_poses = database_poses
        self._radius_m = radius_m
        database_tree = KDTree(_embed_poses(database_poses[is_pose_known(database_poses)]))
        self._nearest_distances_m, _ = database_tree.query(np.nan_to_num(_embed_poses(query_poses)))
        has_pose = is_pose_known(query_poses)
        self.is_scored = has_pose & (self._nearest_distances_m <= radius_m)
        self.is_outside = has_pose & (self._nearest_distances_m > radius_m)
        self.conventions = {
            "Top-N": (
                f"The database's nearest frame is among the first N. A degree counts as {METERS_PER_DEGREE:g} m, and "
                f"frames within {100 * TIE_DISTANCE_M:g} cm of the nearest count too, since the camera may have stood."
            ),
            "Thresholds": "The first match's pose is that near to the query's; for refined poses, the estimate is.",
            "Precision": (
                f"The first match is within {PRECISION_RADIUS_M:g} m, "
                f"which Liu et al. equate with ±{MAX_NUMBER_DIFFERENCE} frames."
            ),
            "Recall@N": f"One of the first N is within {radius_m:g} m, whichever way it looks.",
        }

    def check_matches(self, match_indices: np.ndarray) -> MatchCorrectness:
        """Compare the poses of the database frames `match_indices` [Q, k] with those of the queries."""
        match_poses = self._database_poses[match_indices]  # [Q, k, 4, 4]
        query_poses = self.query_poses[:, None]  # [Q, 1, 4, 4]
        embedded_distances_m = np.linalg.norm(_embed_poses(match_poses) - _embed_poses(query_poses), axis=-1)
        distances_m, _ = compute_pose_errors(match_poses, query_poses)
        first_match_hits = check_pose_thresholds(match_poses[:, 0], self.query_poses)
        first_match_hits["precision"] = distances_m[:, 0] <= PRECISION_RADIUS_M
        return MatchCorrectness(
            is_nearest=embedded_distances_m <= self._nearest_distances_m[:, None] + TIE_DISTANCE_M,
            is_in_range=distances_m <= self._radius_m,
            first_match_hits=first_match_hits,
        )

    def compute_map_layout(self, match_indices: np.ndarray) -> MapLayout:
        """Return a view along the axis in which the database varies least. `match_indices` is not used."""
        database_positions = self._database_poses[:, :3, 3]
        axes_by_spread = np.nanstd(database_positions, axis=0).argsort()
        axes = np.sort(axes_by_spread[1:])
        x_label, y_label = [f"{'xyz'[axis]} (m)" for axis in axes]
        return MapLayout(self.query_poses[:, axes, 3], database_positions[:, axes], x_label, y_label)


class NumberGroundTruth(GroundTruth):
    """Treats `database_numbers` [N] and `query_numbers` [Q] as positions along one route."""

    def __init__(self, database_numbers: np.ndarray, query_numbers: np.ndarray) -> None:
        self._database_numbers = database_numbers
        self._query_numbers = query_numbers
        self._nearest_differences, _ = KDTree(database_numbers[:, None]).query(query_numbers[:, None])
        self.is_scored = self._nearest_differences <= MAX_NUMBER_DIFFERENCE
        self.is_outside = ~self.is_scored
        self.conventions = {
            "Top-N": "The frame with the nearest number is among the first N.",
            "Precision": f"The first match's number is within {MAX_NUMBER_DIFFERENCE} of the query's.",
            "Recall@N": f"One of the first N has a number within {MAX_NUMBER_DIFFERENCE} of the query's.",
        }

    def check_matches(self, match_indices: np.ndarray) -> MatchCorrectness:
        """Compare the numbers of the database frames `match_indices` [Q, k] with those of the queries."""
        differences = np.abs(self._database_numbers[match_indices] - self._query_numbers[:, None])
        is_in_range = differences <= MAX_NUMBER_DIFFERENCE
        is_nearest = differences <= self._nearest_differences[:, None]
        return MatchCorrectness(is_nearest, is_in_range, {"precision": is_in_range[:, 0]})

    def compute_map_layout(self, match_indices: np.ndarray) -> MapLayout:
        """Return each query's number against that of the first of its `match_indices` [Q, k]."""
        query_points = np.column_stack([self._query_numbers, self._database_numbers[match_indices[:, 0]]])
        return MapLayout(query_points, None, "the query's number", "its first match's")


def find_ground_truth(database: FrameCache, queries: FrameCache, radius_m: float) -> GroundTruth | None:
    """Return the best ground truth that `database` and `queries` allow, or None. `radius_m` applies to poses."""
    if database.has_poses and queries.has_poses:
        return PoseGroundTruth(database.poses, queries.poses, radius_m)
    return find_number_ground_truth(database.labels, queries.labels)


def find_number_ground_truth(database_labels: Sequence[str], query_labels: Sequence[str]) -> NumberGroundTruth | None:
    """Return the ground truth from the numbers in `database_labels` and `query_labels`, if they mostly coincide."""
    database_numbers = _parse_frame_numbers(database_labels)
    query_numbers = _parse_frame_numbers(query_labels)
    if database_numbers is None or query_numbers is None:
        return None
    common_count = np.isin(query_numbers, database_numbers).sum()
    if common_count < MIN_NUMBER_OVERLAP * min(len(query_numbers), len(database_numbers)):
        return None
    return NumberGroundTruth(database_numbers, query_numbers)


def compute_pose_errors(poses: np.ndarray, target_poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances in meters and the angles in degrees between `poses` and `target_poses` [..., 4, 4]."""
    traces = (poses[..., :3, :3] * target_poses[..., :3, :3]).sum((-2, -1))
    angles_rad = np.arccos(((traces - 1) / 2).clip(-1, 1))
    distances_m = np.linalg.norm(poses[..., :3, 3] - target_poses[..., :3, 3], axis=-1)
    return distances_m, np.degrees(angles_rad)


def check_pose_thresholds(poses: np.ndarray, target_poses: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each of `POSE_THRESHOLDS`, which `poses` [Q, 4, 4] are that near to `target_poses`."""
    distances_m, angles_deg = compute_pose_errors(poses, target_poses)
    return {
        key: (distances_m <= max_distance_m) & (angles_deg <= max_angle_deg)
        for key, (max_distance_m, max_angle_deg) in POSE_THRESHOLDS.items()
    }


def _embed_poses(poses: np.ndarray) -> np.ndarray:
    """Return points [..., 12] whose Euclidean distance in meters combines the translation and the rotation."""
    # For a small angle between two rotation matrices, their Frobenius distance is √2 times that angle in radians.
    meters_per_radian = np.degrees(METERS_PER_DEGREE)
    rotations = poses[..., :3, :3].reshape(*poses.shape[:-2], 9)
    return np.concatenate([poses[..., :3, 3], rotations * meters_per_radian / 2**0.5], axis=-1)


def _parse_frame_numbers(labels: Sequence[str]) -> np.ndarray | None:
    """Return the last number in each file name, if all differ. Timestamps and frame indices do not identify places."""
    frame_numbers = []
    for label in labels:
        stem = PurePath(label).stem
        numbers = parse_numbers(stem)
        if label.isdecimal() or parse_timestamp(stem) or not numbers:
            return None
        frame_numbers.append(numbers[-1])
    if len(set(frame_numbers)) < len(frame_numbers):
        return None
    return np.array(frame_numbers, float)
