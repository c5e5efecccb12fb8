"""Scores the results of a run, and writes metrics.json, report.html and the figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dynafill.evaluation.report import write_report
from dynafill.tasks.localization.evaluation.ground_truth import GroundTruth, PoseGroundTruth, find_ground_truth
from dynafill.tasks.localization.evaluation.metrics import (
    POSE_COLUMNS,
    RETRIEVAL_COLUMNS,
    STRICTEST_THRESHOLD_COLUMN,
    Scores,
    ScoreTable,
    TitledTable,
    compute_hit_percentages,
    compute_median_pose_errors,
    compute_pose_hits,
    compute_retrieval_hits,
    create_titled_table,
)
from dynafill.tasks.localization.evaluation.visualization import draw_examples, plot_hit_maps, plot_recall_curves
from dynafill.tasks.localization.pose_estimation import PoseEstimate
from dynafill.tasks.localization.removal_names import BuiltinRemoval
from dynafill.tasks.localization.request import LocalizationRequest
from dynafill.tasks.localization.retrieval import RetrievalResult

TEMPLATE_PATH = Path(__file__).parent / "templates" / "report.html"
FIGURE_NAMES = ("examples", "recall", "map")
MIN_HEAVILY_MASKED_FRACTION = 0.05


class ScoredResults(NamedTuple):
    """The parts of a report that need ground truth."""

    tables: dict[str, ScoreTable]  # by their keys in metrics.json
    figures: dict[str, np.ndarray]  # by `FIGURE_NAMES`


class ReportSummary(NamedTuple):
    """The parts of a report that the command prints too."""

    tables: list[TitledTable]
    conventions: dict[str, str]  # the definition of each metric
    caveats: list[str]  # the limitations of the scores


def write_localization_report(
    request: LocalizationRequest, retrievals: Sequence[RetrievalResult], estimates: Sequence[PoseEstimate]
) -> ReportSummary:
    """Write the report into the output directory of `request`, and return its summary.

    The first of `retrievals` is the primary method. `estimates` has its pose for each query, or is empty.
    """
    primary = retrievals[0]
    ground_truth = find_ground_truth(primary.database, primary.queries, request.recall_radius_m)
    caveats = _list_caveats(request, ground_truth, estimates)
    if ground_truth is not None and not ground_truth.is_scored.any():
        ground_truth = None

    if ground_truth is None:
        scored = ScoredResults(tables={"methods": {retrieval.method_name: {} for retrieval in retrievals}}, figures={})
    else:
        scored = _score_results(retrievals, estimates, ground_truth)
    scores_by_method = scored.tables["methods"]
    if estimates:
        is_unknown = [estimate.world_from_camera is None for estimate in estimates]
        scores_by_method[primary.method_name].setdefault("unknown", float(100 * np.mean(is_unknown)))

    tables = _list_tables(scored.tables, primary)

    baselines = [
        retrieval
        for retrieval in retrievals[1:]
        if retrieval.descriptor_name == primary.descriptor_name and retrieval.removal == BuiltinRemoval.NONE
    ]
    example_retrievals = [*baselines, primary]
    examples = draw_examples(example_retrievals, ground_truth)
    write_report(
        TEMPLATE_PATH,
        {**scored.tables, "protocol": _build_protocol(request, retrievals, ground_truth, caveats)},
        request.output_directory,
        figures=scored.figures,
        examples=examples,
        example_removals=[retrieval.removal for retrieval in example_retrievals],
        tables=tables,
    )
    _write_figures(request.output_directory, scored.figures | {"examples": np.vstack(list(examples.values()))})
    return ReportSummary(tables, {} if ground_truth is None else ground_truth.conventions, caveats)


def _list_tables(score_tables: dict[str, ScoreTable], primary: RetrievalResult) -> list[TitledTable]:
    """Return the tables that have scores, from `score_tables`, whose keys are those of metrics.json."""
    masked_queries = f"queries that are at least {MIN_HEAVILY_MASKED_FRACTION:.0%} masked"
    layouts = [
        ("methods", "Retrieval", f"queries among {len(primary.database):,} frames", RETRIEVAL_COLUMNS),
        ("much_masked", "Retrieval", masked_queries, RETRIEVAL_COLUMNS),
        ("methods", "Refined poses", "queries", POSE_COLUMNS),
    ]
    tables = []
    for key, subject, sample, columns in layouts:
        if key in score_tables:
            query_count = score_tables[key][primary.method_name].get("frames", len(primary.queries))
            title = f"{subject}, in per cent of {query_count:,} {sample}"
            tables.append(create_titled_table(title, score_tables[key], columns))
    return [table for table in tables if table.scores_by_method]


def _score_results(
    retrievals: Sequence[RetrievalResult], estimates: Sequence[PoseEstimate], ground_truth: GroundTruth
) -> ScoredResults:
    primary = retrievals[0]
    hits_by_method = {
        retrieval.method_name: compute_retrieval_hits(ground_truth, retrieval.match_indices) for retrieval in retrievals
    }
    primary_hits = hits_by_method[primary.method_name]
    map_panels = {"First matches, by precision": primary_hits["precision"]}
    median_errors: Scores = {}
    if estimates and isinstance(ground_truth, PoseGroundTruth):
        primary_hits.update(compute_pose_hits(ground_truth, estimates))
        median_errors = compute_median_pose_errors(ground_truth, estimates)
        threshold = STRICTEST_THRESHOLD_COLUMN
        map_panels[f"Refined poses, within {threshold.title}"] = primary_hits[f"refined_{threshold.key}"]

    is_heavily_masked = primary.queries.masked_fractions >= MIN_HEAVILY_MASKED_FRACTION
    subsets = {"methods": ground_truth.is_scored, "much_masked": ground_truth.is_scored & is_heavily_masked}
    tables = {}
    for key, is_included in subsets.items():
        if is_included.any():
            tables[key] = {name: compute_hit_percentages(hits, is_included) for name, hits in hits_by_method.items()}
    tables["methods"][primary.method_name].update(median_errors)

    figures = {
        "recall": plot_recall_curves(retrievals, tables["methods"]),
        "map": plot_hit_maps(ground_truth, primary.match_indices, map_panels),
    }
    return ScoredResults(tables, figures)


def _list_caveats(
    request: LocalizationRequest, ground_truth: GroundTruth | None, estimates: Sequence[PoseEstimate]
) -> list[str]:
    caveats = []
    if request.is_traversal:
        caveats.append("The queries are matched as a sequence, and not one by one.")
    if request.uses_static_database:
        caveats.append("The database is the same drive without its traffic.")
    elif request.is_same_input:
        caveats.append("The queries come from the database's own drive.")
    if ground_truth is None:
        caveats.append("Nothing is scored: scoring needs poses on both sides, or corresponding numbers in the names.")
        return caveats

    if not isinstance(ground_truth, PoseGroundTruth):
        caveats.append("There are no poses, so the same number in a name is taken for the same place.")
    outside_indices = np.flatnonzero(ground_truth.is_outside).tolist()
    if len(outside_indices) > 0:
        query_count = len(ground_truth.is_outside)
        caveat = f"{len(outside_indices)} of {query_count} queries lie outside the database, and are not scored"
        if estimates:
            unknown_count = sum(estimates[index].world_from_camera is None for index in outside_indices)
            caveat += f"; {unknown_count} got `unknown place`"
        caveats.append(f"{caveat}.")
    return caveats


def _build_protocol(
    request: LocalizationRequest,
    retrievals: Sequence[RetrievalResult],
    ground_truth: GroundTruth | None,
    caveats: list[str],
) -> dict[str, object]:
    primary = retrievals[0]
    static_scene = request.queries.sequence.static_scene
    return {
        "database": Path(primary.database.metadata.source_path).name,
        "queries": Path(primary.queries.metadata.source_path).name,
        "queries_path": str(request.queries.path.resolve()),
        "same_drive": request.uses_static_database,
        "simulator": None if static_scene is None else static_scene.simulator,
        "database_frames": len(primary.database),
        "query_frames": len(primary.queries),
        "written": primary.method_name,
        "reranked": [retrieval.method_name for retrieval in retrievals if retrieval.is_reranked],
        "sequence": request.is_traversal,
        "conventions": {} if ground_truth is None else ground_truth.conventions,
        "caveats": caveats,
    }


def _write_figures(output_directory: Path, figures: dict[str, np.ndarray]) -> None:
    """Write `figures` as PNG files, and delete those of an earlier run that they do not replace."""
    for name in FIGURE_NAMES:
        path = output_directory / f"{name}.png"
        path.unlink(missing_ok=True)
        if name in figures:
            Image.fromarray(figures[name]).save(path)
