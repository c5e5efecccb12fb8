"""`dynafill-localize`: finds where each query frame was taken, among the frames of a database."""

from typing import Any

import click

from dynafill.cli.localize_request import DEFAULT_INDEX_NAME, LocalizationOptions, build_localization_request
from dynafill.cli.options import (
    DIRECTORY_TYPE,
    EXISTING_PATH_TYPE,
    MAX_LOOKAHEAD,
    FiniteFloatRange,
    add_sequence_options,
    echo_metric_table,
    intrinsics_option,
    invert_masks_option,
    masks_option,
    pose_convention_option,
    poses_option,
)
from dynafill.common.commands import DynaFillCommand
from dynafill.common.locks import lock_output
from dynafill.common.signals import handle_interrupts
from dynafill.tasks.inpainting.registry import TASK as INPAINTING_TASK
from dynafill.tasks.localization.registry import DEFAULT_DESCRIPTOR, format_descriptor_choices
from dynafill.tasks.localization.removal_names import HOLE_ONLY_SUFFIX, BuiltinRemoval

STEP_TYPE = click.IntRange(1, 10**9)


@click.command(cls=DynaFillCommand)
@click.option(
    "--database",
    "database_path",
    type=EXISTING_PATH_TYPE,
    help="The known places: a recording, or any input of dynafill-run.",
)
@click.option(
    "--queries",
    "queries_path",
    type=EXISTING_PATH_TYPE,
    required=True,
    help="The frames to localize. A recording may be both the database and the queries.",
)
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY_TYPE,
    required=True,
    help="The directory for matches.csv, poses.csv and report.html.",
)
@click.option(
    "--index",
    "index_directory",
    type=DIRECTORY_TYPE,
    help=f"The directory in which the index is stored and reused.  [default: {DEFAULT_INDEX_NAME}/ in --out]",
)
@click.option(
    "--descriptor",
    "descriptors",
    multiple=True,
    metavar="NAME",
    help=f"{format_descriptor_choices()}. Repeat it to compare.  [default: {DEFAULT_DESCRIPTOR}]",
)
@click.option(
    "--inpaint", is_flag=True, help=f"Remove the traffic first, as with --removal {INPAINTING_TASK.default_model}."
)
@click.option(
    "--removal",
    "removals",
    multiple=True,
    metavar="NAME",
    help=f"{', '.join(BuiltinRemoval)}, a model or a run, or MODEL{HOLE_ONLY_SUFFIX}. "
    f"Repeat it to compare.  [default: {BuiltinRemoval.NONE}]",
)
@click.option(
    "--lookahead",
    type=click.IntRange(0, MAX_LOOKAHEAD),
    metavar="N",
    help="The future queries that a model may use; 0 is online.  [default: as in dynafill-run]",
)
@click.option("--no-rerank", "skip_reranking", is_flag=True, help="Do not re-rank the matches by local features.")
@click.option(
    "--sequence", "is_traversal", is_flag=True, help="Match the queries jointly, as consecutive frames along a route."
)
@click.option(
    "--top",
    "match_count",
    type=click.IntRange(1, 1000),
    default=5,
    show_default=True,
    help="The number of matches to write for each query.",
)
@click.option(
    "--radius",
    "recall_radius_m",
    type=FiniteFloatRange(0.01, 1e6),
    default=25.0,
    metavar="M",
    show_default=True,
    help="The maximum distance of a correct match for Recall@N, in meters.",
)
@click.option(
    "--refine/--no-refine",
    "estimate_poses",
    default=True,
    help="Estimate poses, if the database has depth.  [default: refine]",
)
@click.option("--database-step", type=STEP_TYPE, default=1, metavar="N", help="Use every Nth frame of the database.")
@click.option("--query-step", type=STEP_TYPE, default=1, metavar="N", help="Use every Nth frame of the queries.")
@add_sequence_options
@masks_option("--query-masks", "As --masks, which describes the database.")
@invert_masks_option("query-masks")
@poses_option("--query-poses", "The ground truth for scoring. An inpainting model also takes the motion from it.")
@pose_convention_option("--query-pose-convention", "As --pose-convention, which describes the database.")
@intrinsics_option("--query-intrinsics", "[default: the queries' own, or --intrinsics]")
def main(**option_values: Any) -> None:
    """Find where each query was taken, among the frames of a database."""
    options = LocalizationOptions(**option_values)
    with handle_interrupts(), lock_output(options.output_directory):
        _localize_queries(options)


def _localize_queries(options: LocalizationOptions) -> None:
    request = build_localization_request(options)

    from dynafill.tasks.localization.inference import run_localization

    summary = run_localization(request)
    for table in summary.report.tables:
        click.echo(f"{table.title}:")
        echo_metric_table(table.scores_by_method, table.columns)
    for metric_name, definition in summary.report.conventions.items():
        click.echo(f"{metric_name}: {definition}")
    for caveat in summary.report.caveats:
        click.echo(caveat)
    click.echo(f"Matches: {summary.matches_path}. Report: {summary.report_path}")
