"""Published training recipes, as their authors' code has them. docs/depth.md lists the deviations.

`decays` holds pairs of a fraction of the epochs and the factor of the learning rate from then on.
"""

from dynafill.config.specs import ConfigValues

IMAGENET_WIDTH = 64  # channels of the first stage of ResNet-18 and ResNet-34

_KITTI: ConfigValues = {
    "width": IMAGENET_WIDTH,
    "prefill": "none",
    "crop_placement": "fixed",
    "colours": "jitter",
    "hardships": False,
    "range_m": 90.0,
    "losses": {"l2": 1.0},
    "optimiser": "adam",
    "weight_decay": 0.0,
    "learning_rate": 1e-3,
    "schedule": "steps",
    "batch_size": 8,
    "max_steps": None,
    "steps_per_check": None,
    "validation_frames": 1000,
    "patience": 1000,
}
_NYU_OVERRIDES: ConfigValues = {"crops": ((228, 304),), "sensor": "points:500", "range_m": 10.0}
_SPARSE_TO_DENSE: ConfigValues = {
    **_KITTI,
    "model": "sparse-to-dense",
    "crops": ((352, 1216),),
    "learning_rate": 1e-5,
    "epochs": 11,
    "decays": ((5 / 11, 0.1), (10 / 11, 0.01)),
}
_NLSPN: ConfigValues = {
    **_KITTI,
    "model": "nlspn",
    "pretrained": True,
    "crops": ((240, 1216),),
    "losses": {"l1": 1.0, "l2": 1.0},
    "batch_size": 12,
    "epochs": 20,
    "decays": ((0.5, 0.2), (0.75, 0.04)),
}
_CSPN: ConfigValues = {
    **_KITTI,
    "model": "cspn",
    "pretrained": True,
    "crops": ((228, 912),),
    "losses": {"l1": 1.0},
    "optimiser": "sgd",
    "weight_decay": 1e-4,
    "learning_rate": 0.01,
    "epochs": 40,
    "decays": ((0.5, 0.1), (0.75, 0.01)),
}

RECIPES: dict[str, ConfigValues] = {
    "nl3a-kitti": {**_NLSPN, "model": "nl3a", "crops": ((256, 1216),), "batch_size": 8},
    "nl3a-nyu": {**_NLSPN, **_NYU_OVERRIDES, "model": "nl3a", "batch_size": 24},
    "nlspn-kitti": _NLSPN,
    "nlspn-nyu": {**_NLSPN, **_NYU_OVERRIDES},
    "dyspn-kitti": {
        **_NLSPN,
        "model": "dyspn",
        "learning_rate": 5e-4,
        "batch_size": 32,
        "epochs": 100,
        "decays": ((0.4, 0.5), (0.8, 0.25)),
    },
    "cspn-kitti": _CSPN,
    "cspn-nyu": {**_CSPN, **_NYU_OVERRIDES},
    "cspn++-kitti": {
        **_SPARSE_TO_DENSE,
        "model": "cspn++",
        "weight_decay": 5e-4,
        "decays": ((5 / 11, 0.5), (10 / 11, 0.25)),
    },
    "dspn-kitti": {**_NLSPN, "model": "dspn", "losses": {"l2": 1.0}},
    "sparse-to-dense-kitti": _SPARSE_TO_DENSE,
    "self-supervised-kitti": {
        **_SPARSE_TO_DENSE,
        "batch_size": 16,
        "losses": {"readings": 1.0, "photometric": 0.1, "smoothness": 0.1},
    },
    "penet-kitti": {
        **_KITTI,
        "model": "penet",
        "crops": ((320, 1216),),
        "losses": {"l2": 1.0, "branches": 0.05},
        "weight_decay": 1e-6,
        "batch_size": 6,
        "epochs": 30,
        "decays": ((10 / 30, 0.5), (15 / 30, 0.1), (25 / 30, 0.01)),
    },
    "guidenet-kitti": {
        **_KITTI,
        "model": "guidenet",
        "width": 32,
        "crops": ((256, 1216),),
        "optimiser": "adamw",
        "weight_decay": 0.05,
        "epochs": 20,
        "decays": ((0.25, 0.5), (0.5, 0.25), (0.75, 0.125)),
    },
    "sparseconv-kitti": {**_KITTI, "model": "sparseconv", "crops": ((352, 1216),), "epochs": 10},
    "nconv-kitti": {
        **_KITTI,
        "model": "nconv",
        "crops": ((352, 1216),),
        "losses": {"l1": 1.0, "confidence": 0.5},
        "learning_rate": 0.01,
        "max_steps": 3750,  # three passes over 10,000 frames
        "steps_per_check": 1250,
    },
}
