"""`dynafill-eval`: scores runs and baselines, and writes a report."""

import itertools
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from dynafill.cli.options import (
    DIRECTORY_TYPE,
    PATH_TYPE,
    echo_metric_table,
    format_alternatives,
    load_mask_predictor,
    sensor_option,
)
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.common.commands import DynaFillCommand
from dynafill.common.files import DEFAULT_REMEDY, OutputConflictError
from dynafill.common.locks import lock_output
from dynafill.common.signals import handle_interrupts
from dynafill.config.specs import TaskSpec
from dynafill.sensors.registry import validate_sensor
from dynafill.tasks.inpainting.evaluation_names import METRIC_GROUPS, STUDY_NAMES
from dynafill.tasks.registry import BASELINE_MODELS, MODELS, TASKS, get_task
from dynafill.tasks.segmentation.registry import SEGMENTER_NAMES

SINGLE_RUN_NAME = "model"  # A run's name in the report, unless several are compared.
FIGURE_FILE_NAMES = ("examples.png", "gating.png", "clouds.png", "noise.png", "before.ply", "after.ply")


@dataclass(frozen=True)
class EvaluationOptions:
    """The options of `dynafill-eval`, as click parses them."""

    run_directories: tuple[Path, ...]
    models: tuple[str, ...]
    task_name: str | None
    data_path: Path | None
    sensor: str | None
    predictions: tuple[tuple[str, Path], ...]  # (method name, directory)
    metric_groups: tuple[str, ...]
    studies: tuple[str, ...]
    masks: str | None
    estimate_poses: bool
    max_width: int | None
    max_frame_count: int | None
    output_directory: Path | None

    def list_task_options(self) -> list[str]:
        """Return the options that are set, among those that only some tasks accept."""
        values = {
            "--predictions": self.predictions,
            "--metrics": self.metric_groups,
            "--study": self.studies,
            "--masks": self.masks,
            "--estimate-poses": self.estimate_poses,
            "--sensor": self.sensor,
        }
        return [option for option, value in values.items() if value]


def _parse_predictions(
    _context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]
) -> tuple[tuple[str, Path], ...]:
    predictions = []
    for text in texts:
        method_name, _, directory = text.partition("=")
        if not method_name or not directory:
            raise click.UsageError(f"--predictions takes NAME=DIR, not {text!r}")
        predictions.append((method_name, Path(directory).expanduser()))
    return tuple(predictions)


@click.command(cls=DynaFillCommand)
@click.option(
    "--run",
    "run_directories",
    type=DIRECTORY_TYPE,
    multiple=True,
    help="A run directory. Repeat it to compare.  [default: the newest in runs/]",
)
@click.option(
    "--model", "models", multiple=True, help="An included model, or the newest run of another. Repeat it to compare."
)
@click.option(
    "--task", "task_name", type=click.Choice(list(TASKS), case_sensitive=False), help="Take this task's newest run."
)
@click.option(
    "--h5",
    "--data",
    "data_path",
    type=PATH_TYPE,
    help="A recording or, for depth, a KITTI or NYUv2 directory.  [default: the first run's validation data]",
)
@sensor_option
@click.option(
    "--predictions",
    multiple=True,
    metavar="NAME=DIR",
    callback=_parse_predictions,
    help="Another tool's frames. Repeat it for more.",
)
@click.option(
    "--metrics",
    "metric_groups",
    type=click.Choice(list(METRIC_GROUPS), case_sensitive=False),
    multiple=True,
    help="Metrics that need a pretrained network. Repeat it for more.  [default: all on a GPU, none on a CPU]",
)
@click.option(
    "--study", "studies", type=click.Choice(STUDY_NAMES), multiple=True, help="Add a study's rows to the tables."
)
@click.option(
    "--masks",
    metavar="RUN",
    help=f"The segmenter: {format_alternatives([*SEGMENTER_NAMES, 'a run'])}.  [default: the ground-truth masks]",
)
@click.option("--estimate-poses", is_flag=True, help="Estimate poses by visual odometry on the inpainted frames.")
@click.option(
    "--size",
    "max_width",
    type=click.IntRange(32),
    help="Downsample wider frames to this width in pixels.  [default: as in training]",
)
@click.option(
    "--max-frames",
    "max_frame_count",
    type=click.IntRange(1),
    help="Score about this many frames, in clips spread over the data.",
)
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY_TYPE,
    help="For report.html and metrics.json.  [default: a subdirectory of the first run, or of the current directory]",
)
def main(**option_values: Any) -> None:
    """Score runs beside the baselines, and write a report."""
    from dynafill.runs.run_directory import read_manifest

    options = EvaluationOptions(**option_values)
    if options.studies and options.estimate_poses:
        raise click.UsageError("--study needs the ground-truth poses: omit --estimate-poses")
    if "none" in options.metric_groups and len(set(options.metric_groups)) > 1:
        raise click.UsageError("--metrics none has no effect together with another value of --metrics")
    validate_sensor(options.sensor)
    raise_mmap_threshold()

    task = _infer_task(options)
    run_directories = _find_run_directories(options, task)
    task = task or get_task(read_manifest(run_directories[0]).config.task)
    _validate_task_options(options, task)
    if options.data_path is None and read_manifest(run_directories[0]).is_imported:
        raise click.UsageError(f"{run_directories[0]} was imported, so it has no validation frames: give --h5")
    if options.estimate_poses and not run_directories:
        raise click.UsageError("--estimate-poses has no effect without a model: add --run or --model")
    run_names = [directory.resolve().name for directory in run_directories]
    if len(run_directories) == 1:
        run_names = [SINGLE_RUN_NAME]
    _validate_method_names([*run_names, *(name for name, _ in options.predictions)], task)
    runs_by_name = dict(zip(run_names, run_directories, strict=True))
    with handle_interrupts():
        if options.output_directory is not None:
            _run_evaluation(task, options, runs_by_name, options.output_directory)
        else:
            _run_evaluation_in_default_directory(task, options, runs_by_name)


def _infer_task(options: EvaluationOptions) -> TaskSpec | None:
    """Return the task that `options` name or imply, or None if the first run must decide."""
    if options.task_name:
        return TASKS[options.task_name]
    is_data_directory = options.data_path is not None and options.data_path.is_dir()
    for task in TASKS.values():
        has_task_option = any(option in task.evaluation.options for option in options.list_task_options())
        has_baseline = any(model in task.baseline_models for model in options.models)
        if has_task_option or has_baseline or (is_data_directory and task.accepts_dataset_directories):
            return task
    return None


def _find_run_directories(options: EvaluationOptions, task: TaskSpec | None) -> list[Path]:
    """Return the runs that `options` name, or the newest one of `task` if they name nothing else to score."""
    from dynafill.runs.run_directory import (
        CHECKPOINT_FILE_NAME,
        find_model_directory,
        find_newest_run,
        resolve_run_directory,
    )

    run_directories = list(options.run_directories)
    for directory in run_directories:
        if not directory.exists() and (str(directory) in MODELS or find_model_directory(str(directory)).exists()):
            raise click.UsageError(f"--run takes a directory, and {directory} is a model: use --model {directory}")
    for model in dict.fromkeys(options.models):
        if model not in BASELINE_MODELS:  # A report always has all baselines of its task.
            run_directories.append(resolve_run_directory(model, MODELS))

    has_other_methods = bool(options.predictions or options.models)
    needs_run = bool(options.studies) or not has_other_methods or options.data_path is None
    if needs_run and not run_directories:
        task_name = task.name if task else None
        run_directories.append(find_newest_run(CHECKPOINT_FILE_NAME, task=task_name, needs_weights=True))
    if _is_first_run_included(run_directories) and options.data_path is None:
        raise click.UsageError(
            f"the included {run_directories[0].name} has no frames to score: give --h5, or --run for your own"
        )
    return run_directories


def _is_first_run_included(run_directories: list[Path]) -> bool:
    from dynafill.runs.run_directory import INCLUDED_MODELS_DIRECTORY

    return bool(run_directories) and run_directories[0].parent == INCLUDED_MODELS_DIRECTORY


def _validate_task_options(options: EvaluationOptions, task: TaskSpec) -> None:
    for model in options.models:
        if model in BASELINE_MODELS and model not in task.baseline_models:
            raise click.UsageError(f"--model {model} is a baseline of another task than --task {task.name}")
    for option in options.list_task_options():
        if option not in task.evaluation.options:
            task_names = [name for name, other_task in TASKS.items() if option in other_task.evaluation.options]
            raise click.UsageError(
                f"{option} is for --task {format_alternatives(task_names)}, not for --task {task.name}"
            )


def _validate_method_names(method_names: list[str], task: TaskSpec) -> None:
    all_names = [*task.evaluation.reserved_names, *method_names]
    if len(set(all_names)) < len(all_names):
        reserved_names = format_alternatives([*task.evaluation.reserved_names, SINGLE_RUN_NAME])
        raise click.UsageError(
            f"runs and predictions need different names, other than {reserved_names}; got {', '.join(method_names)}"
        )


def _choose_output_directory(options: EvaluationOptions, run_directories: list[Path]) -> Path:
    """Name the report after its options, so that different evaluations of a run do not replace each other."""
    is_included = _is_first_run_included(run_directories)
    is_comparison = len(run_directories) + len(options.predictions) > 1
    name_parts = ["compare" if is_comparison else "eval"]
    if options.data_path:
        name_parts.append(options.data_path.stem)
    name_parts += sorted(options.studies)
    if is_included:
        name_parts += [directory.name for directory in run_directories]
    if options.masks:
        name_parts.append("found-masks")
    if options.estimate_poses:
        name_parts.append("estimated-poses")
    if options.sensor:
        name_parts += options.sensor.split(":")
    parent_directory = run_directories[0] if run_directories and not is_included else Path()
    return parent_directory / "-".join(name_parts)


def _run_evaluation_in_default_directory(
    task: TaskSpec, options: EvaluationOptions, run_directories: dict[str, Path]
) -> None:
    """Evaluate into the default directory or, if that belongs to other runs or data, into its name with -2, -3, ..."""
    default_directory = _choose_output_directory(options, list(run_directories.values()))
    output_directory = default_directory
    for next_number in itertools.count(2):
        try:
            _run_evaluation(task, options, run_directories, output_directory)
        except OutputConflictError:  # It is raised before any frame is scored.
            output_directory = default_directory.with_name(f"{default_directory.name}-{next_number}")
        else:
            return


def _validate_figure_paths(output_directory: Path) -> None:
    """Protect the files that a figure could replace, unless metrics.json is there, which the task then validates."""
    from dynafill.evaluation.report import METRICS_FILE_NAME

    if (output_directory / METRICS_FILE_NAME).exists():
        return
    for file_name in FIGURE_FILE_NAMES:
        path = output_directory / file_name
        if path.exists():
            raise OutputConflictError(f"{path} exists and does not belong to a report: {DEFAULT_REMEDY}")


def _run_evaluation(
    task: TaskSpec, options: EvaluationOptions, run_directories: dict[str, Path], output_directory: Path
) -> None:
    from dynafill.evaluation.report import REPORT_FILE_NAME
    from dynafill.tasks.requests import EvaluationRequest, EvaluationResult

    request = EvaluationRequest(
        run_directories=run_directories,
        data_path=options.data_path,
        output_directory=output_directory,
        max_width=options.max_width,
        max_frame_count=options.max_frame_count,
        sensor=options.sensor,
        prediction_directories=dict(options.predictions),
        metric_groups=options.metric_groups,
        studies=options.studies,
        predict_mask=load_mask_predictor(options.masks or None),
        segmenter_name=options.masks or None,
        estimate_poses=options.estimate_poses,
    )
    with lock_output(output_directory):
        _validate_figure_paths(output_directory)
        result: EvaluationResult = pkgutil.resolve_name(task.evaluation.entry_point)(request)
    echo_metric_table(result.scores, result.summary_columns)
    click.echo(f"Report: {output_directory / REPORT_FILE_NAME}")
