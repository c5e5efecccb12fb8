"""`Localizer`, which finds where each frame of a stream was taken."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from dynafill.common.allocator import raise_mmap_threshold
from dynafill.geometry.arguments import convert_intrinsics_argument, convert_pose_argument
from dynafill.image.arguments import convert_depth_argument, convert_mask_argument, convert_rgb_argument
from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.frame_source import FrameSource
from dynafill.tasks.localization.index.database import open_frame_caches, update_frame_caches
from dynafill.tasks.localization.index.frame_cache import FrameCache
from dynafill.tasks.localization.index.storage import find_default_segmenter
from dynafill.tasks.localization.object_removal import ObjectRemover, find_stored_removal
from dynafill.tasks.localization.place_search import PlaceSearch
from dynafill.tasks.localization.pose_estimation import CANDIDATE_COUNT, PoseEstimate, PoseEstimator
from dynafill.tasks.localization.registry import DEFAULT_DESCRIPTOR, create_descriptor, normalize_descriptor_name
from dynafill.tasks.localization.removal_names import BuiltinRemoval, normalize_removal_name
from dynafill.tasks.localization.request import read_default_methods
from dynafill.tasks.segmentation.mask_source import MaskClasses, open_masked_sequence


class PlaceMatch(NamedTuple):
    """A database frame that resembles a query."""

    name: str  # its file name, or its frame index
    score: float  # higher is nearer


class LocalizationResult(NamedTuple):
    """The result of `Localizer.locate`."""

    matches: list[PlaceMatch]  # best first
    pose: np.ndarray | None  # world_from_camera [4, 4]; None if the place is unknown, or poses cannot be estimated
    confidence: float  # of `pose`, from 0 to 1


class Localizer:
    """Recognizes places and estimates camera poses in an indexed database. Create one with `build` or `load`."""

    def __init__(
        self, database: FrameCache, descriptor: str, removal: str, intrinsics: np.ndarray | None, rerank: bool = True
    ) -> None:
        intrinsics = convert_intrinsics_argument(intrinsics)
        raise_mmap_threshold()
        descriptor_name = normalize_descriptor_name(descriptor)
        self._labels = database.labels
        self._search = PlaceSearch(database, descriptor_name, create_descriptor(descriptor_name), rerank)
        metadata = database.metadata
        if removal == metadata.removal:  # A query gets the weights that the database got.
            removal = find_stored_removal(metadata.removal_fingerprint, removal, metadata.segmenter) or removal
        # A query has no static counterpart, so it is used as it is.
        self._removal = BuiltinRemoval.NONE if removal == BuiltinRemoval.STATIC else removal
        self._remover = ObjectRemover([self._removal], intrinsics, metadata.segmenter)
        can_estimate_poses = intrinsics is not None and database.can_estimate_poses
        self._pose_estimator = PoseEstimator(database) if can_estimate_poses else None

    @classmethod
    def build(
        cls,
        database: str | Path,
        index: str | Path,
        descriptor: str = DEFAULT_DESCRIPTOR,
        removal: str = BuiltinRemoval.NONE.value,
        intrinsics: np.ndarray | None = None,
        *,
        masks: str | Path | None = None,
        mask_classes: MaskClasses | None = None,
        poses: str | Path | None = None,
        depth_scale: float | None = None,
        invert_masks: bool | None = None,
        pose_convention: str | None = None,
        bit_depth: int | None = None,
        assume_aligned_depth: bool = False,
        rerank: bool = True,
    ) -> Self:
        """Index a database, unless its index is up to date, and return a localizer for it.

        Args:
            database: Any input of `dynafill-run`.
            index: The directory of the index.
            descriptor: As `--descriptor` of `dynafill-localize`.
            removal: As `--removal`.
            intrinsics: OpenCV's camera matrix [3, 3] of the queries, and of the database if that has none.
            masks: The database's masks: a directory, one image for all frames, or a segmenter.
            mask_classes: The class ids to remove if the masks hold classes, or the names of classes for `sam`.
            poses: The database's poses: a trajectory file, or a directory with a matrix for each frame.
            depth_scale: The units per meter of the database's depth.
            invert_masks: Whether black marks the objects in the database's masks, as `--invert-masks`.
            pose_convention: As `--pose-convention`.
            bit_depth: As `--bit-depth`.
            assume_aligned_depth: As `--assume-aligned-depth`.
            rerank: False is `--no-rerank`.
        """
        intrinsics = convert_intrinsics_argument(intrinsics)
        descriptor = normalize_descriptor_name(descriptor)
        removal = normalize_removal_name(removal)
        sequence, segmenter_name = open_masked_sequence(
            Path(database),
            masks=masks,
            mask_classes=mask_classes,
            default_segmenter=find_default_segmenter(Path(index), [removal]),
            pose_path=Path(poses) if poses else None,
            depth_scale=depth_scale,
            default_intrinsics=intrinsics,
            invert_masks=invert_masks,
            pose_convention=pose_convention,
            bit_depth=bit_depth,
            assume_aligned_depth=assume_aligned_depth,
        )
        caches = update_frame_caches(FrameSource(Path(database), sequence, segmenter_name), [removal], Path(index))
        return cls(caches[removal], descriptor, removal, intrinsics, rerank)

    @classmethod
    def load(
        cls,
        index: str | Path,
        descriptor: str | None = None,
        removal: str | None = None,
        intrinsics: np.ndarray | None = None,
        *,
        rerank: bool = True,
    ) -> Self:
        """Return a localizer for the directory `index`, without reading the database.

        `descriptor` and `removal` default to those of the index. Without `intrinsics`, which is OpenCV's camera matrix
        [3, 3] of the queries, no poses are estimated. `rerank` is as in `build`.
        """
        stored_descriptor, stored_removal = read_default_methods(Path(index))
        removal = normalize_removal_name(removal or stored_removal)
        caches = open_frame_caches([removal], Path(index))
        return cls(caches[removal], descriptor or stored_descriptor, removal, intrinsics, rerank)

    def locate(
        self,
        rgb: np.ndarray,
        mask: np.ndarray | None = None,
        depth: np.ndarray | None = None,
        odometry: np.ndarray | None = None,
        top: int = 5,
    ) -> LocalizationResult:
        """Return the `top` matches and the pose of the uint8 image `rgb` [H, W, 3].

        `mask` [H, W], `depth` [H, W] in meters and the pose `odometry` [4, 4] are used only for the removal, as in
        `Inpainter.step`. A missing mask is predicted if the removal needs one.
        """
        if top < 1:
            raise ValueError(f"top must be at least 1, got {top}")
        rgb = convert_rgb_argument(rgb)
        mask = None if mask is None else convert_mask_argument(mask, rgb.shape[:2])
        depth = None if depth is None else convert_depth_argument(depth, rgb.shape[:2])
        odometry = None if odometry is None else convert_pose_argument(odometry, "odometry")
        frame = self._remover.remove_objects(rgb, mask, depth, odometry)[self._removal]
        descriptor_mask = frame.mask if self._removal == BuiltinRemoval.DROP else None
        description = self._search.descriptor.describe_image(DescriptorInput(frame.rgb, descriptor_mask))
        (indices,), (scores,) = self._search.find_matches([description], max(top, CANDIDATE_COUNT))
        matches = [PlaceMatch(self._labels[index], float(score)) for index, score in zip(indices[:top], scores)]
        estimate = PoseEstimate()
        if self._pose_estimator is not None:
            estimate = self._pose_estimator.estimate_pose(frame, indices)
        return LocalizationResult(matches, estimate.world_from_camera, estimate.confidence)

    def reset(self) -> None:
        """Clear the recurrent state of the inpainting model. Call this when the stream jumps to another scene."""
        self._remover.reset_state()
