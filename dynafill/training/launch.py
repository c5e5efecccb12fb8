"""Starts and resumes training runs."""

import logging
import math
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec
import torch
from torch import nn

from dynafill.common.errors import DynaFillError
from dynafill.common.locks import lock_output
from dynafill.config.specs import ModelSpec, TaskSpec
from dynafill.config.training import ADJUSTABLE_CONFIG_KEYS, TrainingConfig
from dynafill.runs.migrations import RUN_FORMAT_VERSION
from dynafill.runs.panorama_selection import PanoramaSelection
from dynafill.runs.run_creation import claim_run_directory
from dynafill.runs.run_directory import (
    CHECKPOINT_FILE_NAME,
    FOOTAGE_FILE_NAME,
    MANIFEST_FILE_NAME,
    WEIGHTS_FILE_NAME,
    RunManifest,
    find_model_directory,
    read_manifest,
    write_manifest,
)
from dynafill.runs.weights import build_network, load_network, read_model_metadata
from dynafill.training.checkpoints import Checkpoint, load_checkpoint
from dynafill.training.data import TrainingData
from dynafill.training.data_split import DataSelections, relocate_data, select_data
from dynafill.training.distributed import describe_devices, launch_fabric, run_in_first_process
from dynafill.training.fabric import Fabric
from dynafill.training.failures import (
    create_data_memory_error,
    create_step_memory_error,
    report_compilation_errors,
    run_within_memory,
)
from dynafill.training.objective import Objective
from dynafill.training.state import TrainingState
from dynafill.training.trainer import Trainer

logger = logging.getLogger(__name__)


def start_training(
    task: TaskSpec,
    config: TrainingConfig,
    training_paths: Sequence[Path],
    validation_paths: Sequence[Path],
    run_directory: Path | None = None,
    write_footage: Callable[[Path], None] | None = None,
    footage_source: Path | None = None,
) -> None:
    """Train the model of `task` that `config` names, into `run_directory` or a new directory in runs/.

    Without `validation_paths`, some frames of `training_paths` are held out. `write_footage(path)` writes one more
    training recording, of the unpaired footage at `footage_source`, which the run directory keeps.
    """
    fabric = launch_fabric()
    inherited, inherited_panoramas, inherited_pixel_count = _read_inherited_data(config)
    panoramas = inherited_panoramas + _select_panoramas(config)
    input_paths = [*training_paths, *validation_paths]
    if footage_source:
        input_paths.append(footage_source)

    with ExitStack() as cleanup:

        def prepare_directory() -> Path:
            directory = claim_run_directory(run_directory, config.model, input_paths, cleanup)
            if write_footage:
                cleanup.callback(_delete_unused_footage, directory)
                directory.mkdir(exist_ok=True)
                write_footage(directory / FOOTAGE_FILE_NAME)
            return directory

        directory = run_in_first_process(fabric, prepare_directory)
        if write_footage:
            training_paths = [*training_paths, directory / FOOTAGE_FILE_NAME]
        training, validation = select_data(training_paths, validation_paths)
        manifest = RunManifest(
            RUN_FORMAT_VERSION, config, training, validation, inherited, inherited_pixel_count, panoramas
        )
        _train_run(task, manifest, directory, fabric, checkpoint=None)


def _delete_unused_footage(run_directory: Path) -> None:
    if not (run_directory / MANIFEST_FILE_NAME).exists():
        (run_directory / FOOTAGE_FILE_NAME).unlink(missing_ok=True)
        with suppress(OSError):
            run_directory.rmdir()


def resume_training(
    task: TaskSpec,
    config: TrainingConfig,
    run_directory: Path,
    moved_paths: Sequence[Path] = (),
    additional_minutes: float | None = None,
) -> None:
    """Continue the run of `task` in `run_directory` with `config`, in which only the adjustable settings may differ.

    `moved_paths` are the current paths of data that has moved. `additional_minutes` sets a time budget from now.
    """
    fabric = launch_fabric()
    with ExitStack() as cleanup:
        run_in_first_process(fabric, lambda: cleanup.enter_context(lock_output(run_directory)))
        manifest = read_manifest(run_directory)
        _validate_resumed_config(manifest.config, config, run_directory)
        for selection in _select_panoramas(config):
            if selection.fingerprint != manifest.panoramas[-1].fingerprint:
                raise DynaFillError(
                    f"--panoramas {config.panoramas} has other images than {run_directory} started with"
                )
        checkpoint = _load_run_checkpoint(run_directory, task.models[config.model])
        if additional_minutes:
            elapsed_minutes = checkpoint.training_state.minutes if checkpoint else 0.0
            config = msgspec.structs.replace(config, max_minutes=elapsed_minutes + additional_minutes)

        # The footage moves with the run directory.
        manifest = relocate_data(manifest, [*moved_paths, *run_directory.glob(FOOTAGE_FILE_NAME)])
        _train_run(task, msgspec.structs.replace(manifest, config=config), run_directory, fabric, checkpoint)


def _load_run_checkpoint(run_directory: Path, model_spec: ModelSpec) -> Checkpoint | None:
    """Return the checkpoint of `run_directory`, or None if the run has saved nothing."""
    checkpoint_path = run_directory / CHECKPOINT_FILE_NAME
    if checkpoint_path.exists():
        return load_checkpoint(checkpoint_path, model_spec)
    if (run_directory / WEIGHTS_FILE_NAME).exists():
        raise DynaFillError(
            f"{run_directory} cannot resume without its {CHECKPOINT_FILE_NAME}; its model is unchanged. "
            f"To train it again from the start, delete its {WEIGHTS_FILE_NAME}"
        )
    return None


def _validate_resumed_config(stored_config: TrainingConfig, config: TrainingConfig, run_directory: Path) -> None:
    stored_values = msgspec.to_builtins(stored_config)
    if stored_config.panoramas and config.panoramas:  # The directory may have moved.
        stored_values["panoramas"] = config.panoramas
    for key, value in msgspec.to_builtins(config).items():
        if key not in ADJUSTABLE_CONFIG_KEYS and value != stored_values[key]:
            raise DynaFillError(f"{run_directory} was started with {key} {stored_values[key]}, not {value}")


def _select_panoramas(config: TrainingConfig) -> tuple[PanoramaSelection, ...]:
    return (PanoramaSelection.from_directory(Path(config.panoramas)),) if config.panoramas else ()


def _read_inherited_data(config: TrainingConfig) -> tuple[DataSelections, tuple[PanoramaSelection, ...], int]:
    """Return the data and the panoramas that `config.init` was trained on, and its largest frames' pixel count."""
    if not config.init:
        return (), (), 0
    parent_directory = find_model_directory(config.init)
    metadata = read_model_metadata(parent_directory)
    if metadata.config.model != config.model:
        raise DynaFillError(f"{config.init} is a run of {metadata.config.model}, not of {config.model}")
    if metadata.config.width != config.width:
        raise DynaFillError(f"{config.init} was trained with width {metadata.config.width}, got --width {config.width}")
    parent_manifest = read_manifest(parent_directory)
    return parent_manifest.training + parent_manifest.inherited, parent_manifest.panoramas, metadata.pixel_count


def _train_run(
    task: TaskSpec, manifest: RunManifest, run_directory: Path, fabric: Fabric, checkpoint: Checkpoint | None
) -> None:
    config = manifest.config
    model_spec = task.models[config.model]
    torch.manual_seed(config.seed)
    network = build_network(model_spec, config)
    objective: Objective = pkgutil.resolve_name(model_spec.objective)(network, config)
    is_pretrained = False
    if config.init and not checkpoint:
        untrained_keys = _load_initial_weights(network, find_model_directory(config.init), task, config)
        is_pretrained = not untrained_keys

    # This validates the data, so it precedes the creation of the run directory.
    create_data = pkgutil.resolve_name(task.training_data)
    data: TrainingData = create_data(manifest.training, manifest.validation, config, network.stride)
    data.max_pixel_count = max(data.max_pixel_count, manifest.inherited_pixel_count)
    if config.epochs and not config.max_steps:
        batch_size = config.batch_size or objective.stages[-1].batch_size
        steps_per_epoch = math.ceil(data.training_frame_count / batch_size)
        config = msgspec.structs.replace(config, max_steps=config.epochs * steps_per_epoch)
    training_state = checkpoint.training_state if checkpoint else TrainingState()
    training_state.validate_step_budget(config, objective.stages)

    if fabric.is_global_zero:
        run_directory.mkdir(parents=True, exist_ok=True)
        write_manifest(msgspec.structs.replace(manifest, config=config), run_directory)
        logger.info(
            f"Training {config.model} on {describe_devices(fabric)} into {run_directory}: "
            f"{data.training_frame_count} frames, {data.validation_frame_count} held out"
        )
    if not run_within_memory(partial(data.move_to_device, fabric.device)):
        raise create_data_memory_error(config, run_directory, fabric)

    torch.backends.cudnn.benchmark = True
    trainer = Trainer(objective, config, data, run_directory, fabric)
    with report_compilation_errors(run_directory):
        if not run_within_memory(partial(trainer.train_stages, checkpoint, is_pretrained)):
            raise create_step_memory_error(config, objective.stage, run_directory, fabric)
    if fabric.is_global_zero and read_model_metadata(run_directory).step_count == 0:
        logger.info(f"Training never beat {config.init} in validation, so {run_directory} keeps those weights")


def _load_initial_weights(
    network: nn.Module, parent_directory: Path, task: TaskSpec, config: TrainingConfig
) -> list[str]:
    """Load the weights of `parent_directory` into `network`, and return the keys that keep their initialization.

    Those belong to an added part, or to a head of another type.
    """
    weights = load_network(parent_directory, task).state_dict()
    if read_model_metadata(parent_directory).config.head != config.head:
        head_prefix = f"{task.models[config.model].head_attribute}."
        weights = {key: tensor for key, tensor in weights.items() if not key.startswith(head_prefix)}
    for key, tensor in network.state_dict().items():
        if key in weights and weights[key].shape != tensor.shape:
            raise DynaFillError(
                f"{key} has the shape {list(weights[key].shape)} in {config.init}, got {list(tensor.shape)}: "
                "keep the `prefill` and `parts` of that run, or omit --init"
            )
    return network.load_state_dict(weights, strict=False).missing_keys
