"""Builds a `TrainingConfig` from a model's defaults, a YAML file and options, and validates it against the specs."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from dynafill.common.errors import DynaFillError
from dynafill.common.yaml_config import convert_config, normalize_config_values, read_config_values
from dynafill.config.specs import ConfigValues, TaskSpec
from dynafill.config.training import LearningRateSchedule, TrainingConfig
from dynafill.nn.propagation.registry import HEADS, NO_HEAD
from dynafill.runs.run_directory import find_model_directory, read_manifest
from dynafill.sensors.registry import validate_sensor
from dynafill.tasks.registry import BASELINE_MODELS, DEFAULT_TASK, MODELS, TASKS, get_model_task, get_task

FINE_TUNING_DEFAULTS = {"learning_rate": 1e-3, "max_steps": 1000, "steps_per_check": 250}  # with `init`
HEAD_CONFIG_KEYS = frozenset({"propagation_steps"}).union(*(spec.config_keys for spec in HEADS.values()))
INHERITED_CONFIG_KEYS = ("model", "revision", "width", "range_m", "prefill", "parts", "head", *HEAD_CONFIG_KEYS)
MAX_LISTED_MODELS = 3  # in an error message


def load_training_config(
    config_path: Path | None,
    overrides: ConfigValues,
    base_config: TrainingConfig | None = None,
    has_gpu: bool = False,
) -> TrainingConfig:
    """Return `base_config` or the model's defaults, overridden by the YAML file `config_path` and then by `overrides`.

    `overrides` has the keys of the YAML file, and its None values are ignored. `has_gpu` selects a GPU's defaults.
    """
    user_values = _read_user_values(config_path, overrides)
    default_values = msgspec.to_builtins(base_config) if base_config else _build_default_values(user_values, has_gpu)
    return _build_config(default_values, user_values, config_path)


def load_footage_config(config_path: Path | None, overrides: ConfigValues, has_gpu: bool = False) -> TrainingConfig:
    """Return the defaults for fine-tuning on footage, overridden by `config_path` and then by `overrides`.

    `has_gpu` selects a GPU's defaults.
    """
    user_values = _read_user_values(config_path, overrides)
    footage_specs = {name: spec.footage for name, spec in MODELS.items() if spec.footage}
    model_name = str(user_values.get("model", next(iter(footage_specs))))
    if model_name not in footage_specs or not user_values.get("init", True):
        raise DynaFillError(f"--footage fine-tunes a trained {' or '.join(footage_specs)}, and no other model")
    footage_defaults = footage_specs[model_name].defaults
    default_values = _build_default_values({**footage_defaults, **user_values, "model": model_name}, has_gpu)
    return _build_config({**default_values, **footage_defaults}, user_values, config_path)


def find_task(model_or_run: str) -> TaskSpec:
    """Return the task of `model_or_run`, which names a model, included weights, a baseline or a run directory."""
    if model_or_run in MODELS or model_or_run in BASELINE_MODELS:
        return get_model_task(model_or_run)
    return get_task(read_manifest(find_model_directory(model_or_run)).config.task)


def _read_user_values(config_path: Path | None, overrides: ConfigValues) -> dict[str, object]:
    values = normalize_config_values(TrainingConfig, read_config_values(config_path, overrides))
    if values.get("epochs") and values.get("max_steps") and not overrides.get("max_steps"):
        raise DynaFillError(f"`epochs` has no effect beside `max_steps: {values['max_steps']}`: remove one of them")
    if values.get("panoramas"):  # A run may be resumed from another directory.
        values["panoramas"] = str(Path(str(values["panoramas"])).expanduser().resolve())
    return values


def _build_config(default_values: ConfigValues, user_values: ConfigValues, config_path: Path | None) -> TrainingConfig:
    values = dict(default_values)
    if user_values.get("epochs"):
        values["max_steps"] = None  # The epochs replace the default budget.
    values.update(user_values)
    config = convert_config(TrainingConfig, values, config_path)

    _validate_model_name(config.model)
    task = get_model_task(config.model)
    if get_task(config.task) is not task:
        raise DynaFillError(f"{config.model} is a model for --task {task.name}, not for --task {config.task}")
    _validate_model_keys(config, [key for key, value in user_values.items() if value is not None])
    _validate_head(config, user_values.keys())
    _validate_keys_have_effect(config, convert_config(TrainingConfig, default_values, None))
    _validate_device_data(config, user_values.keys())
    if task.validate_config:
        task.validate_config(config)
    _validate_schedule(config, user_values.keys())
    validate_sensor(config.sensor)
    return config


def _build_default_values(user_values: ConfigValues, has_gpu: bool) -> dict[str, object]:
    """Return the defaults of the model that `user_values` select, overridden by their recipe and for fine-tuning."""
    recipe_name = user_values.get("recipe")
    recipe = {} if recipe_name is None else _get_recipe(str(recipe_name))
    init = user_values.get("init")
    inherited_values = _read_inherited_values(str(init)) if init else {}
    chosen_values = {**recipe, **inherited_values, **user_values}

    model_name = str(chosen_values.get("model", _choose_default_model(user_values, has_gpu)))
    _validate_model_name(model_name)
    if recipe and recipe["task"] != get_model_task(model_name).name:
        raise DynaFillError(f"{recipe_name} is a recipe for --task {recipe['task']}, not for {model_name}")

    default_values = {**_get_model_defaults(model_name, has_gpu), **recipe, "model": model_name}
    if user_values.get("panoramas") and _accepts_key(model_name, "device_augmentation"):
        default_values["device_augmentation"] = True
    if init:
        default_values.update(FINE_TUNING_DEFAULTS)
        if chosen_values.get("head") != inherited_values.get("head"):  # A new head starts from its own defaults.
            inherited_values = {key: value for key, value in inherited_values.items() if key not in HEAD_CONFIG_KEYS}
        default_values.update(inherited_values, model=model_name)
    return default_values


def _get_model_defaults(model_name: str, has_gpu: bool) -> dict[str, object]:
    values = {**MODELS[model_name].defaults, "task": get_model_task(model_name).name, "model": model_name}
    if has_gpu:
        values["device_augmentation"] = _accepts_key(model_name, "device_augmentation")
        values.update(MODELS[model_name].gpu_defaults)
    return values


def _accepts_key(model_name: str, key: str) -> bool:
    """Return whether the model `model_name` or its task lists the setting `key`."""
    return key in MODELS[model_name].config_keys | get_model_task(model_name).config_keys


def _get_recipe(recipe_name: str) -> dict[str, object]:
    for task in TASKS.values():
        if recipe_name in task.recipes:
            return {**task.recipes[recipe_name], "task": task.name}
    recipe_names = [name for task in TASKS.values() for name in task.recipes]
    raise DynaFillError(f"unknown recipe {recipe_name!r}: choose from {', '.join(recipe_names)}")


def _read_inherited_values(init: str) -> dict[str, object]:
    """Return the settings that the weights of the run `init` depend on, or only its model if that has no `init`."""
    parent_config = read_manifest(find_model_directory(init)).config
    parent_spec = MODELS.get(parent_config.model)
    if parent_spec and "init" in parent_spec.config_keys:
        parent_values = msgspec.to_builtins(parent_config)
        return {key: parent_values[key] for key in INHERITED_CONFIG_KEYS}
    return {"model": parent_config.model}


def _choose_default_model(user_values: ConfigValues, has_gpu: bool) -> str:
    for model_name, spec in MODELS.items():
        if not spec.selector_keys.isdisjoint(user_values):
            return model_name
    task = TASKS.get(str(user_values.get("task")), DEFAULT_TASK)
    return task.gpu_model if has_gpu and task.gpu_model else task.default_model


def _validate_model_name(model_name: str) -> None:
    if model_name not in MODELS:
        raise DynaFillError(f"unknown model {model_name!r}: choose from {', '.join(MODELS)}")


def _validate_model_keys(config: TrainingConfig, user_keys: Collection[str]) -> None:
    for key in user_keys:
        model_names = [name for name in MODELS if _accepts_key(name, key)]
        if model_names and config.model not in model_names:
            raise DynaFillError(f"{key} is a setting of {_format_model_names(model_names)}, not of {config.model}")


def _validate_head(config: TrainingConfig, user_keys: Collection[str]) -> None:
    if config.head != NO_HEAD and config.head not in HEADS:
        raise DynaFillError(f"unknown head {config.head!r}: choose from {NO_HEAD}, {', '.join(HEADS)}")
    for key in user_keys:
        head_names = sorted(name for name, spec in HEADS.items() if key in spec.config_keys)
        if head_names and config.head not in head_names:
            raise DynaFillError(f"{key} is a setting of the heads {' and '.join(head_names)}, not of {config.head}")


def _validate_keys_have_effect(config: TrainingConfig, default_config: TrainingConfig) -> None:
    """Raise an error if `config` differs from `default_config` in a setting that its model does not read."""
    values = msgspec.to_builtins(config)
    default_values = msgspec.to_builtins(default_config)
    for key in sorted(MODELS[config.model].unused_keys):
        if values[key] != default_values[key]:
            raise DynaFillError(f"`{key}: {values[key]}` has no effect on {config.model}: remove it")
    if config.head == NO_HEAD and config.propagation_steps != default_config.propagation_steps:
        raise DynaFillError(f"`propagation_steps` has no effect with `head: {NO_HEAD}`: remove it, or set --head")


def _validate_device_data(config: TrainingConfig, user_keys: Collection[str]) -> None:
    if "panorama_fraction" in user_keys and not config.panoramas:
        raise DynaFillError("`panorama_fraction` has no effect without --panoramas: remove it, or give that option")
    if config.panoramas and _accepts_key(config.model, "device_augmentation") and not config.device_augmentation:
        raise DynaFillError("--panoramas needs a run with `device_augmentation: true`, got false")
    if config.cache_gb is not None and not config.device_augmentation:
        raise DynaFillError("`cache_gb` has no effect without `device_augmentation: true`: remove it, or set that")


def _validate_schedule(config: TrainingConfig, user_keys: Collection[str]) -> None:
    if "decays" in user_keys and config.schedule != LearningRateSchedule.STEPS:
        raise DynaFillError(f"`decays` needs `schedule: steps`, got `schedule: {config.schedule}`")
    has_budget = config.max_steps or config.max_minutes or config.epochs
    if config.schedule != LearningRateSchedule.CONSTANT and not has_budget:
        raise DynaFillError(f"a {config.schedule} schedule needs a budget: set --max-steps or --max-minutes")


def _format_model_names(model_names: list[str]) -> str:
    if len(model_names) > MAX_LISTED_MODELS:
        return f"models such as {model_names[0]} and {model_names[-1]}"
    return " and ".join(model_names)
