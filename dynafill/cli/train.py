"""`dynafill-train`: starts or resumes a training run."""

import pkgutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dynafill.cli.options import (
    DIRECTORY_TYPE,
    EXISTING_PATH_TYPE,
    PATH_TYPE,
    SequenceOptions,
    add_sequence_options,
    format_alternatives,
    load_mask_predictor,
    open_validated_sequence,
    sensor_option,
)
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.common.commands import DynaFillCommand
from dynafill.common.signals import handle_interrupts
from dynafill.config.specs import FootageSpec
from dynafill.nn.propagation.registry import HEADS, NO_HEAD
from dynafill.tasks.inpainting.models.paper.ablations import ABLATIONS
from dynafill.tasks.registry import DEFAULT_TASK, MODELS, TASKS, get_task

if TYPE_CHECKING:
    from dynafill.tasks.segmentation.mask_source import MaskedSequence

VARIADIC_OPTIONS = ("--h5", "--data", "--val-h5", "--val-data")
MODELS_BY_WEIGHT_FORMAT = {spec.weight_format.name: name for name, spec in MODELS.items() if spec.weight_format}


class TrainCommand(DynaFillCommand):
    """A command whose `VARIADIC_OPTIONS` take several values, as in `--h5 *.h5`, which click does not support."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Repeat a variadic option before each of its further values in `args`, and parse them into `ctx`."""
        expanded_arguments: list[str] = []
        for argument in args:
            previous_option = expanded_arguments[-2] if len(expanded_arguments) >= 2 else ""
            if previous_option in VARIADIC_OPTIONS and not argument.startswith("-"):
                expanded_arguments.append(previous_option)
            expanded_arguments.append(argument)
        return super().parse_args(ctx, expanded_arguments)


def _describe_models() -> str:
    sentences = []
    for task in TASKS.values():
        other_models = [name for name in task.models if name != task.default_model]
        sentences.append(f"To {task.description}: {format_alternatives([task.default_model, *other_models])}.")
    return " ".join(sentences)


def _describe_gpu_models() -> str:
    return "".join(f"; on a GPU, {task.gpu_model} to {task.description}" for task in TASKS.values() if task.gpu_model)


def _describe_recipes() -> str:
    return format_alternatives(name for task in TASKS.values() for name in task.recipes)


def _describe_tunable_models() -> str:
    return format_alternatives(name for name, spec in MODELS.items() if "init" in spec.config_keys)


@click.command(cls=TrainCommand)
@click.option(
    "--h5",
    "--data",
    "training_paths",
    type=PATH_TYPE,
    multiple=True,
    help="One or more recordings or, for depth, KITTI or NYUv2 directories.",
)
@click.option(
    "--val-h5",
    "--val-data",
    "validation_paths",
    type=PATH_TYPE,
    multiple=True,
    help="The validation data.  [default: streets held out of --h5]",
)
@click.option(
    "--task",
    type=click.Choice(list(TASKS), case_sensitive=False),
    help=f"[default: the model's, or {DEFAULT_TASK.name}]",
)
@click.option("--model", help=f"{_describe_models()}  [default: the task's first{_describe_gpu_models()}]")
@click.option("--recipe", help=f"A paper's settings: {_describe_recipes()}.")
@click.option(
    "--head", help=f"The depth propagation head: {format_alternatives([*HEADS, NO_HEAD])}.  [default: the model's]"
)
@sensor_option
@click.option(
    "--ablation", type=click.Choice(list(ABLATIONS), case_sensitive=False), help="A row of the paper's Table III."
)
@click.option("--width", type=int, help="Channels of the first layer, where that can vary.  [default: the model's]")
@click.option("--size", type=int, help="Downsample wider frames to this width in pixels.  [default: the model's]")
@click.option("--out", "run_directory", type=DIRECTORY_TYPE, help="The run directory.  [default: a new one in runs/]")
@click.option("--max-minutes", type=float, help="The time budget. With --resume, it counts from now.")
@click.option("--max-steps", type=int, help="The step budget of all stages together.  [default: the model's]")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--config", "config_path", type=PATH_TYPE, help="A YAML file of settings; options override it.")
@click.option("--resume", is_flag=True, help="Continue the run in --out, or the newest one.")
@click.option(
    "--init", metavar="RUN", help=f"Start from a run of {_describe_tunable_models()}, or by name from the included one."
)
@click.option(
    "--panoramas", metavar="DIRECTORY", help="Equirectangular photos, which replace the background of some clips."
)
@click.option(
    "--import-weights",
    "import_source",
    metavar="FORMAT=PATH",
    help=f"Instead of training, turn released checkpoints into a run: {format_alternatives(MODELS_BY_WEIGHT_FORMAT)}.",
)
@click.option(
    "--footage",
    "footage_path",
    type=EXISTING_PATH_TYPE,
    help="Fine-tune on any input of dynafill-run. The following options describe it.",
)
@add_sequence_options
def main(
    training_paths: tuple[Path, ...],
    validation_paths: tuple[Path, ...],
    run_directory: Path | None,
    config_path: Path | None,
    resume: bool,
    import_source: str | None,
    footage_path: Path | None,
    sequence_options: SequenceOptions,
    **overrides: Any,
) -> None:
    """Train a model that removes traffic and its shadows from RGB-D video, segments traffic, or completes depth."""
    if import_source is not None:
        _import_weights(import_source, run_directory)
        return
    if not (training_paths or footage_path or resume):
        raise click.UsageError("give a recording with --h5, your own --footage, or --resume a run")
    if footage_path and resume:
        raise click.UsageError("a run keeps its footage: omit --footage to resume it")
    footage_options = sequence_options.list_used_options()
    if footage_options and not footage_path:
        raise click.UsageError(f"{footage_options[0]} describes --footage, which is missing")
    raise_mmap_threshold()
    click.get_current_context().with_resource(handle_interrupts())
    if resume:
        _resume_run(run_directory, config_path, overrides, moved_paths=training_paths + validation_paths)
        return

    _validate_recordings(training_paths + validation_paths, accept_directories=True)

    import torch

    from dynafill.tasks.config_loading import load_footage_config, load_training_config

    load_config = load_footage_config if footage_path else load_training_config
    config = load_config(config_path, overrides, has_gpu=torch.cuda.is_available())
    task = get_task(config.task)
    footage = open_validated_sequence(footage_path, sequence_options) if footage_path else None
    _validate_recordings(training_paths + validation_paths, task.accepts_dataset_directories)

    from dynafill.training.launch import start_training

    footage_spec = task.models[config.model].footage
    write_footage = None
    if footage and footage_spec and config.init:
        write_footage = _create_footage_writer(footage, footage_spec, config.init)
    start_training(task, config, training_paths, validation_paths, run_directory, write_footage, footage_path)


def _import_weights(import_source: str, run_directory: Path | None) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        is_given = context.get_parameter_source(str(parameter.name)) == click.core.ParameterSource.COMMANDLINE
        if is_given and parameter.name not in ("import_source", "run_directory"):
            raise click.UsageError(f"{parameter.opts[0]} has no effect with --import-weights, which accepts only --out")
    format_name, _, path = import_source.partition("=")
    if format_name not in MODELS_BY_WEIGHT_FORMAT or not path:
        format_names = format_alternatives(MODELS_BY_WEIGHT_FORMAT)
        raise click.UsageError(
            f"--import-weights takes FORMAT=PATH, where FORMAT is {format_names}, got {import_source!r}"
        )

    from dynafill.runs.weight_import import import_weights
    from dynafill.tasks.config_loading import load_training_config

    config = load_training_config(None, {"model": MODELS_BY_WEIGHT_FORMAT[format_name]})
    import_weights(MODELS[config.model], config, Path(path).expanduser(), run_directory)


def _resume_run(
    run_directory: Path | None, config_path: Path | None, overrides: dict[str, Any], moved_paths: tuple[Path, ...]
) -> None:
    from dynafill.runs.run_directory import MANIFEST_FILE_NAME, find_newest_run, find_snapshot_run, read_manifest
    from dynafill.tasks.config_loading import load_training_config

    _validate_recordings(moved_paths, accept_directories=True)
    run_directory = run_directory or find_newest_run(MANIFEST_FILE_NAME)
    snapshot_run = find_snapshot_run(run_directory)
    if snapshot_run:
        raise click.UsageError(f"{run_directory} is a snapshot, which has no checkpoint: resume --out {snapshot_run}")
    manifest = read_manifest(run_directory)
    if manifest.is_imported:
        raise click.UsageError(f"{run_directory} holds imported weights, so --resume has no training to continue")
    config = load_training_config(config_path, overrides, base_config=manifest.config)

    from dynafill.training.launch import resume_training

    resume_training(get_task(config.task), config, run_directory, moved_paths, overrides["max_minutes"])


def _validate_recordings(paths: Iterable[Path], accept_directories: bool) -> None:
    """Open each recording, so that a bad file is reported before the seconds that PyTorch takes to load."""
    from dynafill.recording import Recording

    for path in paths:
        if not (accept_directories and path.is_dir()):
            Recording(path).close()


def _create_footage_writer(footage: "MaskedSequence", footage_spec: FootageSpec, init: str) -> Callable[[Path], None]:
    write_recording = pkgutil.resolve_name(footage_spec.recording_writer)
    return partial(write_recording, footage.sequence, init, load_mask_predictor(footage.segmenter_name))
