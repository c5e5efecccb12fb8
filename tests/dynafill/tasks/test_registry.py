"""Checks every entry of the registries, so that a new model or task is covered without a test of its own."""

import pkgutil

import msgspec
import pytest

from dynafill.config.training import TrainingConfig
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.registry import BASELINE_MODELS, MODELS, TASKS, get_model_task

CONFIG_KEYS = {field.encode_name for field in msgspec.structs.fields(TrainingConfig)}


def test_model_names_are_unique_across_tasks():
    names = [name for task in TASKS.values() for name in task.models] + list(BASELINE_MODELS)
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_task_entry_points_resolve(task):
    assert callable(pkgutil.resolve_name(task.training_data))
    assert callable(pkgutil.resolve_name(task.evaluation.entry_point))
    if task.inference:
        assert callable(pkgutil.resolve_name(task.inference.entry_point))


@pytest.mark.parametrize("spec", MODELS.values(), ids=MODELS)
def test_model_entry_points_resolve(spec):
    assert callable(pkgutil.resolve_name(spec.network))
    assert callable(pkgutil.resolve_name(spec.objective))
    if spec.footage:
        assert callable(pkgutil.resolve_name(spec.footage.recording_writer))


@pytest.mark.parametrize("spec", MODELS.values(), ids=MODELS)
def test_model_lists_only_existing_config_keys(spec):
    assert spec.config_keys | spec.selector_keys <= CONFIG_KEYS


@pytest.mark.parametrize("model_name", MODELS)
def test_model_defaults_are_valid(model_name):
    assert load_training_config(None, {"model": model_name}).task == get_model_task(model_name).name
