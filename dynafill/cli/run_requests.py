"""Builds the request of each task from the options of `dynafill-run`."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dynafill.cli.options import (
    SequenceOptions,
    build_camera_matrix,
    format_alternatives,
    load_mask_generator,
    open_validated_sequence,
)
from dynafill.common.errors import DynaFillError
from dynafill.config.specs import TaskSpec
from dynafill.tasks.registry import MODELS
from dynafill.tasks.segmentation.registry import SEGMENTER_NAMES

if TYPE_CHECKING:
    from dynafill.datasets.frame_sequence import FrameSequence
    from dynafill.io.resumable_output import ResumableOutput
    from dynafill.tasks.requests import DepthInferenceRequest, FrameInferenceRequest, SegmentationRequest
    from dynafill.tasks.segmentation.mask_source import MaskedSequence

DEFAULT_VOXEL_SIZE_M = 0.05
WEIGHTS_HASH_LENGTH = 12  # hexadecimal digits of SHA-256


@dataclass(frozen=True)
class InferenceOptions:
    """The options of `dynafill-run`, as click parses them."""

    input_path: Path
    output_directory: Path
    task_name: str | None
    model: str | None
    adapt: bool
    use_dino: bool
    extrapolate: bool
    sequence_options: SequenceOptions
    start_index: int
    step: int
    max_frame_count: int | None
    lookahead: int | None
    write_map: bool
    voxel_size_m: float | None

    @property
    def map_voxel_size_m(self) -> float | None:
        """The voxel size of the map, or None without --map."""
        return (self.voxel_size_m or DEFAULT_VOXEL_SIZE_M) if self.write_map else None

    @property
    def selection(self) -> slice:
        """The frames that --start, --step and --max-frames select."""
        stop_index = None if self.max_frame_count is None else self.start_index + self.step * self.max_frame_count
        return slice(self.start_index, stop_index, self.step)

    def list_input_options(self) -> list[str]:
        """Return the options that are set, among those whose use depends on the type of the input."""
        flags = {"--map": self.write_map, "--lookahead": self.lookahead is not None}
        flags |= {"--adapt": self.adapt, "--dino": self.use_dino, "--extrapolate": self.extrapolate}
        return self.sequence_options.list_used_options() + [option for option, is_set in flags.items() if is_set]


def select_inpainting_model(options: InferenceOptions, sequence: "FrameSequence") -> str:
    """Return the default model for `sequence`. An unfinished output of `options` keeps its own, on any device."""
    from dynafill.io.inference_checkpoint import read_unfinished_options
    from dynafill.runs.run_directory import INCLUDED_MODELS_DIRECTORY
    from dynafill.tasks.inpainting.default_model import CANDIDATE_MODELS, select_default_model

    if stored_description := read_unfinished_options(options.output_directory).get("--model"):
        for model in CANDIDATE_MODELS:
            if _describe_weights(INCLUDED_MODELS_DIRECTORY / model) == stored_description:
                return model
    return select_default_model(sequence)


def build_frame_request(
    options: InferenceOptions, masked_sequence: "MaskedSequence", model: str, task: TaskSpec
) -> "FrameInferenceRequest":
    """Return the request to inpaint `masked_sequence`, the input of `options`, with `model` of `task`."""
    from dynafill.runs.run_directory import INCLUDED_MODELS_DIRECTORY, resolve_run_directory
    from dynafill.tasks.requests import FrameInferenceRequest

    sequence = masked_sequence.sequence
    if options.write_map and not sequence.has_depth:
        raise click.UsageError(f"--map needs depth, but {options.input_path} has none")
    if options.write_map and sequence.intrinsics is None:
        raise click.UsageError(f"--map needs --intrinsics, because {options.input_path} has no intrinsics")
    if options.sequence_options.depth_scale and not sequence.has_depth:
        raise click.UsageError(f"--depth-scale has no effect, because {options.input_path} has no depth")
    run_directory = resolve_run_directory(model, MODELS) if options.model else INCLUDED_MODELS_DIRECTORY / model
    intrinsics = None if sequence.intrinsics is None else sequence.intrinsics.tolist()
    return FrameInferenceRequest(
        sequence=sequence,
        run_directory=run_directory,
        output=_open_output(options, task, _describe_weights(run_directory), intrinsics),
        generate_masks=load_mask_generator(masked_sequence),
        lookahead=options.lookahead,
        voxel_size_m=options.map_voxel_size_m,
    )


def build_segmentation_request(options: InferenceOptions, model: str, task: TaskSpec) -> "SegmentationRequest":
    """Return the request to segment the input of `options` with `model`, which belongs to `task`."""
    from dynafill.runs.run_directory import resolve_run_directory
    from dynafill.tasks.requests import SegmentationRequest
    from dynafill.tasks.segmentation.mask_generation import create_mask_generator
    from dynafill.tasks.segmentation.mask_source import find_segmenter_name

    if options.model and options.sequence_options.masks:
        raise click.UsageError("--model and --masks both select the segmenter: omit one")
    masks = model if model in SEGMENTER_NAMES else resolve_run_directory(model, MODELS)
    if find_segmenter_name(masks) is None:
        segmenters = format_alternatives([*SEGMENTER_NAMES, "a run directory"])
        raise click.UsageError(f"--task {task.name} needs {segmenters}, got {model}")
    sequence_options = options.sequence_options._replace(masks=masks)
    sequence, segmenter_name = open_validated_sequence(options.input_path, sequence_options, options.selection)
    return SegmentationRequest(
        sequence=sequence,
        output=_open_output(options, task, _describe_weights(masks) if isinstance(masks, Path) else masks),
        generate_masks=create_mask_generator(str(segmenter_name)),
        lookahead=options.lookahead,
    )


def build_depth_request(options: InferenceOptions, model: str, task: TaskSpec) -> "DepthInferenceRequest":
    """Return the request to complete the depth in `options` with `model`, a baseline or a model of `task`."""
    from dynafill.datasets.frame_selection import select_sparse_depth_frames
    from dynafill.datasets.registry import open_sparse_depth
    from dynafill.runs.run_directory import resolve_run_directory
    from dynafill.tasks.requests import DepthInferenceRequest

    is_baseline = model in task.baseline_models
    if is_baseline and options.adapt:
        raise click.UsageError(f"{model} has no weights to adapt: omit --adapt")
    if is_baseline and options.use_dino:
        raise click.UsageError(f"{model} does not use the image: omit --dino")
    run_directory = None if is_baseline else resolve_run_directory(model, MODELS)
    if options.sequence_options.intrinsics and not _uses_intrinsics(run_directory):
        with suppress(DynaFillError):  # --intrinsics is required if the input's camera file is invalid.
            open_sparse_depth(options.input_path, depth_scale=options.sequence_options.depth_scale)
            raise click.UsageError(f"--intrinsics has no effect on --model {model}")
    sequence = open_sparse_depth(
        options.input_path,
        depth_scale=options.sequence_options.depth_scale,
        intrinsics=build_camera_matrix(options.sequence_options.intrinsics),
        bit_depth=options.sequence_options.bit_depth,
        assume_aligned_depth=bool(options.sequence_options.assume_aligned_depth),
    )
    return DepthInferenceRequest(
        sequence=select_sparse_depth_frames(sequence, options.selection),
        model_name=model,
        run_directory=run_directory,
        output=_open_output(options, task, model if run_directory is None else _describe_weights(run_directory)),
        adapt=options.adapt,
        use_dino=options.use_dino,
        extrapolate=options.extrapolate or sequence.write_submission is not None,  # A benchmark needs every pixel.
    )


def _uses_intrinsics(run_directory: Path | None) -> bool:
    """Return whether the depth completion model in `run_directory` reads the camera matrix. No baseline does."""
    from dynafill.runs.run_directory import read_manifest
    from dynafill.tasks.depth_completion.registry import reads_intrinsics

    return run_directory is not None and reads_intrinsics(read_manifest(run_directory).config)


def _open_output(
    options: InferenceOptions, task: TaskSpec, model_description: str, intrinsics: list | None = None
) -> "ResumableOutput":
    """Open the output directory. An unfinished run in it must have the same values of all that affects the results."""
    from dynafill.io.resumable_output import ResumableOutput

    values: dict[str, object] = {"INPUT": options.input_path, "--task": task.name, "--model": model_description}
    values |= {f"--{name.replace('_', '-')}": value for name, value in options.sequence_options._asdict().items()}
    values |= {"--adapt": options.adapt or None, "--lookahead": options.lookahead, "camera matrix": intrinsics}
    values |= {"--start": options.start_index or None, "--step": options.step if options.step > 1 else None}
    values |= {"--max-frames": options.max_frame_count}
    values |= {"--dino": options.use_dino or None, "--extrapolate": options.extrapolate or None}
    descriptions = {name: _describe_value(value) for name, value in values.items() if value is not None}
    return ResumableOutput(options.output_directory, descriptions)


def _describe_value(value: object) -> str:
    text = str(value.resolve() if isinstance(value, Path) else value)
    return text.encode(errors="backslashreplace").decode()  # JSON cannot hold a file name that is not UTF-8.


def _describe_weights(run_directory: Path) -> str:
    """Identify the model by its contents, because training may replace the weights in `run_directory`."""
    from dynafill.runs.run_directory import WEIGHTS_FILE_NAME

    weights_path = run_directory / WEIGHTS_FILE_NAME
    if not weights_path.is_file():
        return str(run_directory)  # Loading the model reports what is missing.
    with weights_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"the weights with SHA-256 {digest[:WEIGHTS_HASH_LENGTH]}"
