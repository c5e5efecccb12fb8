"""The frames of a source after removal, on disk, so that descriptors, poses and reports process each frame once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

import cv2
import h5py
import numpy as np

from dynafill.io.hdf5 import BackgroundHdf5Writer
from dynafill.tasks.inpainting.lookahead import DEFAULT_LOOKAHEAD
from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.frame_source import FrameSource, is_pose_known
from dynafill.tasks.localization.index.storage import (
    MAX_FLOAT16_MAGNITUDE,
    IndexMetadata,
    create_index_file,
    create_unnamed_index_file,
    get_frame_cache_path,
    open_index_file,
    translate_read_errors,
)
from dynafill.tasks.localization.object_removal import ObjectRemover, compute_removal_fingerprint
from dynafill.tasks.localization.processed_frame import ProcessedFrame, downsample_frame
from dynafill.tasks.localization.removal_names import BuiltinRemoval

IMAGE_DATASET_NAMES = ("rgb", "mask", "depth")  # Each has one encoded image for each frame, or 0 bytes for None.
JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


class SourceCamera(NamedTuple):
    """The camera of a source before its frames were downsampled."""

    intrinsics: np.ndarray  # [3, 3]
    size: np.ndarray  # [2]: height and width


class FrameCache:
    """Reads the frame cache at `path`, or in `stream`, in which case `path` only labels errors.

    Attributes:
        labels: The file name or the frame index of each frame.
        poses: `world_from_camera` [N, 4, 4], with NaN where it is unknown.
        masked_fractions: The fraction [N] of each frame that is masked, or NaN if it has no mask.
        intrinsics: The camera matrix [3, 3] of the stored frames, if it is known.
        source_camera: The camera of the source, if it is known.
        has_depth: Whether any frame has depth.
    """

    def __init__(self, path: Path, stream: BinaryIO | None = None) -> None:
        self.path = path
        file, self.metadata = open_index_file(path, stream)
        self._file = file
        with translate_read_errors(path):
            self.labels: list[str] = [label.decode(errors="replace") for label in file["labels"][:]]
            self.poses: np.ndarray = file["poses"][:]
            self.masked_fractions: np.ndarray = file["masked"][:]
            self.intrinsics: np.ndarray | None = file["K"][:] if "K" in file else None
            self.source_camera = _read_source_camera(file)
            self.has_depth = bool(file.attrs.get("has_depth"))
            self._image_datasets = {name: file[name] for name in IMAGE_DATASET_NAMES}

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_poses(self) -> bool:
        """Whether any frame has a pose."""
        return bool(is_pose_known(self.poses).any())

    @property
    def can_estimate_poses(self) -> bool:
        """Whether the frames can be references for `PoseEstimator`."""
        return self.has_depth and self.intrinsics is not None and self.has_poses

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def read_rgb(self, index: int) -> np.ndarray:
        """Return the image [H, W, 3] of the frame at `index`."""
        with translate_read_errors(self.path):
            bgr = self._decode_image("rgb", index)
            if bgr is None:
                raise ValueError(f"frame {index} has no image")
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)

    def read_descriptor_input(self, index: int) -> DescriptorInput:
        """Return the image at `index`, with its mask if the removal leaves that to the descriptor."""
        mask = self._read_mask(index) if self.metadata.removal == BuiltinRemoval.DROP else None
        return DescriptorInput(self.read_rgb(index), mask)

    def read_frame(self, index: int) -> ProcessedFrame:
        """Return the frame at `index`."""
        depth_bits = self._decode_image("depth", index)
        depth_m = None if depth_bits is None else depth_bits.view(np.float16).astype(np.float32)
        return ProcessedFrame(self.read_rgb(index), self._read_mask(index), depth_m, self.intrinsics)

    def _read_mask(self, index: int) -> np.ndarray | None:
        mask = self._decode_image("mask", index)
        return None if mask is None else mask > 0

    def _decode_image(self, dataset_name: str, index: int) -> np.ndarray | None:
        with translate_read_errors(self.path):
            encoded_image = self._image_datasets[dataset_name][index]
            if len(encoded_image) == 0:
                return None
            image = cv2.imdecode(encoded_image, cv2.IMREAD_UNCHANGED)
            if image is None:
                raise ValueError(f"{dataset_name} of frame {index} cannot be decoded")
        return image


def build_cache_metadata(source: FrameSource, removal: str) -> IndexMetadata:
    """Return the metadata that a frame cache of `source` for `removal` would have now."""
    quoted_path = repr(str(source.path.resolve()))  # This escapes the bytes of a file name that JSON cannot encode.
    return IndexMetadata(
        source_path=quoted_path[1:-1],
        source_fingerprint=source.compute_fingerprint(),
        removal=str(removal),
        removal_fingerprint=compute_removal_fingerprint(removal, source.segmenter_name),
        segmenter=source.segmenter_name,
    )


def write_frame_caches(database: FrameSource, removals: Sequence[str], index_directory: Path) -> None:
    """Read `database` once, and write a frame cache for each of `removals` into `index_directory`."""
    with ExitStack() as stack:
        writers = {}
        for removal in removals:
            path = get_frame_cache_path(index_directory, removal)
            writers[removal] = stack.enter_context(create_index_file(path, build_cache_metadata(database, removal)))
        _write_frames(database, writers, "Database", DEFAULT_LOOKAHEAD, store_depth=True)


@contextmanager
def create_query_caches(
    queries: FrameSource, removals: Sequence[str], scratch_directory: Path, lookahead: int | None
) -> Iterator[dict[str, FrameCache]]:
    """Read `queries` once, and yield a frame cache without depth for each of `removals`.

    The files are on the volume of `scratch_directory` but have no names, so even a killed process leaves none behind.
    A model uses `lookahead` future frames, or by default as many as for a database.
    """
    with ExitStack() as stack:
        streams = {
            removal: stack.enter_context(TemporaryFile(buffering=0, dir=scratch_directory)) for removal in removals
        }
        with ExitStack() as writer_stack:
            writers = {}
            for removal, stream in streams.items():
                metadata = build_cache_metadata(queries, removal)
                writers[removal] = writer_stack.enter_context(create_unnamed_index_file(stream, metadata))
            _write_frames(
                queries, writers, "Queries", DEFAULT_LOOKAHEAD if lookahead is None else lookahead, store_depth=False
            )

        caches = {}
        for removal, stream in streams.items():
            cache = FrameCache(get_frame_cache_path(scratch_directory, removal), stream)
            caches[removal] = stack.enter_context(closing(cache))
        yield caches


def _write_frames(
    source: FrameSource,
    writers: Mapping[str, BackgroundHdf5Writer],
    description: str,
    lookahead: int,
    store_depth: bool,
) -> None:
    """Write the frames of `source` after each removal, which is a key of `writers`.

    `description` labels the progress bar, and a model uses `lookahead` future frames. Without `store_depth`, depth is
    used only for inpainting.
    """
    removals = list(writers)
    source_intrinsics = source.sequence.intrinsics
    remover = ObjectRemover(removals, source_intrinsics, source.segmenter_name)
    for writer in writers.values():
        writer.submit_job(_create_datasets, source.labels, source.poses)

    frames = source.iterate_all_frames(description)
    for source_index, frame, processed_frames in remover.process_sequence(frames, source.step, lookahead):
        if BuiltinRemoval.STATIC in removals and source.sequence.static_scene is not None:
            rgb, depth_m = source.sequence.static_scene.read_frame(source_index)
            processed_frames[BuiltinRemoval.STATIC] = downsample_frame(rgb, None, depth_m, source_intrinsics)
        masked_fraction = np.nan if frame.mask is None else float(frame.mask.mean())

        for removal, processed_frame in processed_frames.items():
            writer = writers[removal]
            if source_index == 0 and source_intrinsics is not None:
                source_camera = SourceCamera(source_intrinsics, np.array(frame.rgb.shape[:2]))
                writer.submit_job(_write_cameras, processed_frame.intrinsics, source_camera)
            stored_frame = processed_frame if store_depth else processed_frame._replace(depth_m=None)
            writer.submit_job(_write_frame, source_index // source.step, stored_frame, masked_fraction)


def _create_datasets(file: h5py.File, labels: list[str], poses: np.ndarray) -> None:
    file["labels"] = np.array([label.encode(errors="surrogateescape") for label in labels])
    file["poses"] = poses
    file.create_dataset("masked", len(labels), np.float32)
    for name in IMAGE_DATASET_NAMES:
        file.create_dataset(name, len(labels), h5py.vlen_dtype(np.uint8))


def _write_cameras(file: h5py.File, intrinsics: np.ndarray, source_camera: SourceCamera) -> None:
    file["K"] = intrinsics
    file["camera"] = np.concatenate([source_camera.intrinsics.ravel(), source_camera.size])


def _read_source_camera(file: h5py.File) -> SourceCamera | None:
    if "camera" not in file:
        return None
    values = file["camera"][:]  # [9 + 2]
    return SourceCamera(intrinsics=values[:9].reshape(3, 3), size=values[9:])


def _write_frame(file: h5py.File, index: int, frame: ProcessedFrame, masked_fraction: float) -> None:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2BGR), JPEG_OPTIONS)
    file["rgb"][index] = jpeg
    file["masked"][index] = masked_fraction
    if frame.mask is not None:
        _, mask_png = cv2.imencode(".png", frame.mask.view(np.uint8))
        file["mask"][index] = mask_png
    if frame.depth_m is not None:
        # The bits of a float16 have a constant relative precision, which suits both a room and a street.
        depth_bits = frame.depth_m.clip(0, MAX_FLOAT16_MAGNITUDE).astype(np.float16).view(np.uint16)
        _, depth_png = cv2.imencode(".png", depth_bits)
        file["depth"][index] = depth_png
        file.attrs["has_depth"] = True
