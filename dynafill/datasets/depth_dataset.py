"""The sources of depth samples with ground truth: a directory in a benchmark's layout, or a recording."""

from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_samples import DepthEntry, DepthSample
from dynafill.datasets.frame_sequence import format_frame_name
from dynafill.datasets.paired_frames import PairedDataset
from dynafill.datasets.registry import list_depth_entries
from dynafill.image.resize import downsample_sparse_depth
from dynafill.recording import Recording


class DepthDataset:
    """The samples in `directory`, which may have any registered layout with ground truth.

    Attributes:
        sequences: The range of sample indices of each drive or scene.
    """

    is_unpaired = False  # As for a recording: its targets are ground truth.

    def __init__(self, directory: Path) -> None:
        self.path = directory
        self.entries = list_depth_entries(directory)
        self.sequences = _find_group_ranges(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def fingerprint_bytes(self) -> bytes:
        """Bytes that identify the dataset independently of its path. Stored runs hold their hash."""
        names = " ".join(f"{entry.group}/{entry.name}" for entry in self.entries)
        return names.encode() + self.read_sample(0).target_depth_m.tobytes()

    def read_sample(self, frame_index: int) -> DepthSample:
        """Read the sample at `frame_index`."""
        return self.entries[frame_index].read_sample()

    def get_pose(self, _frame_index: int) -> None:
        """Return None, because these layouts have no poses."""
        return None


class RecordedDepthDataset:
    """The frames of `world` in `recording`, downsampled to `max_width` pixels if they are wider.

    Attributes:
        has_lidar: Whether the samples have recorded sparse depth. Otherwise, a sensor has to be simulated.
    """

    def __init__(self, recording: Recording, max_width: int | None = None, world: str = "dynamic") -> None:
        self._pairs = PairedDataset(recording, max_width)
        self._world = world
        self.has_lidar = f"{world}/lidar_depth" in recording.image_dataset_names

    def read_sample(self, frame_index: int) -> DepthSample:
        """Read the sample at `frame_index`, whose ground truth is dense."""
        return DepthSample(
            name=format_frame_name(frame_index),
            rgb=self._pairs.read_image(f"{self._world}/rgb", frame_index),
            target_depth_m=self._pairs.read_image(f"{self._world}/depth", frame_index),
            sparse_depth_m=self._read_lidar_depth(frame_index) if self.has_lidar else None,
            intrinsics=self._pairs.intrinsics,
            static_depth_m=self._pairs.read_image("static/depth", frame_index),
        )

    def get_pose(self, frame_index: int) -> np.ndarray:
        """Return `world_from_camera` [4, 4] at `frame_index`."""
        return self._pairs.get_pose(frame_index)

    def read_classes(self, frame_index: int) -> np.ndarray:
        """Read the class IDs [H, W] at `frame_index`."""
        return self._pairs.read_image(f"{self._world}/semantics", frame_index)

    def _read_lidar_depth(self, frame_index: int) -> np.ndarray:
        lidar_depth_m = self._pairs.recording.read(f"{self._world}/lidar_depth", frame_index)
        return downsample_sparse_depth(lidar_depth_m, self._pairs.size)


type DepthSource = DepthDataset | RecordedDepthDataset


def create_depth_source(dataset: Recording | DepthDataset, max_width: int | None) -> DepthSource:
    """Return the samples of `dataset`. `max_width` downsamples a recording, and must be None for a `DepthDataset`."""
    if isinstance(dataset, Recording):
        return RecordedDepthDataset(dataset, max_width)
    if max_width:
        raise DynaFillError(f"--size {max_width} applies only to recordings: {dataset.path} cannot be resized")
    return dataset


def _find_group_ranges(entries: list[DepthEntry]) -> list[range]:
    """Return the index range of each run of consecutive entries with the same group."""
    group_ranges = []
    start = 0
    for _, group_entries in groupby(entries, key=lambda entry: entry.group):
        stop = start + len(list(group_entries))
        group_ranges.append(range(start, stop))
        start = stop
    return group_ranges
