"""`dynafill-run`: applies a model to a sequence of frames, and writes the results into a directory."""

import logging
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dynafill.cli.options import (
    DIRECTORY_TYPE,
    EXISTING_PATH_TYPE,
    MAX_LOOKAHEAD,
    FiniteFloatRange,
    add_sequence_options,
    format_alternatives,
    open_validated_sequence,
)
from dynafill.cli.run_requests import (
    DEFAULT_VOXEL_SIZE_M,
    InferenceOptions,
    build_depth_request,
    build_frame_request,
    build_segmentation_request,
    select_inpainting_model,
)
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.common.commands import DynaFillCommand
from dynafill.common.files import OutputConflictError, is_visible, validate_output_path
from dynafill.common.formatting import format_count
from dynafill.common.locks import lock_output
from dynafill.common.signals import handle_interrupts
from dynafill.config.specs import InferenceInput, TaskSpec
from dynafill.tasks.registry import DEFAULT_TASK, TASKS
from dynafill.tasks.segmentation.registry import SEGMENTER_NAMES
from dynafill.tasks.segmentation.registry import TASK as SEGMENTATION_TASK

if TYPE_CHECKING:
    from dynafill.tasks.requests import DepthInferenceRequest, FrameInferenceRequest, SegmentationRequest

logger = logging.getLogger(__name__)

MAX_FRAME_INDEX = 10**9
INFERENCE_SPECS = {name: task.inference for name, task in TASKS.items() if task.inference}
DEFAULT_MODELS = {name: spec.default_model or TASKS[name].default_model for name, spec in INFERENCE_SPECS.items()}
# The options that only some types of input accept. Both types of frames also accept all of `SequenceOptions`.
ACCEPTED_OPTIONS: dict[InferenceInput, tuple[str, ...]] = {
    InferenceInput.MASKED_FRAMES: ("--map", "--lookahead"),
    InferenceInput.FRAMES: ("--lookahead",),
    InferenceInput.SPARSE_DEPTH: (
        *("--depth-scale", "--intrinsics", "--bit-depth", "--assume-aligned-depth"),
        *("--adapt", "--dino", "--extrapolate"),
    ),
}


def _describe_tasks() -> str:
    return format_alternatives(TASKS[name].description for name in INFERENCE_SPECS).capitalize()


def _describe_default_models() -> str:
    cpu_models = format_alternatives(f"{model} for {name}" for name, model in DEFAULT_MODELS.items())
    return f"{cpu_models}; for {DEFAULT_TASK.name} on a GPU or on still images, {DEFAULT_TASK.gpu_model}"


@click.command(cls=DynaFillCommand)
@click.argument("input_path", metavar="INPUT", type=EXISTING_PATH_TYPE)
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY_TYPE,
    required=True,
    help="A new or empty directory, or that of an unfinished run of the same command, to resume it.",
)
@click.option(
    "--task",
    "task_name",
    type=click.Choice(list(INFERENCE_SPECS), case_sensitive=False),
    help=f"{_describe_tasks()}.  [default: the model's, or {DEFAULT_TASK.name}]",
)
@click.option("--model", help=f"A run directory, or a model's name.  [default: {_describe_default_models()}]")
@click.option("--adapt", is_flag=True, help="For depth: first fine-tune the model on the input's measurements.")
@click.option("--dino", "use_dino", is_flag=True, help="For very sparse depth: let DINOv2 (88 MB) guide anchors.")
@click.option("--extrapolate", is_flag=True, help="For depth: also fill large regions without measurements, like sky.")
@click.option(
    "--start",
    "start_index",
    type=click.IntRange(0, MAX_FRAME_INDEX),
    default=0,
    metavar="N",
    help="The index of the first frame to process.  [default: 0]",
)
@click.option(
    "--step", type=click.IntRange(1, MAX_FRAME_INDEX), default=1, metavar="N", help="Process every N-th frame."
)
@click.option(
    "--max-frames",
    "max_frame_count",
    type=click.IntRange(1, MAX_FRAME_INDEX),
    metavar="N",
    help="Process at most N frames.",
)
@add_sequence_options
@click.option(
    "--lookahead",
    type=click.IntRange(0, MAX_LOOKAHEAD),
    metavar="N",
    help="The future frames that a result may use; 0 is online.  [default: chosen for the input]",
)
@click.option("--map", "write_map", is_flag=True, help="Also write the static scene as a point cloud.")
@click.option(
    "--voxel",
    "voxel_size_m",
    type=FiniteFloatRange(0.001, 10),
    metavar="M",
    help=f"The voxel size of --map in meters.  [default: {DEFAULT_VOXEL_SIZE_M}]",
)
def main(**option_values: Any) -> None:
    """Remove vehicles, people and their shadows from INPUT, or complete its depth, or compute only its masks.

    INPUT is a recording, an image, a video, a directory of images or of rgb/ and depth/, or a published RGB-D dataset
    that docs/inputs.md lists. For --task depth, it may also be depth alone, or any of KITTI's directories with scans.
    """
    from dynafill.common.parallel import disable_openmp_spinning

    disable_openmp_spinning()
    options = InferenceOptions(**option_values)
    if options.voxel_size_m is not None and not options.write_map:
        raise click.UsageError("--voxel sets the voxel size of --map, which is missing")
    with handle_interrupts(), lock_output(options.output_directory):
        _run_inference(options)


def _run_inference(options: InferenceOptions) -> None:
    from dynafill.io.inference_checkpoint import delete_checkpoint, has_checkpoint

    if not has_checkpoint(options.output_directory):
        validate_output_path(options.output_directory)
    raise_mmap_threshold()
    task = _find_task(options)
    inference = INFERENCE_SPECS[task.name]
    _validate_input_options(options, task)
    model = options.model or DEFAULT_MODELS[task.name]

    request: FrameInferenceRequest | SegmentationRequest | DepthInferenceRequest
    match inference.input_type:
        case InferenceInput.MASKED_FRAMES:
            masked_sequence = open_validated_sequence(options.input_path, options.sequence_options, options.selection)
            model = options.model or select_inpainting_model(options, masked_sequence.sequence)
            request = build_frame_request(options, masked_sequence, model, task)
            has_depth = request.sequence.has_depth
        case InferenceInput.FRAMES:
            model = str(options.sequence_options.masks or model)
            request = build_segmentation_request(options, model, task)
            has_depth = False
        case InferenceInput.SPARSE_DEPTH:
            request = build_depth_request(options, model, task)
            has_depth = True
    logger.info("Running %s on %s.", model, options.input_path)
    try:
        frame_count = pkgutil.resolve_name(inference.entry_point)(request)
    except BaseException as error:
        if has_checkpoint(options.output_directory) and not isinstance(error, OutputConflictError):
            logger.info("%s is unfinished. Repeat the same command to resume.", options.output_directory)
        raise
    delete_checkpoint(options.output_directory)

    summary = (
        f"{inference.summary_verb} {format_count(frame_count, 'frame')} with {model} "
        f"into {options.output_directory}: {_list_outputs(options.output_directory)}."
    )
    if has_depth:
        summary += f" Depth is in {request.sequence.depth_scale:g} units per meter."
    click.echo(summary)


def _find_task(options: InferenceOptions) -> TaskSpec:
    from dynafill.tasks.config_loading import find_task

    if options.task_name:
        return TASKS[options.task_name]
    if not options.model:
        return DEFAULT_TASK
    return SEGMENTATION_TASK if options.model in SEGMENTER_NAMES else find_task(options.model)


def _validate_input_options(options: InferenceOptions, task: TaskSpec) -> None:
    accepted_options = dict(ACCEPTED_OPTIONS)
    for input_type in (InferenceInput.MASKED_FRAMES, InferenceInput.FRAMES):
        accepted_options[input_type] += tuple(options.sequence_options.list_used_options())
    for option in options.list_input_options():
        task_names = [name for name, spec in INFERENCE_SPECS.items() if option in accepted_options[spec.input_type]]
        if task.name not in task_names:
            raise click.UsageError(
                f"{option} is for --task {format_alternatives(task_names)}, not for --task {task.name}"
            )


def _list_outputs(output_directory: Path) -> str:
    paths = filter(is_visible, output_directory.glob("*"))
    return ", ".join(sorted(f"{path.name}/" if path.is_dir() else path.name for path in paths))
