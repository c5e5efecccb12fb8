"""The inpainting models, and the task's entry points. This module imports neither NumPy nor PyTorch."""

from dataclasses import replace

from dynafill.config.specs import (
    EvaluationSpec,
    FootageSpec,
    InferenceInput,
    InferenceSpec,
    ModelSpec,
    TaskSpec,
    WeightFormatSpec,
)
from dynafill.config.training import DEVICE_DATA_CONFIG_KEYS
from dynafill.tasks.inpainting.evaluation_names import BASELINE_NAMES
from dynafill.tasks.inpainting.models.edgeconnect.stages import is_edgeconnect_stage_usable
from dynafill.tasks.inpainting.models.paper.stages import is_paper_stage_usable

DEFAULT_MODEL = "fast"
LARGE_MODEL = "large"
PREVIOUS_WEIGHTS = {"fast": "fast-1"}  # the included weights that a model's name selected in version 0.1.0
RELEASED_PIXEL_COUNT = 256 * 256  # of the frames that the released DynaFill and EdgeConnect were trained on

MODELS = {
    "fast": ModelSpec(  # Its other defaults are those of `TrainingConfig`.
        network="dynafill.tasks.inpainting.models.fast.network:FastModel",
        objective="dynafill.tasks.inpainting.models.fast.objective:FastObjective",
        defaults={"revision": 2},
        config_keys=frozenset({"init", "hardships", "head", "revision"}),
        head_attribute="refiner",
        footage=FootageSpec(
            defaults={  # Real frames have their own colors and defects, so there is little augmentation.
                "init": "fast",
                "crops": None,
                "colours": "tones",
                "sampling": "uniform",
                "hardships": False,
                "clip_frames": 12,
                "groups": 12,
            },
            recording_writer="dynafill.tasks.inpainting.pseudo_pairs:write_pseudo_pairs",
        ),
        format_1_network_renames={
            "pixels": "pixel_embedding",
            "cells": "cell_embedding",
            "change": "change_head",
            "judge.scene": "blender.scene_projection",
            "judge.pixel": "blender.pixel_projection",
            "judge.body": "blender.mlp",
        },
    ),
    "large": ModelSpec(
        network="dynafill.tasks.inpainting.models.large.network:LargeModel",
        objective="dynafill.tasks.inpainting.models.large.objective:LargeObjective",
        defaults={
            "width": 64,
            "size": 320,
            "crops": ((256, 256), (192, 320)),
            "clip_frames": 40,
            "groups": 8,
            "device_augmentation": True,
            "learning_rate": 2e-3,
            "batch_size": 32,
            "micro_batch": 16,
            "max_steps": 30_000,
            "steps_per_check": 3000,
        },
        # Without a CUDA graph, a GPU's step is bound by launching kernels, so one micro-batch is far faster than two.
        gpu_defaults={"compile": True, "micro_batch": 32},
        config_keys=frozenset({"init", "hardships", "width", "adversarial_weight"}),
    ),
    "paper": ModelSpec(
        network="dynafill.tasks.inpainting.models.paper.residual_network:build_paper_model",
        objective="dynafill.tasks.inpainting.models.paper.objective:PaperObjective",
        defaults={  # section IV-B
            "revision": 2,
            "size": 256,
            "crops": None,
            "colours": "jitter",
            "sampling": "uniform",
            "groups": 4,
            "hardships": False,
            "clip_frames": 12,
            "learning_rate": 1e-4,
            "schedule": "constant",
            "batch_size": None,
            "max_steps": None,
            "steps_per_check": None,
            "validation_frames": 2000,
        },
        config_keys=frozenset({"width", "ablation", "adversarial_weight", "residual", "revision", "head"}),
        selector_keys=frozenset({"ablation"}),
        is_stage_usable=is_paper_stage_usable,
    ),
    "edgeconnect": ModelSpec(
        network="dynafill.tasks.inpainting.models.edgeconnect.network:EdgeConnectModel",
        objective="dynafill.tasks.inpainting.models.edgeconnect.objective:EdgeConnectObjective",
        defaults={
            "width": 64,
            "size": 256,
            "crops": None,
            "colours": "jitter",
            "hardships": False,
            "groups": 1,
            "learning_rate": 1e-4,
            "schedule": "constant",
            "batch_size": 8,
            "max_steps": 2_000_000,
            "steps_per_check": 5000,
            "validation_frames": 600,
        },
        config_keys=frozenset({"width", "residual", "edge_weight"}),
        unused_keys=frozenset({"clip_frames"}),
        is_stage_usable=is_edgeconnect_stage_usable,
        format_1_objective_renames={"judges": "discriminators"},
    ),
}

# The models that other authors' checkpoints fit.
MODELS["paper-released"] = replace(
    MODELS["paper"],
    network="dynafill.tasks.inpainting.models.paper.released_network:ReleasedPaperModel",
    config_keys=frozenset({"width", "adversarial_weight"}),
    selector_keys=frozenset(),
    weight_format=WeightFormatSpec(
        name="dynafill",
        layouts="dynafill.tasks.inpainting.models.paper.released_weights:list_dynafill_layouts",
        pixel_count=RELEASED_PIXEL_COUNT,
    ),
)
MODELS["edgeconnect-released"] = replace(
    MODELS["edgeconnect"],
    network="dynafill.tasks.inpainting.models.edgeconnect.network:ReleasedEdgeConnectModel",
    objective="dynafill.tasks.inpainting.models.edgeconnect.objective:ReleasedEdgeConnectObjective",
    config_keys=frozenset({"width", "edge_weight"}),
    weight_format=WeightFormatSpec(
        name="edgeconnect",
        layouts="dynafill.tasks.inpainting.models.edgeconnect.released_weights:list_edgeconnect_layouts",
        pixel_count=RELEASED_PIXEL_COUNT,
    ),
)

TASK = TaskSpec(
    name="inpaint",
    description="remove traffic",
    models=MODELS,
    default_model=DEFAULT_MODEL,
    gpu_model=LARGE_MODEL,
    config_keys=DEVICE_DATA_CONFIG_KEYS | {"panoramas", "panorama_fraction"},
    training_data="dynafill.training.device_data:load_clip_data",
    evaluation=EvaluationSpec(
        entry_point="dynafill.tasks.inpainting.evaluation.evaluate:run_evaluation",
        options=("--predictions", "--metrics", "--study", "--masks", "--estimate-poses"),
        reserved_names=BASELINE_NAMES,
    ),
    inference=InferenceSpec(
        entry_point="dynafill.tasks.inpainting.inference:run_inference",
        input_type=InferenceInput.MASKED_FRAMES,
        summary_verb="Cleaned",
    ),
)
