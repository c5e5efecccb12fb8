"""The files in the working directory of a workload, which bench.py and the earlier cases write, and their readers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from dynafill.datasets.paired_frames import PairedDataset, PairedFrame

MAP_PATH = Path("town.xodr")
TRAINING_CONFIG_PATH = Path("train.yaml")
RECORDING_PATH = Path("drive.h5")
VALIDATION_RECORDING_PATH = Path("validation.h5")
EXPORT_DIRECTORY = Path("exported")
SPARSE_DEPTH_DIRECTORY = Path("sparse")
LOCALIZATION_DIRECTORY = Path("localization")
PEER_OUTPUT_DIRECTORY = Path("peer")  # empty when a peer starts

IMAGE_SIZE_PX = 256
DEPTH_SCALE = 256  # units per meter in 16-bit depth images
SPARSE_DEPTH_FRACTION = 0.05  # of the pixels, about the density of KITTI's lidar
MAX_SPARSE_DEPTH_M = 120

TRAINING_BATCH_SIZE = 4
TRAINING_CROP_SIZE = (128, 192)  # height, width
FRAMES_PER_TRAINING_STEP = 15

# The slower tasks process every nth frame.
DEPTH_FRAME_STEP = 5
QUERY_FRAME_STEP = 5
SEGMENTATION_FRAME_STEP = 50


class FrameImages(NamedTuple):
    """The images of one frame, in the order of `DATASET_NAMES`."""

    rgb: np.ndarray  # [H, W, 3] uint8
    depth_m: np.ndarray  # [H, W] float32
    classes: np.ndarray  # [H, W] uint8
    static_rgb: np.ndarray
    static_depth_m: np.ndarray
    static_classes: np.ndarray


# The directory and the file suffix of each HDF5 dataset in `EXPORT_DIRECTORY`.
EXPORTED_FILES = {
    "dynamic/rgb": ("rgb/dynamic", ".png"),
    "dynamic/depth": ("depth/dynamic", ".npy"),
    "dynamic/semantics": ("semseg/dynamic", ".png"),
    "static/rgb": ("rgb/static", ".png"),
    "static/depth": ("depth/static", ".npy"),
    "static/semantics": ("semseg/static", ".png"),
}
DATASET_NAMES = tuple(EXPORTED_FILES)


def open_paired_dataset() -> PairedDataset:
    """Open the recording with DynaFill's reader, under the allocator setting that DynaFill's commands use."""
    from dynafill.common.allocator import raise_mmap_threshold
    from dynafill.datasets.paired_frames import PairedDataset
    from dynafill.recording import Recording

    raise_mmap_threshold()
    return PairedDataset(Recording(RECORDING_PATH))


def read_paired_frames(frame_step: int = 1) -> Iterator[PairedFrame]:
    """Return an iterator of every `frame_step`th frame of the recording, read by DynaFill."""
    dataset = open_paired_dataset()
    return (dataset[index] for index in range(0, len(dataset), frame_step))


def read_frames_with_h5py() -> Iterator[FrameImages]:
    """Yield every frame of the recording, read by h5py alone."""
    import h5py

    with h5py.File(RECORDING_PATH) as file:
        datasets = [file[name] for name in DATASET_NAMES]
        for index in range(len(datasets[0])):
            yield FrameImages._make(dataset[index] for dataset in datasets)


def count_frames(frame_step: int = 1) -> int:
    """Return the number of frames of the recording that `frame_step` selects."""
    import h5py

    with h5py.File(RECORDING_PATH) as file:
        return len(range(0, len(file[DATASET_NAMES[0]]), frame_step))


def list_exported_frames() -> list[str]:
    """Return the sorted names of the frames in `EXPORT_DIRECTORY`."""
    return sorted(path.stem for path in (EXPORT_DIRECTORY / "rgb/static").iterdir())


def read_exported_frame(frame_name: str, dataset_names: Sequence[str] = DATASET_NAMES) -> list[np.ndarray]:
    """Return the exported image of `frame_name` for each of `dataset_names`, read by OpenCV and NumPy."""
    import cv2

    images = []
    for dataset_name in dataset_names:
        directory, suffix = EXPORTED_FILES[dataset_name]
        path = str(EXPORT_DIRECTORY / directory / f"{frame_name}{suffix}")
        image = np.load(path) if suffix == ".npy" else cv2.imread(path, cv2.IMREAD_UNCHANGED)
        images.append(image)
    return images


def sample_sparse_depth(depth_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `depth_m` [H, W] at the pixels in range that `rng` selects, and 0 elsewhere."""
    is_selected = rng.random(depth_m.shape) < SPARSE_DEPTH_FRACTION
    return np.where(is_selected & (depth_m < MAX_SPARSE_DEPTH_M), depth_m, 0)


def read_depth_completion_inputs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the sparse depth [H, W] in meters and the colors [H, W, 3] of the frames for depth completion."""
    for frame in read_paired_frames(DEPTH_FRAME_STEP):
        rng = np.random.default_rng(frame.frame_index)
        yield sample_sparse_depth(frame.depth_m, rng), frame.rgb
