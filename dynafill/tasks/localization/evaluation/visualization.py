"""The figures of the report. Each is a uint8 image [H, W, 3]."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from dynafill.evaluation.report import render_figure
from dynafill.tasks.localization.evaluation.ground_truth import GroundTruth
from dynafill.tasks.localization.evaluation.metrics import Hits, ScoreTable, compute_retrieval_hits
from dynafill.tasks.localization.retrieval import RetrievalResult

HIT_COLOR = "#1a9850"
MISS_COLOR = "#d73027"
UNSCORED_COLOR = "#888888"
DATABASE_COLOR = "0.82"
QUERY_BORDER_COLOR = "white"

FIGURE_WIDTH_INCHES = 10
RECALL_ROW_HEIGHT_INCHES = 3.6
MAP_HEIGHT_INCHES = 4.8
MAX_RECALL_COLUMN_COUNT = 2
RECALL_TICKS = (1, 5, 10, 15, 20)
MAX_RECALL_AXIS_PERCENT = 100.5

EXAMPLE_COUNT = 6
THUMBNAIL_WIDTH_PX = 250
THUMBNAIL_HEIGHT_RANGE_PX = (60, 330)
THUMBNAIL_BORDER_PX = 3


def plot_recall_curves(retrievals: Sequence[RetrievalResult], scores_by_method: ScoreTable) -> np.ndarray:
    """Plot the recall in `scores_by_method` of each of `retrievals`, with one panel for each descriptor."""
    descriptor_names = list(dict.fromkeys(retrieval.descriptor_name for retrieval in retrievals))
    column_count = min(MAX_RECALL_COLUMN_COUNT, len(descriptor_names))
    row_count = math.ceil(len(descriptor_names) / column_count)
    figure = Figure((FIGURE_WIDTH_INCHES, RECALL_ROW_HEIGHT_INCHES * row_count), layout="constrained")
    for panel_number, descriptor_name in enumerate(descriptor_names, start=1):
        axes = figure.add_subplot(
            row_count, column_count, panel_number, xlabel="N", ylabel="Recall@N (%)", xticks=RECALL_TICKS
        )
        axes.set_title(descriptor_name, parse_math=False)
        for retrieval in retrievals:
            if retrieval.descriptor_name != descriptor_name:
                continue
            recall = np.asarray(scores_by_method[retrieval.method_name]["recall_curve"])
            # Matplotlib hides a label that starts with an underscore, and typesets text between dollar signs.
            label = " " + retrieval.removal.replace("$", r"\$")
            axes.plot(np.arange(len(recall)) + 1, recall, ".-", label=label)
        _, automatic_top = axes.get_ylim()
        axes.set_ylim(top=min(MAX_RECALL_AXIS_PERCENT, automatic_top))
        axes.legend(frameon=False, loc="lower right")
    return render_figure(figure)


def plot_hit_maps(
    ground_truth: GroundTruth, match_indices: np.ndarray, hits_by_title: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Plot the queries of `ground_truth` with `match_indices` [Q, k], in a panel for each of `hits_by_title` [Q]."""
    layout = ground_truth.compute_map_layout(match_indices)
    figure = Figure((FIGURE_WIDTH_INCHES, MAP_HEIGHT_INCHES), layout="constrained")
    for panel_number, (title, is_hit) in enumerate(hits_by_title.items(), start=1):
        axes = figure.add_subplot(1, len(hits_by_title), panel_number, aspect="equal", adjustable="datalim")
        axes.ticklabel_format(useOffset=False)
        axes.set_title(title, parse_math=False, fontsize=10)
        axes.set(xlabel=layout.x_label, ylabel=layout.y_label)
        if layout.database_points is not None:
            axes.plot(*layout.database_points.T, ".", markersize=4, color=DATABASE_COLOR, label="database")
        outside_points = layout.query_points[ground_truth.is_outside]
        hit_points = layout.query_points[ground_truth.is_scored & is_hit]
        miss_points = layout.query_points[ground_truth.is_scored & ~is_hit]
        if len(outside_points) > 0:
            axes.plot(*outside_points.T, ".", markersize=4, color=UNSCORED_COLOR, label="outside the database")
        axes.plot(*hit_points.T, ".", markersize=4, color=HIT_COLOR, label="hit")
        axes.plot(*miss_points.T, "x", markersize=6, color=MISS_COLOR, label="miss")
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return render_figure(figure)


def draw_examples(retrievals: Sequence[RetrievalResult], ground_truth: GroundTruth | None) -> dict[str, np.ndarray]:
    """Return, by caption, rows that show one query and its first match under each of `retrievals`.

    The first of `retrievals` is the baseline. With `ground_truth`, the border of a match shows whether it is correct.
    """
    queries = retrievals[-1].queries
    query_indices = np.linspace(0, len(queries) - 1, EXAMPLE_COUNT).round().astype(int).tolist()
    border_colors = np.full((len(retrievals), len(queries)), UNSCORED_COLOR)  # [retrieval, Q]
    if ground_truth is not None:
        all_hits = [compute_retrieval_hits(ground_truth, retrieval.match_indices) for retrieval in retrievals]
        border_colors = np.where([hits["precision"] for hits in all_hits], HIT_COLOR, MISS_COLOR)
        query_indices = _select_informative_queries(
            query_indices, queries.masked_fractions, ground_truth.is_scored, all_hits[0], all_hits[-1]
        )

    height, width = queries.read_rgb(0).shape[:2]
    thumbnail_height_px = int(np.clip(THUMBNAIL_WIDTH_PX * height // width, *THUMBNAIL_HEIGHT_RANGE_PX))
    rows = {}
    for query_index in list(dict.fromkeys(query_indices))[:EXAMPLE_COUNT]:
        thumbnails = []
        match_labels = []
        for retrieval, border_color in zip(retrievals, border_colors[:, query_index]):
            match_index = retrieval.match_indices[query_index, 0]
            query_rgb = retrieval.queries.read_rgb(query_index)
            match_rgb = retrieval.database.read_rgb(match_index)
            thumbnails.append(_draw_thumbnail(query_rgb, thumbnail_height_px, QUERY_BORDER_COLOR))
            thumbnails.append(_draw_thumbnail(match_rgb, thumbnail_height_px, border_color))
            match_labels.append(retrieval.database.labels[match_index])
        caption = f"{queries.labels[query_index]} finds {', then '.join(match_labels)}"
        rows[caption] = np.hstack(thumbnails)
    return rows


def _select_informative_queries(
    evenly_spaced_indices: list[int],
    masked_fractions: np.ndarray,
    is_scored: np.ndarray,
    baseline_hits: Hits,
    hits: Hits,
) -> list[int]:
    """Return scored queries by priority: those that improve on the baseline, then a miss, then typical ones."""
    by_masked_fraction = np.argsort(-np.nan_to_num(masked_fractions), kind="stable")
    candidates = by_masked_fraction[is_scored[by_masked_fraction]]
    has_gained_precision = hits["precision"] & ~baseline_hits["precision"]
    has_gained_top1 = hits["top1"] & ~baseline_hits["top1"]
    precision_gains = candidates[has_gained_precision[candidates]]
    top1_gains = candidates[has_gained_top1[candidates]]
    misses = candidates[~hits["precision"][candidates]]
    typical_indices = [index for index in evenly_spaced_indices if is_scored[index]]
    first_and_middle = slice(None, None, 1 + len(top1_gains) // 2)
    return [*precision_gains[:2], *top1_gains[first_and_middle], *misses[:1], *typical_indices[1:], candidates[0]]


def _draw_thumbnail(rgb: np.ndarray, height_px: int, border_color: str) -> np.ndarray:
    thumbnail = ImageOps.pad(Image.fromarray(rgb), (THUMBNAIL_WIDTH_PX, height_px))
    return np.asarray(ImageOps.expand(thumbnail, THUMBNAIL_BORDER_PX, border_color))
