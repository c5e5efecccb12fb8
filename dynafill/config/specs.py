"""The entries of the model and task registries.

A spec names classes and functions as "module:name" strings, which `pkgutil.resolve_name` loads on first use. So a
registry loads neither NumPy nor PyTorch. Settings are named by their keys in YAML files.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dynafill.config.training import TrainingConfig

type ConfigValues = Mapping[str, object]  # some fields of `TrainingConfig`, by their keys in YAML files


@dataclass(frozen=True, kw_only=True)
class FootageSpec:
    """How `dynafill-train --footage` fine-tunes a model on frames without ground truth."""

    defaults: ConfigValues  # They override the defaults of fine-tuning, and must include `init`.
    recording_writer: str  # (sequence, run: str, predict_mask | None, path) -> None; writes the training recording


@dataclass(frozen=True, kw_only=True)
class WeightFormatSpec:
    """How `dynafill-train --import-weights` loads the checkpoints that a model's authors have released."""

    name: str  # the option's FORMAT
    layouts: str  # (network, path) -> list[CheckpointLayout]
    pixel_count: int = 0  # of the frames that the checkpoints were trained on; 0 if frames are never downsampled


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Everything that differs between the models of a task."""

    network: str  # (config) -> nn.Module. The module has a `stride`, of which both image sides must be multiples.
    objective: str  # (network, config) -> Objective
    defaults: ConfigValues = field(default_factory=dict)  # where they differ from those of `TrainingConfig`
    gpu_defaults: ConfigValues = field(default_factory=dict)  # They override `defaults` on a GPU.

    # The model-specific settings that this model accepts. A key that no model lists is accepted by all.
    config_keys: frozenset[str] = frozenset()
    # If the user sets one of these keys and names no model, this model is trained.
    selector_keys: frozenset[str] = frozenset()
    # The general settings that this model does not read. They are rejected unless they have its default value.
    unused_keys: frozenset[str] = frozenset()
    loss_names: frozenset[str] = frozenset()  # the accepted keys of `losses`, if the model has that setting

    # Given the config and a stage's name, whether that stage's weights can be used. By default, every stage's can.
    is_stage_usable: "Callable[[TrainingConfig, str], bool] | None" = None
    head_attribute: str | None = None  # the network's propagation head, which `init` does not load if `head` changes
    footage: FootageSpec | None = None
    weight_format: WeightFormatSpec | None = None
    completes_with_intrinsics: bool = False  # whether a depth completion network reads the camera matrix

    # Module paths that were renamed after run format 1, such as {"judge": "blender", "judge.pixel": "blender.mlp"}.
    # The longest matching path applies. The objective's paths exclude its network.
    format_1_network_renames: Mapping[str, str] = field(default_factory=dict)
    format_1_objective_renames: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class EvaluationSpec:
    """How `dynafill-eval` scores a task."""

    entry_point: str  # (EvaluationRequest) -> EvaluationResult
    options: tuple[str, ...] = ()  # the task-specific options that it accepts, such as "--sensor"
    reserved_names: tuple[str, ...] = ()  # the methods that every report has, whose names no run may have


class InferenceInput(StrEnum):
    """What `dynafill-run` opens its input as, which determines the accepted options and the type of the request."""

    MASKED_FRAMES = auto()  # `FrameInferenceRequest`
    FRAMES = auto()  # `SegmentationRequest`
    SPARSE_DEPTH = auto()  # `DepthInferenceRequest`


@dataclass(frozen=True, kw_only=True)
class InferenceSpec:
    """How `dynafill-run` applies a task's models."""

    entry_point: str  # (request) -> the number of frames that it wrote
    input_type: InferenceInput
    summary_verb: str  # the first word of the command's summary, such as "Completed"
    default_model: str | None = None  # if it differs from `TaskSpec.default_model`


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """Everything that the commands need to train, evaluate and run the models of a task."""

    name: str  # the value of --task
    description: str  # an imperative phrase for help texts, such as "complete sparse depth"
    models: Mapping[str, ModelSpec]
    default_model: str
    training_data: str  # (training selections, validation selections, config, stride) -> TrainingData
    evaluation: EvaluationSpec
    inference: InferenceSpec | None = None

    gpu_model: str | None = None  # the model that a GPU trains, if it differs from `default_model`
    config_keys: frozenset[str] = frozenset()  # added to the `config_keys` of each of its models
    baseline_models: tuple[str, ...] = ()  # the values of --model that need no weights
    recipes: Mapping[str, ConfigValues] = field(default_factory=dict)  # by the value of --recipe
    accepts_dataset_directories: bool = False  # whether --data may be a directory as well as a recording
    validate_config: "Callable[[TrainingConfig], None] | None" = None  # further checks; raises `DynaFillError`
