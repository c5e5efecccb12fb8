"""Opens and reads recordings."""

import json
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import MISSING, fields
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from dynafill.common.format_versions import validate_format_version
from dynafill.geometry.camera import HALF_PIXEL_OFFSET
from dynafill.recording.chunk_codec import ImageChunk, decode_chunk, encode_chunk, has_direct_chunks, read_chunk
from dynafill.recording.errors import RecordingError
from dynafill.recording.schema import (
    FORMAT_VERSION,
    FRAME_TABLE_NAMES,
    IMAGE_TYPES,
    REQUIRED_IMAGE_TYPES,
    SENSOR_IMAGE_TYPES,
    WORLDS,
    SequenceInfo,
    get_parts_directory,
)

# A file that was written before one of these columns existed reads as if it held the default.
_COLUMN_DEFAULTS = {field.name: field.default for field in fields(SequenceInfo) if field.default is not MISSING}


class Recording:
    """The validated, read-only recording at `path`.

    `len(recording)` is its frame count, and `recording["static/rgb"]` is the HDF5 dataset of that name. A missing or
    damaged file raises `RecordingError`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.file = _open_hdf5_file(self.path)
        self._datasets: dict[str, h5py.Dataset] = {}
        self._has_direct_chunks: dict[str, bool] = {}
        self._validate_format_version()
        self._validate_frame_counts()

    def __getitem__(self, name: str) -> h5py.Dataset:
        if name not in self._datasets:
            with self._report_damage(name):
                if name not in self.file:
                    raise RecordingError(f"{self.path} is incomplete: it has no {name}")
                self._datasets[name] = self.file[name]
        return self._datasets[name]

    def __len__(self) -> int:
        return len(self["sequence"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple:
        """Pickle the path alone, so that another process opens its own handle."""
        return Recording, (self.path,)

    @property
    def settings(self) -> dict[str, Any]:
        """The configuration that the recording was captured with."""
        return json.loads(self.file.attrs["settings"])

    @property
    def is_unpaired(self) -> bool:
        """Whether the static world is a model's output, generated for fine-tuning."""
        return self.settings.get("unpaired", False)

    @property
    def simulator(self) -> str:
        """The name of the simulator, or `imported`."""
        return self.file.attrs["simulator"]

    @property
    def simulator_version(self) -> str:
        """The version that the simulator reported."""
        return self.file.attrs["simulator_version"]

    @cached_property
    def image_dataset_names(self) -> list[str]:
        """The names of the image datasets that the file has."""
        names = [f"{world}/{image_type}" for world in WORLDS for image_type in IMAGE_TYPES]
        return [name for name in names if name in self.file]

    @property
    def sensors(self) -> list[str]:
        """The optional sensors whose datasets the file has, of `instances` and `lidar`."""
        return [name for name, image_types in SENSOR_IMAGE_TYPES.items() if f"dynamic/{image_types[0]}" in self.file]

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the images."""
        return self["static/depth"].shape[1:]

    @property
    def fov_deg(self) -> float:
        """The horizontal field of view."""
        _, width = self.size
        focal_length_px = self.intrinsics[0, 0]
        return float(np.degrees(2 * np.arctan(width / 2 / focal_length_px)))

    @cached_property
    def intrinsics(self) -> np.ndarray:
        """The [3, 3] intrinsics in OpenCV's convention, in which the center of pixel i has coordinate i."""
        return self["K"][:] - HALF_PIXEL_OFFSET

    @cached_property
    def sequences(self) -> list[range]:
        """The frame indices of each sequence."""
        sequence_indices = self["sequence"][:]
        start_indices = np.flatnonzero(np.diff(sequence_indices)) + 1
        boundaries = [0, *start_indices.tolist(), len(self)]
        return [range(start, stop) for start, stop in pairwise(boundaries)]

    @cached_property
    def sequence_infos(self) -> list[SequenceInfo]:
        """The metadata of each sequence."""
        columns = [self.column(field.name) for field in fields(SequenceInfo)]
        return [SequenceInfo(*row) for row in zip(*columns)]

    def read(self, name: str, frame: int) -> np.ndarray:
        """Return the image at index `frame` of the dataset `name`, like `recording[name][frame]` but faster."""
        with self._report_damage(name, frame):
            chunk = self._read_direct_chunk(name, frame)
            return self[name][frame] if chunk is None else decode_chunk(chunk)

    def read_lidar_points(self, world: str, frame: int) -> np.ndarray:
        """Return the LiDAR returns [P, 4] of `world` at index `frame`, without the dataset's padding.

        The columns are x (forward), y (right) and z (up) in meters from the camera, and the intensity.
        """
        padded_points = self.read(f"{world}/lidar_points", frame)
        return padded_points[padded_points.any(axis=1)]

    def read_chunk(self, name: str, frame_index: int) -> ImageChunk:
        """Return the image at `frame_index` of the dataset `name`, compressed as this package stores it."""
        with self._report_damage(name, frame_index):
            chunk = self._read_direct_chunk(name, frame_index)
            return encode_chunk(self[name][frame_index]) if chunk is None else chunk

    def column(self, name: str) -> list:
        """Return each sequence's value of the `SequenceInfo` field `name`."""
        dataset_name = f"sequences/{name}"
        if name in _COLUMN_DEFAULTS and dataset_name not in self.file:
            return [_COLUMN_DEFAULTS[name]] * len(self.sequences)
        dataset = self[dataset_name]
        values = dataset.asstr()[:] if dataset.dtype == object else dataset[:]
        return values.tolist()

    def has_map(self, town: str) -> bool:
        """Return whether the recording stores the OpenDRIVE map of `town`."""
        return f"maps/{town}" in self.file

    def read_opendrive(self, town: str) -> str:
        """Return the OpenDRIVE XML of `town`."""
        return self[f"maps/{town}"][:].tobytes().decode()

    def close(self) -> None:
        """Close the HDF5 file."""
        self.file.close()

    def _validate_format_version(self) -> None:
        with self._report_damage("its header"):
            version = self.file.attrs.get("format_version")
        if version is None:
            raise RecordingError(f"{self.path} is not a DynaFill recording: it has no format_version")
        validate_format_version(self.path, version, FORMAT_VERSION, error_type=RecordingError)

    def _validate_frame_counts(self) -> None:
        image_names = [f"{world}/{image_type}" for world in WORLDS for image_type in REQUIRED_IMAGE_TYPES]
        frame_count = len(self)
        if frame_count == 0:
            raise RecordingError(f"{self.path} is damaged: it has no frames")
        with self._report_damage("its list of datasets"):
            image_names += self.image_dataset_names
            has_lidar = "lidar" in self.sensors
        if has_lidar:
            image_names += [f"{world}/{image_type}" for world in WORLDS for image_type in SENSOR_IMAGE_TYPES["lidar"]]
        for name in (*image_names, *FRAME_TABLE_NAMES):
            if len(self[name]) != frame_count:
                raise RecordingError(f"{self.path} is damaged: {name} has {len(self[name])} frames of {frame_count}")

    def _read_direct_chunk(self, name: str, frame_index: int) -> ImageChunk | None:
        """Return the stored chunk, or None if only h5py can decode it."""
        dataset = self[name]
        if name not in self._has_direct_chunks:
            self._has_direct_chunks[name] = has_direct_chunks(dataset)
        if not self._has_direct_chunks[name]:
            return None
        non_negative_index = range(len(dataset))[frame_index]  # Raises IndexError like a list.
        return read_chunk(dataset, non_negative_index)

    @contextmanager
    def _report_damage(self, part_name: str, frame_index: int | None = None) -> Generator[None]:
        """Convert the exceptions that h5py raises for a corrupt file to `RecordingError`."""
        try:
            yield
        except (OSError, RuntimeError, ValueError, KeyError):
            location = "" if frame_index is None else f" at frame {frame_index}"
            raise RecordingError(f"{self.path} is damaged: {part_name} cannot be read{location}") from None


def _open_hdf5_file(path: Path) -> h5py.File:
    if not path.is_file():
        if path.name and get_parts_directory(path).is_dir():
            raise RecordingError(
                f"{path} is unfinished, and its sequences are in {get_parts_directory(path)}: "
                "if its capture is no longer running, repeat the same `carla-capture run` command to finish it"
            )
        raise RecordingError(f"{path}: no such file")
    try:
        return h5py.File(path, "r", rdcc_nbytes=0)  # A chunk is a whole image, so a chunk cache would only copy it.
    except OSError as error:
        cause = "is truncated" if "truncated" in str(error) else "cannot be read as HDF5"
        raise RecordingError(f"{path} {cause}") from None
