"""Training batches for depth completion. Each depends only on the seed and its step, so a run resumes exactly."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from dynafill.augmentation.color import COLOR_SAMPLERS, ColorTransform
from dynafill.augmentation.crop import CropTransform
from dynafill.augmentation.depth_randomization import randomize_depth_scene
from dynafill.common.errors import DynaFillError
from dynafill.config.training import CropPlacement, TrainingConfig
from dynafill.datasets.depth_dataset import DepthSource, RecordedDepthDataset, create_depth_source
from dynafill.datasets.depth_samples import DepthSample, EmptyDepthError, validate_depth_images
from dynafill.datasets.panoramas import read_panoramas
from dynafill.geometry.camera import build_default_intrinsics
from dynafill.geometry.odometry import VisualOdometry
from dynafill.nn.propagation.types import SparseDepthInput
from dynafill.nn.tensors import CPU, convert_to_padded_batch
from dynafill.runs.data_selection import DataSelection
from dynafill.sensors.ground_truth import select_ground_truth
from dynafill.sensors.registry import simulate_sensor
from dynafill.tasks.depth_completion.baselines import complete_nearest
from dynafill.tasks.depth_completion.crops import CropSampler
from dynafill.tasks.depth_completion.registry import LOSSES, get_loss_weights
from dynafill.training.data import TrainingData, compute_crop_sizes
from dynafill.training.objective import TrainingStage

logger = logging.getLogger(__name__)

MAX_SAMPLING_ATTEMPTS = 20
FLIP_PROBABILITY = 0.5
UNKNOWN_CLASS = -1


class DepthBatch(NamedTuple):
    """A batch for `DepthObjective`. Before collation, its tensors lack the batch dimension."""

    inputs: SparseDepthInput  # in meters
    target_depth_m: Tensor  # [B, 1, H, W]; 0 where unknown or out of range
    nearby_rgb: Tensor  # [B, 3, H, W]: an adjacent frame if a loss needs one, and otherwise this frame
    nearby_from_camera: Tensor  # [B, 4, 4]
    classes: Tensor  # [B, 1, H, W]: class IDs if a loss needs them and the source has them, or else `UNKNOWN_CLASS`


class DepthClip(NamedTuple):
    """Consecutive frames of one drive or scene."""

    source: DepthSource
    frame_indices: range


class UncroppedExample(NamedTuple):
    """A whole training example, after the sensor simulation and the color augmentation."""

    rgb: np.ndarray  # [H, W, 3] in [0, 1]
    sparse_depth_m: np.ndarray  # [H, W]
    target_depth_m: np.ndarray  # [H, W]
    intrinsics: np.ndarray  # [3, 3]
    nearby_rgb: np.ndarray  # [H, W, 3] in [0, 1]
    nearby_from_camera: np.ndarray  # [4, 4]
    classes: np.ndarray | None = None  # [H, W]


class DepthTrainingData(TrainingData, Dataset):
    """Augmented crops of `training_clips`, and whole frames of `validation_clips`, in multiples of `stride`."""

    def __init__(
        self,
        training_clips: Sequence[DepthClip],
        validation_clips: Sequence[DepthClip],
        config: TrainingConfig,
        stride: int,
    ) -> None:
        self._config = config
        self._stride = stride
        self._panoramas = read_panoramas(Path(config.panoramas)) if config.panoramas else None
        losses = [LOSSES[name] for name in get_loss_weights(config)]
        self._needs_nearby_frame = any(loss.needs_nearby_frame for loss in losses)
        self._needs_classes = any(loss.needs_classes for loss in losses)
        if self._needs_classes and not any(isinstance(source, RecordedDepthDataset) for source, _ in training_clips):
            raise DynaFillError(
                "the part `semantics` needs class labels, got only data sets: add a recording to --data"
            )
        self._training_frames = _list_frames(training_clips)
        self._validation_frames = _list_frames(validation_clips)
        self.training_frame_count = len(self._training_frames)
        self.validation_frame_count = len(self._validation_frames)

        frame_sizes = _probe_frame_sizes([*training_clips, *validation_clips], config.sensor)
        self.max_pixel_count = max(height * width for height, width in frame_sizes)
        self._size_multiple = 1 if config.crop_placement == CropPlacement.FIXED else stride  # A fixed crop is padded.
        self._crop_sizes = compute_crop_sizes(frame_sizes, config, self._size_multiple)

    def create_batch_dataset(self, stage: TrainingStage, batch_size: int) -> Dataset:
        """Return this object, whose batches depend on neither `stage` nor `batch_size`."""
        return self

    def __getitem__(self, index: tuple[int, range]) -> DepthBatch:
        """Return some rows of one step's batch. `index` holds the step and the rows."""
        step, rows = index
        crop_size = self._crop_sizes[step % len(self._crop_sizes)]
        crop_count = self._config.crops_per_frame
        examples = []
        for frame_number in range(rows.start // crop_count, math.ceil(rows.stop / crop_count)):
            rng = np.random.default_rng([self._config.seed, step, frame_number])
            examples += self._sample_training_examples(crop_size, rng)
        return default_collate(examples[rows.start % crop_count :][: len(rows)])

    def iterate_validation_clips(self) -> Iterator[Iterator[DepthBatch]]:
        """Yield evenly spaced validation frames as clips of one frame, skipping those without depth."""
        positions = np.linspace(0, self.validation_frame_count - 1, self._config.validation_frames)
        for index in np.unique(positions.astype(int)):
            clip, frame_index = self._validation_frames[index]
            try:
                example = self._load_validation_example(clip, frame_index, np.random.default_rng(index))
            except EmptyDepthError:
                continue
            yield iter([default_collate([example])])

    def _sample_training_examples(self, crop_size: tuple[int, int], rng: np.random.Generator) -> list[DepthBatch]:
        """Return `crops_per_frame` crops of `crop_size` from one frame, which `rng` draws."""
        # An empty frame must not end a long run, because the resumed run would draw it again.
        for _ in range(MAX_SAMPLING_ATTEMPTS):
            clip, frame_index = self._training_frames[rng.integers(self.training_frame_count)]
            try:
                return self._load_training_examples(clip, frame_index, crop_size, rng)
            except EmptyDepthError as error:
                logger.info("Skipped: %s", error)
        raise DynaFillError(f"{MAX_SAMPLING_ATTEMPTS} consecutive training frames had no valid depth")

    def _load_training_examples(
        self, clip: DepthClip, frame_index: int, crop_size: tuple[int, int], rng: np.random.Generator
    ) -> list[DepthBatch]:
        sample = clip.source.read_sample(frame_index)
        color_transform = COLOR_SAMPLERS[self._config.color_augmentation](rng)
        height, width = sample.rgb.shape[:2]
        crop_height, crop_width = crop_size
        if height < crop_height or width < crop_width:
            raise DynaFillError(
                f"frame {sample.name} of {width}×{height} is smaller than the crop of {crop_width}×{crop_height}: "
                "set `crops`"
            )
        example = self._simulate_example(sample, clip, frame_index, color_transform, crop_size, rng)
        sampler = CropSampler(self._config.crop_placement, example.sparse_depth_m, example.target_depth_m)
        crops = []
        for _ in range(self._config.crops_per_frame):
            crop = sampler.sample_crop(crop_size, rng)
            crops.append(crop._replace(flip=rng.random() < FLIP_PROBABILITY))
        if not crops[0].crop_image(example.sparse_depth_m).any():  # Only a fixed crop can miss the measurements.
            raise EmptyDepthError(f"the crop of frame {sample.name} has no valid measurement")
        return [self._crop_example(example, crop) for crop in crops]

    def _load_validation_example(self, clip: DepthClip, frame_index: int, rng: np.random.Generator) -> DepthBatch:
        sample = clip.source.read_sample(frame_index)
        height, width = sample.rgb.shape[:2]
        crop_size = (height - height % self._size_multiple, width - width % self._size_multiple)
        example = self._simulate_example(sample, clip, frame_index, ColorTransform(), crop_size, rng)
        sampler = CropSampler(self._config.crop_placement, example.sparse_depth_m, example.target_depth_m)
        return self._crop_example(example, sampler.sample_crop(crop_size, rng))

    def _simulate_example(
        self,
        sample: DepthSample,
        clip: DepthClip,
        frame_index: int,
        color_transform: ColorTransform,
        crop_size: tuple[int, int],
        rng: np.random.Generator,
    ) -> UncroppedExample:
        """Give `sample`, which is frame `frame_index` of `clip`, its sparse depth, classes and nearby frame."""
        config = self._config
        rgb = color_transform(sample.rgb)
        may_randomize = config.use_degradation and not (
            config.sensor or self._needs_nearby_frame or self._needs_classes
        )
        if may_randomize and sample.static_depth_m is not None and sample.sparse_depth_m is None:
            scene = randomize_depth_scene(
                rgb, sample.target_depth_m, sample.static_depth_m, crop_size, rng, self._panoramas
            )
            return UncroppedExample(
                scene.rgb, scene.sparse_depth_m, scene.target_depth_m, scene.intrinsics, scene.rgb, np.eye(4)
            )

        sparse_depth_m = simulate_sensor(sample, config.sensor, rng)
        validate_depth_images(sample.name, sample.rgb, sparse_depth_m, sample.target_depth_m)
        intrinsics = build_default_intrinsics(sparse_depth_m.shape) if sample.intrinsics is None else sample.intrinsics
        target_depth_m = select_ground_truth(sample, config.sensor, config.range_m)
        example = UncroppedExample(rgb, sparse_depth_m, target_depth_m, intrinsics, rgb, np.eye(4))
        if self._needs_classes and isinstance(clip.source, RecordedDepthDataset):
            example = example._replace(classes=clip.source.read_classes(frame_index))
        if not self._needs_nearby_frame:
            return example
        nearby_rgb, nearby_from_camera = _load_nearby_frame(sample, sparse_depth_m, clip, frame_index, rng)
        return example._replace(nearby_rgb=color_transform(nearby_rgb), nearby_from_camera=nearby_from_camera)

    def _crop_example(self, example: UncroppedExample, crop: CropTransform) -> DepthBatch:
        def crop_and_pad(image: np.ndarray, mode: str) -> Tensor:
            return convert_to_padded_batch(crop.crop_image(image), self._stride, CPU, mode)[0]

        rgb = crop_and_pad(example.rgb, "replicate")
        intrinsics = torch.tensor(crop.transform_intrinsics(example.intrinsics)).float()
        target_depth_m = crop_and_pad(example.target_depth_m, "constant")
        classes = torch.full_like(target_depth_m, UNKNOWN_CLASS)
        return DepthBatch(
            SparseDepthInput(rgb, crop_and_pad(example.sparse_depth_m, "constant"), intrinsics),
            target_depth_m=target_depth_m * (target_depth_m <= self._config.range_m),
            nearby_rgb=crop_and_pad(example.nearby_rgb, "replicate") if self._needs_nearby_frame else rgb,
            nearby_from_camera=torch.tensor(crop.transform_motion(example.nearby_from_camera)).float(),
            classes=classes if example.classes is None else crop_and_pad(example.classes, "replicate"),
        )


def load_training_data(
    training: Sequence[DataSelection], validation: Sequence[DataSelection], config: TrainingConfig, stride: int
) -> DepthTrainingData:
    """Open the `training` and `validation` selections at the size of `config`, for a network with `stride`."""
    training_clips = _open_clips(training, config.size)
    recordings = [source for source, _ in training_clips if isinstance(source, RecordedDepthDataset)]
    if config.panoramas and all(recording.has_lidar for recording in recordings):
        raise DynaFillError("--panoramas has an effect only on a recording without LiDAR, got none: remove it")
    if not config.sensor and any(recording.has_lidar for recording in recordings):
        logger.info("The sparse input is the recorded LiDAR, where there is one; --sensor simulates another")
    return DepthTrainingData(training_clips, _open_clips(validation, config.size), config, stride)


def _open_clips(selections: Sequence[DataSelection], max_width: int | None) -> list[DepthClip]:
    clips = []
    for selection in selections:
        source = create_depth_source(selection.open_dataset(), max_width)
        clips += [DepthClip(source, frame_indices) for frame_indices in selection.clips]
    return clips


def _list_frames(clips: Sequence[DepthClip]) -> list[tuple[DepthClip, int]]:
    return [(clip, frame_index) for clip in clips for frame_index in clip.frame_indices]


def _probe_frame_sizes(clips: Sequence[DepthClip], sensor: str | None) -> list[tuple[int, ...]]:
    """Return the size of one frame of each source. This simulates `sensor`, so an unsuitable one fails early."""
    frame_index_by_source = {clip.source: clip.frame_indices[0] for clip in clips}
    samples = [source.read_sample(frame_index) for source, frame_index in frame_index_by_source.items()]
    return [simulate_sensor(sample, sensor, np.random.default_rng(0)).shape for sample in samples]


def _load_nearby_frame(
    sample: DepthSample, sparse_depth_m: np.ndarray, clip: DepthClip, frame_index: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB image before or after `frame_index` in `clip`, and the transform from `sample`'s camera to its.

    The transform comes from recorded poses, or else from PnP on `sparse_depth_m`. If that fails, the result is the
    frame itself with the identity.
    """
    candidates = [index for index in (frame_index - 1, frame_index + 1) if index in clip.frame_indices]
    nearby_index = int(rng.choice(candidates or [frame_index]))
    nearby_rgb = clip.source.read_sample(nearby_index).rgb
    world_from_camera = clip.source.get_pose(frame_index)
    world_from_nearby = clip.source.get_pose(nearby_index)
    if world_from_camera is not None and world_from_nearby is not None:
        return nearby_rgb, np.linalg.solve(world_from_nearby, world_from_camera)

    if sample.intrinsics is not None and nearby_rgb.shape == sample.rgb.shape:
        odometry = VisualOdometry(sample.intrinsics)
        odometry.set_reference(sample.rgb, complete_nearest(sparse_depth_m), np.eye(4))
        camera_from_nearby = odometry.estimate_pose(nearby_rgb)
        if not odometry.is_lost:
            return nearby_rgb, np.linalg.inv(camera_from_nearby)
    return sample.rgb, np.eye(4)
