"""Localizes a set of queries in a database, and writes the results: the work of `dynafill-localize`."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynafill.common.allocator import raise_mmap_threshold
from dynafill.common.progress import create_progress_bar
from dynafill.evaluation.report import REPORT_FILE_NAME
from dynafill.tasks.localization.csv_output import write_matches_csv, write_poses_csv
from dynafill.tasks.localization.evaluation.metrics import MAX_RECALL_RANK
from dynafill.tasks.localization.evaluation.report import ReportSummary, write_localization_report
from dynafill.tasks.localization.index.frame_cache import FrameCache
from dynafill.tasks.localization.pose_estimation import PoseEstimate, PoseEstimator
from dynafill.tasks.localization.request import LocalizationRequest
from dynafill.tasks.localization.retrieval import RetrievalResult, retrieve_matches

logger = logging.getLogger(__name__)

MATCHES_FILE_NAME = "matches.csv"
POSES_FILE_NAME = "poses.csv"


class LocalizationSummary(NamedTuple):
    """The headline results of a run, and the paths of its details."""

    report: ReportSummary
    matches_path: Path
    report_path: Path


def run_localization(request: LocalizationRequest) -> LocalizationSummary:
    """Retrieve the matches of `request`, estimate poses where possible, and write the CSV files and the report."""
    raise_mmap_threshold()
    output_directory = request.output_directory
    matches_path = output_directory / MATCHES_FILE_NAME
    poses_path = output_directory / POSES_FILE_NAME
    # The processed queries can be too large for the system's temporary directory.
    scratch_parent = next(path for path in (output_directory, *output_directory.resolve().parents) if path.exists())
    with retrieve_matches(request, max(request.match_count, MAX_RECALL_RANK), scratch_parent) as retrievals:
        primary_retrieval = retrievals[0]
        estimates = _estimate_poses(primary_retrieval) if request.estimate_poses else []

        output_directory.mkdir(parents=True, exist_ok=True)
        poses_path.unlink(missing_ok=True)  # An earlier run may have had poses.
        report = write_localization_report(request, retrievals, estimates)
        write_matches_csv(matches_path, primary_retrieval, request.match_count)
        if estimates:
            write_poses_csv(poses_path, primary_retrieval, estimates)
    return LocalizationSummary(report, matches_path, output_directory / REPORT_FILE_NAME)


def _estimate_poses(retrieval: RetrievalResult) -> list[PoseEstimate]:
    """Return an estimate for each query, or an empty list if the inputs do not allow any."""
    if not retrieval.database.has_depth:
        return []
    missing_option = _find_missing_option(retrieval.database, retrieval.queries)
    if missing_option is not None:
        logger.info("The database has depth, but no pose is refined without %s.", missing_option)
        return []
    estimator = PoseEstimator(retrieval.database)
    all_candidates = create_progress_bar(retrieval.match_indices, "Refining", leave=False)
    return [
        estimator.estimate_pose(retrieval.queries.read_frame(query_index), candidate_indices)
        for query_index, candidate_indices in enumerate(all_candidates)
    ]


def _find_missing_option(database: FrameCache, queries: FrameCache) -> str | None:
    """Return the first command-line option that pose estimation needs and lacks."""
    if database.source_camera is None:
        return "--intrinsics"
    if not database.has_poses:
        return "--poses"
    if queries.source_camera is None:
        return "--query-intrinsics"
    # Queries without intrinsics inherit --intrinsics, which cannot be correct for frames of another size.
    has_same_intrinsics = np.allclose(database.source_camera.intrinsics, queries.source_camera.intrinsics)
    has_same_size = np.array_equal(database.source_camera.size, queries.source_camera.size)
    if has_same_intrinsics and not has_same_size:
        return "--query-intrinsics"
    return None
