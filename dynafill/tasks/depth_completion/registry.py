"""The models, baselines and losses of depth completion by name. Importing this module loads neither NumPy nor PyTorch.

To add a model, write its backbone and its builder in `models/<name>.py`, and add an entry to `MODELS`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from dynafill.common.errors import DynaFillError
from dynafill.config.specs import (
    ConfigValues,
    EvaluationSpec,
    InferenceInput,
    InferenceSpec,
    ModelSpec,
    TaskSpec,
    WeightFormatSpec,
)
from dynafill.config.training import Prefill, TrainingConfig
from dynafill.tasks.depth_completion.part_registry import INPUT_CONFIDENCE, PARTS
from dynafill.tasks.depth_completion.recipes import IMAGENET_WIDTH, RECIPES

PACKAGE = "dynafill.tasks.depth_completion"


class LossSpec(NamedTuple):
    """A loss that the `losses` setting can name."""

    function: str  # (estimate, batch) -> the loss of each image
    is_model_specific: bool = False  # It needs an output that only some models or parts have; their specs list it.
    needs_nearby_frame: bool = False
    needs_classes: bool = False


LOSSES = {
    "l1": LossSpec(f"{PACKAGE}.losses:compute_l1_loss"),
    "l2": LossSpec(f"{PACKAGE}.losses:compute_l2_loss"),
    "rmse": LossSpec(f"{PACKAGE}.losses:compute_rmse_loss"),
    "relative_l1": LossSpec(f"{PACKAGE}.losses:compute_relative_l1_loss"),
    "relative_rmse": LossSpec(f"{PACKAGE}.losses:compute_relative_rmse_loss"),
    "log_rmse": LossSpec(f"{PACKAGE}.losses:compute_log_rmse_loss"),
    "branches": LossSpec(f"{PACKAGE}.losses:compute_branch_loss", is_model_specific=True),
    "confidence": LossSpec(f"{PACKAGE}.losses:compute_confidence_loss", is_model_specific=True),
    "ssim": LossSpec(f"{PACKAGE}.losses:compute_ssim_loss"),
    "smoothness": LossSpec(f"{PACKAGE}.losses:compute_smoothness_loss"),
    "readings": LossSpec(f"{PACKAGE}.losses:compute_measurement_loss"),
    "photometric": LossSpec(f"{PACKAGE}.losses:compute_photometric_loss", needs_nearby_frame=True),
    "normals": LossSpec(f"{PACKAGE}.parts.losses:compute_normal_loss", is_model_specific=True),
    "semantics": LossSpec(f"{PACKAGE}.parts.losses:compute_semantic_loss", is_model_specific=True, needs_classes=True),
    "surfaces": LossSpec(f"{PACKAGE}.parts.losses:compute_surface_loss", is_model_specific=True),
    "uncertainty": LossSpec(f"{PACKAGE}.parts.losses:compute_uncertainty_loss", is_model_specific=True),
}

BASELINES = {  # (sparse_depth_m) -> dense depth
    "nearest": f"{PACKAGE}.baselines:complete_nearest",
    "linear": f"{PACKAGE}.baselines:complete_linear",
    "ip-basic": f"{PACKAGE}.baselines:complete_ip_basic",
}

SHARED_DEFAULTS: ConfigValues = {  # These suit a CPU.
    "width": 16,
    "prefill": "smooth",
    "restore_measurements": False,
    "guidance_bottleneck": True,
    "crop_placement": "uniform",
    "crops": ((64, 128), (96, 96)),
    "colours": "tones",
    "hardships": False,
    "groups": 1,
    "learning_rate": 8e-3,
    "max_steps": 10_000,
    "steps_per_check": 1000,
    "validation_frames": 32,
}
DATA_CONFIG_KEYS = frozenset({"sensor", "range_m", "crop_placement", "crops_per_frame"})
SHARED_CONFIG_KEYS = DATA_CONFIG_KEYS | {"prefill", "parts", "head", "losses", "optimiser", "weight_decay"}
SHARED_LOSS_NAMES = frozenset(name for name, loss in LOSSES.items() if not loss.is_model_specific)
RESNET_CONFIG_KEYS = ("width", "pretrained")
TWO_BRANCH_RENAMES = {
    "backbone.colour": "backbone.rgb_branch",
    "backbone.range": "backbone.depth_branch",
    "backbone.colour_joins": "backbone.rgb_fusions",
    "backbone.range_joins": "backbone.depth_fusions",
}


def _create_model_spec(
    builder: str,
    *,
    defaults: ConfigValues | None = None,
    config_keys: Iterable[str] = (),
    loss_names: Iterable[str] = (),
    format_1_renames: dict[str, str] | None = None,
) -> ModelSpec:
    """Return the spec of `builder` ("module:function" in `models`). The other arguments extend the shared values."""
    return ModelSpec(
        network=f"{PACKAGE}.models.{builder}",
        objective=f"{PACKAGE}.objective:DepthObjective",
        defaults={**SHARED_DEFAULTS, **(defaults or {})},
        config_keys=SHARED_CONFIG_KEYS.union(config_keys),
        loss_names=SHARED_LOSS_NAMES.union(loss_names),
        unused_keys=frozenset({"clip_frames", "groups", "sampling"}),
        head_attribute="head",
        format_1_network_renames=format_1_renames or {},
    )


def _create_two_branch_spec(function_name: str, loss_names: Iterable[str] = ()) -> ModelSpec:
    return _create_model_spec(
        f"two_branch:{function_name}",
        config_keys=RESNET_CONFIG_KEYS,
        loss_names=loss_names,
        format_1_renames=TWO_BRANCH_RENAMES,
    )


def _create_sparse_to_dense_spec(**defaults: object) -> ModelSpec:
    return _create_model_spec("single_branch:build_sparse_to_dense", defaults=defaults, config_keys=RESNET_CONFIG_KEYS)


MODELS = {
    "anchors": _create_model_spec(
        "anchors:build_anchors",
        defaults={
            "prefill": "none",
            "crop_placement": "far",
            "learning_rate": 2.5e-3,
            "colours": "looks",
            "hardships": True,
            "losses": {"log_rmse": 1.0, "relative_l1": 2.0},
        },
        config_keys=["init", "hardships", "panoramas"],
    ),
    "sparseconv": _create_model_spec("sparseconv:build_sparseconv"),
    "nconv": _create_model_spec("nconv:build_nconv", defaults={"prefill": "none"}, loss_names=["confidence"]),
    "pncnn": _create_model_spec(
        "nconv:build_nconv",
        defaults={"prefill": "none", "parts": (INPUT_CONFIDENCE, "uncertainty")},
        config_keys=["width"],
        loss_names=["confidence"],
    ),
    "early": _create_model_spec("single_branch:build_early_fusion", config_keys=RESNET_CONFIG_KEYS),
    "sparse-to-dense": _create_sparse_to_dense_spec(),
    "sequential": _create_two_branch_spec("build_sequential_fusion", loss_names=["branches"]),
    "late": _create_two_branch_spec("build_late_fusion", loss_names=["branches"]),
    "deep": _create_two_branch_spec("build_deep_fusion"),
    "penet": replace(
        _create_model_spec(
            "penet:build_penet",
            defaults={"head": "dilated-cspn++", "revision": 2},
            config_keys=[*RESNET_CONFIG_KEYS, "revision"],
            loss_names=["branches"],
            format_1_renames=TWO_BRANCH_RENAMES,
        ),
        completes_with_intrinsics=True,
    ),
    "guidenet": _create_two_branch_spec("build_guidenet"),
    "rignet": _create_model_spec("rignet:build_rignet", config_keys=["width"]),
    "msg-chn": _create_model_spec(
        "cascade:build_cascade",
        defaults={"losses": {"l1": 1.0, "l2": 0.2, "branches": 0.02}},
        config_keys=["width"],
        loss_names=["branches"],
    ),
    "deeplidar": _create_sparse_to_dense_spec(parts=(INPUT_CONFIDENCE, "normals")),
    "acmnet": _create_sparse_to_dense_spec(parts=("graph",)),
    "semattnet": _create_sparse_to_dense_spec(parts=("semantics",), head="dilated-cspn++"),
    "fcfr-net": _create_sparse_to_dense_spec(parts=("second-stage",)),
    "twise": _create_sparse_to_dense_spec(parts=("two-surfaces",)),
    "cspn": _create_sparse_to_dense_spec(head="cspn"),
    "cspn++": _create_sparse_to_dense_spec(head="cspn++"),
    "dspn": _create_sparse_to_dense_spec(head="dspn"),
    "nlspn": _create_sparse_to_dense_spec(head="nlspn"),
    "dyspn": _create_sparse_to_dense_spec(head="dyspn"),
    "nl3a": _create_sparse_to_dense_spec(head="nl3a"),
    "nlspn-released": replace(
        _create_model_spec(
            "nlspn_released:build_released_nlspn", defaults={"width": IMAGENET_WIDTH, "prefill": "none"}
        ),
        config_keys=(SHARED_CONFIG_KEYS - {"head"}) | {"width"},  # Its propagation is part of the backbone.
        weight_format=WeightFormatSpec(name="nlspn", layouts=f"{PACKAGE}.models.nlspn_released:list_nlspn_layouts"),
    ),
}
MODELS_WITHOUT_ENCODING = ("anchors", "nlspn-released")  # Their backbones read only the raw measurements.


def get_loss_weights(config: TrainingConfig) -> dict[str, float]:
    """Return the weight of each loss that trains `config`: its `losses`, and the default losses of its parts."""
    weights = {name: weight for part in config.parts for name, weight in PARTS[part].losses.items()}
    return weights | config.losses


def reads_intrinsics(config: TrainingConfig) -> bool:
    """Return whether the backbone of `config`, or one of its parts, reads the camera matrix at inference."""
    specs = [spec for name, spec in PARTS.items() if name in config.parts]
    is_read_by_backbone = config.model in MODELS and MODELS[config.model].completes_with_intrinsics
    return is_read_by_backbone or any(spec.reads_intrinsics for spec in specs)


def validate_depth_config(config: TrainingConfig) -> None:
    """Raise an error if a setting of `config` does not fit its model or its other settings."""
    _validate_parts(config)
    for loss_name in config.losses:
        _validate_loss(loss_name, config)
    if config.batch_size and config.crops_per_frame > config.batch_size:
        raise DynaFillError(
            f"crops_per_frame must be at most batch_size ({config.batch_size}), got {config.crops_per_frame}"
        )
    if config.panoramas and (config.sensor or not config.use_degradation):
        raise DynaFillError("--panoramas has no effect with `hardships: false` or --sensor: remove one")
    if config.pretrained and config.revision > 1:
        raise DynaFillError(
            f"{config.model} has no ImageNet weights in revision {config.revision}: set `pretrained: false`"
        )
    if config.pretrained and config.width != IMAGENET_WIDTH:
        raise DynaFillError(
            f"width must be {IMAGENET_WIDTH} for the ImageNet weights, got {config.width}: "
            "change it, or set `pretrained: false`"
        )


def _validate_parts(config: TrainingConfig) -> None:
    for name in config.parts:
        if name not in PARTS:
            raise DynaFillError(f"unknown part {name!r}: choose from {', '.join(PARTS)}")
        if config.parts.count(name) > 1:
            raise DynaFillError(f"`parts` must list each part once, got {name} {config.parts.count(name)} times")
    is_confidence_unread = config.model in MODELS_WITHOUT_ENCODING and config.prefill != Prefill.SMOOTH
    if INPUT_CONFIDENCE in config.parts and is_confidence_unread:
        raise DynaFillError(f"the part `{INPUT_CONFIDENCE}` has no effect on {config.model} without `prefill: smooth`")


def _validate_loss(loss_name: str, config: TrainingConfig) -> None:
    if loss_name not in LOSSES:
        raise DynaFillError(f"unknown loss {loss_name!r}: choose from {', '.join(sorted(LOSSES))}")
    for part_name, part in PARTS.items():
        if loss_name in part.losses:
            if part_name not in config.parts:
                raise DynaFillError(f"the loss `{loss_name}` needs the part {part_name}: add it to `parts`")
            return
    model_names = [name for name, spec in MODELS.items() if loss_name in spec.loss_names]
    if config.model not in model_names:
        raise DynaFillError(f"the loss `{loss_name}` is for {' and '.join(model_names)}, not for {config.model}")


TASK = TaskSpec(
    name="depth",
    description="complete sparse depth",
    models=MODELS,
    default_model="anchors",
    training_data=f"{PACKAGE}.data:load_training_data",
    evaluation=EvaluationSpec(
        entry_point=f"{PACKAGE}.evaluation:run_evaluation", options=("--sensor",), reserved_names=tuple(BASELINES)
    ),
    inference=InferenceSpec(
        entry_point=f"{PACKAGE}.inference:run_inference",
        input_type=InferenceInput.SPARSE_DEPTH,
        summary_verb="Completed",
    ),
    baseline_models=tuple(BASELINES),
    recipes=RECIPES,
    accepts_dataset_directories=True,
    validate_config=validate_depth_config,
)
