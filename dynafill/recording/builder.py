"""Builds one new recording file from frame pairs or from other recordings."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import numpy as np

from dynafill.io.hdf5 import AtomicHdf5Writer
from dynafill.recording.chunk_codec import ImageChunk, append_chunk, create_image_dataset, encode_chunk
from dynafill.recording.reader import Recording
from dynafill.recording.schema import (
    ACTOR_FIELD_NAMES,
    DEPTH_IMAGE_TYPES,
    DEPTH_STEP_M,
    FORMAT_VERSION,
    FRAME_TABLE_NAMES,
    IMAGE_TYPES,
    POSE_TYPES,
    WORLDS,
    FramePair,
    SequenceInfo,
)

MAP_GZIP_LEVEL = 1


class RecordingHeader(NamedTuple):
    """The values that apply to a whole recording."""

    intrinsics: np.ndarray  # [3, 3] in CARLA's convention, in which the center of pixel i has coordinate i + 0.5
    simulator: str
    simulator_version: str
    settings: dict[str, Any]


class RecordingBuilder:
    """Streams a recording with `header` to `temporary_path`, keeping only the small tables in memory.

    A disk failure raises `OSError`. Always call `discard` at the end, or use the builder as a context manager.
    """

    def __init__(self, temporary_path: Path, header: RecordingHeader) -> None:
        self.frame_count = 0
        self.sequence_count = 0
        self._header = header
        self._writer = AtomicHdf5Writer(temporary_path)
        self._table_blocks: dict[str, list[np.ndarray]] = defaultdict(list)
        self._opendrive_by_town: dict[str, str] = {}
        self._image_datasets: dict[str, h5py.Dataset] = {}  # Only the writer's thread may access these.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.discard()

    def add_pair(self, pair: FramePair, image_types: Iterable[str] = IMAGE_TYPES) -> None:
        """Append those `image_types` of `pair` that are not None to the open sequence.

        The images are copied and then compressed in the background, so the caller may reuse their arrays.
        """
        images = {}
        frame_row = {
            "sequence": np.int32(self.sequence_count),
            "time": np.float64(pair.time),
            "street": np.int32(pair.street),
        }
        for world in WORLDS:
            view = getattr(pair, world)
            for image_type in image_types:
                image = getattr(view, image_type)
                if image is not None:
                    images[f"{world}/{image_type}"] = image.copy()
            for pose_type in POSE_TYPES:
                frame_row[f"{world}/{pose_type}"] = getattr(view, pose_type)
        self._writer.submit_job(self._write_images, images)

        for name, value in frame_row.items():
            self._table_blocks[name].append(np.array([value]))
        actors = pair.actors.copy()
        actors["frame"] = self.frame_count
        for field_name in ACTOR_FIELD_NAMES:
            self._table_blocks[f"actors/{field_name}"].append(actors[field_name])
        self.frame_count += 1

    def end_sequence(self, info: SequenceInfo, opendrive: str | None) -> None:
        """End the open sequence with `info`. The first `opendrive` XML that is given for a town is stored."""
        for name, value in asdict(info).items():
            # str() converts a StrEnum, which h5py cannot store, to its value.
            block = np.array([str(value)], object) if isinstance(value, str) else np.array([value])
            self._table_blocks[f"sequences/{name}"].append(block)
        if opendrive is not None:
            self._opendrive_by_town.setdefault(info.town, opendrive)
        self.sequence_count += 1

    def append_recording(
        self,
        recording: Recording,
        sequence_infos: list[SequenceInfo],
        track_progress: Callable[[range], Iterable[int]] = iter,
    ) -> None:
        """Append all of `recording`, without recompressing its images.

        `sequence_infos` replace its own metadata. `track_progress` wraps the range of its frame indices.
        """
        image_names = recording.image_dataset_names
        for frame_index in track_progress(range(len(recording))):
            chunks = {name: recording.read_chunk(name, frame_index) for name in image_names}
            self._writer.submit_job(self._write_chunks, chunks)

        index_offsets = {"sequence": self.sequence_count, "actors/frame": self.frame_count}
        actor_table_names = [f"actors/{field_name}" for field_name in ACTOR_FIELD_NAMES]
        for name in (*FRAME_TABLE_NAMES, *actor_table_names):
            block = recording[name][:]
            if name in index_offsets:
                block = block + index_offsets[name]
            self._table_blocks[name].append(block)

        for info, source_town in zip(sequence_infos, recording.column("town"), strict=True):
            is_new_map = info.town not in self._opendrive_by_town and recording.has_map(source_town)
            self.end_sequence(info, recording.read_opendrive(source_town) if is_new_map else None)
        self.frame_count += len(recording)

    def commit(self, target_path: Path) -> None:
        """Write the tables, and rename the finished file to `target_path`."""
        self._writer.submit_job(self._write_metadata)
        self._writer.commit(target_path)

    def discard(self) -> None:
        """Release all resources and delete the temporary file. A committed file is kept."""
        self._writer.discard()

    def _write_images(self, file: h5py.File, images: dict[str, np.ndarray]) -> None:
        for name, image in images.items():
            _, image_type = name.split("/")
            stored_image = _round_depth_in_place(image) if image_type in DEPTH_IMAGE_TYPES else image
            self._write_chunks(file, {name: encode_chunk(stored_image)})

    def _write_chunks(self, file: h5py.File, chunks: dict[str, ImageChunk]) -> None:
        for name, chunk in chunks.items():
            if name not in self._image_datasets:
                self._image_datasets[name] = create_image_dataset(file, name, chunk.shape, chunk.dtype)
            append_chunk(self._image_datasets[name], chunk)

    def _write_metadata(self, file: h5py.File) -> None:
        file.attrs.update(
            format_version=FORMAT_VERSION,
            simulator=str(self._header.simulator),
            simulator_version=self._header.simulator_version,
            settings=json.dumps(self._header.settings),
        )
        file["K"] = self._header.intrinsics
        for town, opendrive in self._opendrive_by_town.items():
            xml_bytes = np.frombuffer(opendrive.encode(), np.uint8)
            file.create_dataset(f"maps/{town}", data=xml_bytes, compression=MAP_GZIP_LEVEL)
        for name, blocks in self._table_blocks.items():
            table = np.concatenate(blocks)
            file.create_dataset(name, data=table, dtype=h5py.string_dtype() if table.dtype == object else None)


def _round_depth_in_place(depth_m: np.ndarray) -> np.ndarray:
    """Round `depth_m` to multiples of `DEPTH_STEP_M`, and return it as float32."""
    depth_m /= DEPTH_STEP_M
    np.rint(depth_m, out=depth_m)
    depth_m *= DEPTH_STEP_M
    return depth_m.astype(np.float32, copy=False)
