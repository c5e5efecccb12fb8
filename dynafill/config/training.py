"""The configuration of a training run. `dynafill.tasks.config_loading` builds and validates it."""

from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MIN_BATCH_SIZE = 2  # Batch normalization needs two samples.
# The settings that may change on resuming.
ADJUSTABLE_CONFIG_KEYS = ("max_steps", "max_minutes", "patience", "micro_batch", "precision", "compile", "cache_gb")
DEVICE_DATA_CONFIG_KEYS = frozenset({"device_augmentation", "cache_gb"})

Count = Annotated[int, Meta(ge=1, le=10**9)]
BatchSize = Annotated[int, Meta(ge=MIN_BATCH_SIZE, le=1024)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]
LossWeight = Annotated[float, Meta(ge=0, le=1e3)]
Fraction = Annotated[float, Meta(gt=0, le=1)]
CropSizes = Annotated[tuple[tuple[Count, Count], ...], Meta(min_length=1)]  # (height, width) in pixels


class NeighborLayout(StrEnum):
    """Where a non-local propagation head samples its neighbors."""

    LEARNED = "learned"
    RING = "ring"
    WIDE = "wide"


class AffinityNormalization(StrEnum):
    """How a non-local propagation head normalizes its affinities."""

    LEARNED = "learned"
    FIXED = "fixed"
    SUM = "sum"


class Prefill(StrEnum):
    """The dense depth that a depth completion network starts from, and adds its output to."""

    NONE = "none"  # The network regresses absolute depth.
    NEAREST = "nearest"
    SMOOTH = "smooth"


class CropPlacement(StrEnum):
    """Where the training crops of depth completion lie."""

    UNIFORM = "uniform"  # around any measurement, with equal probability
    EDGES = "edges"  # around a measurement, in proportion to the squared depth step there
    FAR = "far"  # around a measurement, in proportion to its depth
    FIXED = "fixed"  # at the bottom center of the frame


class ColorAugmentation(StrEnum):
    """The keys of `dynafill.augmentation.color.COLOR_SAMPLERS`."""

    STRONG = "looks"
    MILD = "tones"
    JITTER = "jitter"
    NONE = "none"


class ClipSampling(StrEnum):
    """How training clips are drawn."""

    TRAFFIC = "traffic"  # favors clips with much traffic, and plays a third of them at double speed
    UNIFORM = "uniform"


class LearningRateSchedule(StrEnum):
    """How the learning rate changes within a stage."""

    LINEAR = "linear"
    CONSTANT = "constant"
    POLYNOMIAL = "polynomial"
    STEPS = "steps"


class OptimizerType(StrEnum):
    """The optimizer of a model that offers a choice."""

    MUON = "muon"
    ADAM = "adam"
    ADAMW = "adamw"
    SGD = "sgd"


class Precision(StrEnum):
    """The floating-point type of the forward pass."""

    AUTO = "auto"  # mixed precision on a GPU, and fp32 on a CPU
    FP32 = "fp32"
    BF16 = "bf16"
    FP16 = "fp16"


class TrainingConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Every setting of a run. The defaults are those of `fast`, and a `ModelSpec` lists where a model's differ.

    A field's key in YAML files, in run.json and in a `ModelSpec` is its name, unless `name=` gives another.
    """

    # The model
    task: str = "inpaint"
    model: str = "fast"
    recipe: str | None = None  # the published recipe that the other settings started from
    init: str | None = None  # the included model or run directory that supplies the initial weights
    width: Annotated[int, Meta(ge=4, le=128, multiple_of=4)] = 32  # channels of the first layer
    ablation: Literal["A", "B", "C", "D", "E", "F"] = "F"
    revision: Literal[1, 2] = 1  # of the model's definition. A stored run without this key has the first.
    residual: bool = False
    adversarial_weight: LossWeight = 1.0
    edge_weight: LossWeight = 0.0
    traffic_weight: PositiveFloat = 1.0
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    # Depth propagation and completion
    prefill: Prefill = Prefill.NONE
    parts: tuple[str, ...] = ()
    head: str = "none"
    propagation_steps: Annotated[int, Meta(ge=1, le=100)] | None = None  # None selects the head's default.
    neighbors: NeighborLayout = msgspec.field(default=NeighborLayout.LEARNED, name="neighbours")
    normalization: AffinityNormalization = msgspec.field(default=AffinityNormalization.LEARNED, name="normalisation")
    reliability: bool = True
    accelerated: bool = True
    restore_measurements: bool = True
    guidance_bottleneck: bool = False
    pretrained: bool = False
    sensor: str | None = None  # None selects the dataset's sparse depth.
    range_m: PositiveFloat = 80.0  # Ground truth beyond this depth is ignored.
    losses: Annotated[dict[str, PositiveFloat], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: {"l1": 1.0, "l2": 0.2}
    )

    # The data
    size: Annotated[int, Meta(ge=32)] | None = None  # Wider frames are downsampled to this width in pixels.
    crops: CropSizes | None = ((96, 256), (128, 256), (112, 192), (80, 256), (192, 192))  # None selects whole frames.
    crop_placement: CropPlacement = CropPlacement.FAR
    crops_per_frame: Count = 1
    color_augmentation: ColorAugmentation = msgspec.field(default=ColorAugmentation.STRONG, name="colours")
    sampling: ClipSampling = ClipSampling.TRAFFIC
    use_degradation: bool = msgspec.field(default=True, name="hardships")
    clip_frames: Count = 32
    group_count: Annotated[int, Meta(ge=1, le=256)] = msgspec.field(default=20, name="groups")
    device_augmentation: bool = False  # whether whole batches are augmented on the device, instead of frame by frame
    cache_gb: Annotated[float, Meta(ge=0, le=1e6)] | None = None  # of frames on the device; None suits the device
    panoramas: str | None = None  # a directory of real backgrounds
    panorama_fraction: Fraction = 0.3  # of the clips

    # The optimization
    learning_rate: PositiveFloat = 5e-3
    schedule: LearningRateSchedule = LearningRateSchedule.LINEAR
    decays: tuple[tuple[Fraction, Fraction], ...] = ()  # for `steps`: (fraction of the budget, factor of the rate)
    optimizer: OptimizerType = msgspec.field(default=OptimizerType.MUON, name="optimiser")
    weight_decay: Annotated[float, Meta(ge=0, le=1)] = 0.03
    batch_size: BatchSize | None = 4  # over all processes; None selects each stage's default
    micro_batch: BatchSize = 9  # the number of frames that one process holds at once
    precision: Precision = Precision.AUTO
    compile: bool = False

    # The budget and the validation
    max_steps: Count | None = 20_000
    epochs: Count | None = None  # sets `max_steps` when a run starts without it
    max_minutes: PositiveFloat | None = None
    validation_interval: Count | None = msgspec.field(default=500, name="steps_per_check")  # None is one epoch.
    validation_frames: Count = 120
    snapshots: bool = False  # whether to keep the weights of every validation
    patience: Count = 10  # validations without a better score before a stage stops early
