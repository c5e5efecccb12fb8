import msgspec
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.runs.run_directory import RunManifest, write_manifest
from dynafill.tasks.config_loading import find_task, load_footage_config, load_training_config


@pytest.mark.parametrize(
    ("overrides", "expected_model"),
    [
        ({}, "fast"),
        ({"task": "segment"}, "adapnet-small"),
        ({"task": "depth"}, "anchors"),
        ({"ablation": "B"}, "paper"),
        ({"recipe": "nl3a-nyu"}, "nl3a"),
        ({"recipe": "nl3a-nyu", "model": "cspn"}, "cspn"),
        ({"init": "anchors"}, "anchors"),
    ],
)
def test_settings_select_the_model(overrides, expected_model):
    assert load_training_config(None, overrides).model == expected_model


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, ("large", True, True)),
        ({"width": 32}, ("large", True, True)),
        ({"init": "fast"}, ("fast", True, False)),
        ({"ablation": "B"}, ("paper", True, False)),
        ({"task": "segment"}, ("adapnet-small", True, False)),
        ({"task": "depth"}, ("anchors", False, False)),
    ],
)
def test_gpu_has_its_own_defaults(overrides, expected):
    config = load_training_config(None, overrides, has_gpu=True)
    assert (config.model, config.device_augmentation, config.compile) == expected


def test_resumed_run_keeps_its_augmentation_on_a_gpu():
    stored_config = load_training_config(None, {})
    assert load_training_config(None, {}, stored_config, has_gpu=True) == stored_config


def test_options_override_the_file_which_overrides_the_model_defaults(tmp_path):
    config_path = tmp_path / "config.yaml"
    config_path.write_text("model: paper\ngroups: 2\nseed: 1")
    config = load_training_config(config_path, {"seed": 2, "size": None})
    assert (config.size, config.group_count, config.seed) == (256, 2, 2)


def test_epochs_replace_the_default_step_budget():
    assert load_training_config(None, {"epochs": 2}).max_steps is None


def test_init_selects_the_fine_tuning_defaults():
    assert load_training_config(None, {"init": "fast"}).max_steps == 1000


def test_footage_fine_tunes_the_included_model_on_whole_frames():
    config = load_footage_config(None, {})
    assert (config.model, config.init, config.crops, config.max_steps) == ("fast", "fast", None, 1000)


def test_footage_rejects_a_recipe_of_another_task():
    with pytest.raises(DynaFillError, match="recipe for --task depth"):
        load_footage_config(None, {"recipe": "nl3a-nyu"})


@pytest.mark.parametrize("load_config", [load_training_config, load_footage_config])
def test_fine_tuning_inherits_the_head_with_its_settings(tmp_path, load_config):
    parent_config = load_training_config(None, {"head": "nl3a", "neighbours": "ring", "propagation_steps": 2})
    write_manifest(RunManifest(2, parent_config, (), ()), tmp_path)
    config = load_config(None, {"init": str(tmp_path)})
    assert (config.head, config.neighbors, config.propagation_steps) == ("nl3a", "ring", 2)
    assert load_config(None, {"init": str(tmp_path), "head": "cspn"}).propagation_steps is None


def test_none_unsets_a_setting(tmp_path):
    (tmp_path / "config.yaml").write_text("model: paper\nsize: none\ninit: none\nrecipe: none\nhead: none")
    config = load_training_config(tmp_path / "config.yaml", {})
    assert msgspec.structs.replace(config, size=256) == load_training_config(None, {"model": "paper"})
    assert config.size is None


def test_file_cannot_set_both_epochs_and_max_steps(tmp_path):
    (tmp_path / "config.yaml").write_text("epochs: 2\nmax_steps: 5")
    with pytest.raises(DynaFillError, match="`epochs` has no effect"):
        load_training_config(tmp_path / "config.yaml", {})


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"task": "track"}, "unknown task 'track'"),
        ({"model": "nearest"}, "unknown model 'nearest'"),
        ({"head": "tail"}, "unknown head 'tail'"),
        ({"recipe": "nl3a"}, "unknown recipe 'nl3a'"),
        ({"recipe": "nl3a-nyu", "model": "fast"}, "recipe for --task depth, not for fast"),
        ({"width": 8}, "width is a setting of models such as large"),
        ({"head": "cspn", "neighbours": "ring"}, "setting of the heads nl3a and nlspn, not of cspn"),
        ({"task": "depth", "losses": {"l3": 1}}, "unknown loss 'l3'"),
        ({"task": "depth", "losses": {"confidence": 1}}, "is for nconv and pncnn, not for anchors"),
        ({"task": "depth", "sensor": "radar"}, "unknown sensor 'radar'"),
        ({"decays": [[0.5, 0.1]]}, "needs `schedule: steps`"),
        ({"model": "paper", "schedule": "linear"}, "a linear schedule needs a budget"),
        ({"task": "depth", "sampling": "uniform"}, "`sampling: uniform` has no effect on anchors"),
        ({"model": "edgeconnect", "clip_frames": 4}, "`clip_frames: 4` has no effect"),
        ({"task": "segment", "clip_frames": 4}, "has no effect on adapnet-small"),
        ({"propagation_steps": 3}, "no effect with `head: none`"),
        ({"task": "segment", "panoramas": "photos"}, "panoramas is a setting of"),
        ({"panorama_fraction": 0.5}, "no effect without --panoramas"),
        ({"panoramas": "photos", "device_augmentation": False}, "needs a run with `device_augmentation: true`"),
        ({"cache_gb": 1}, "`cache_gb` has no effect"),
        ({"batch_size": 1}, "batch_size"),
    ],
)
def test_invalid_settings_are_rejected(overrides, expected_message):
    with pytest.raises(DynaFillError, match=expected_message):
        load_training_config(None, overrides)


@pytest.mark.parametrize(("model", "expected_task"), [("paper", "inpaint"), ("linear", "depth"), ("dino", "segment")])
def test_task_is_found_by_model_or_baseline_name(model, expected_task):
    assert find_task(model).name == expected_task


def test_previous_included_weights_have_a_task():
    assert find_task("fast-1").name == "inpaint"


def test_init_from_a_model_without_fine_tuning_names_that_model(tmp_path):
    write_manifest(RunManifest(2, load_training_config(None, {"model": "paper"}), (), ()), tmp_path)
    with pytest.raises(DynaFillError, match=r"init is a setting of .*, not of paper"):
        load_training_config(None, {"init": str(tmp_path)})
