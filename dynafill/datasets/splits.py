"""Splits data into training and validation clips, and finds the predefined splits of a dataset."""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_dataset import DepthDataset
from dynafill.io.file_listing import find_child
from dynafill.recording import Recording
from dynafill.recording.schema import IMPORTED

# The directory names of predefined splits, in order of preference.
TRAINING_SPLITS = ("train",)
EVALUATION_SPLITS = ("val_selection_cropped", "val", "test")

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_OVERSHOOT = 1.5  # the held-out streets have at most this multiple of the target frame count
MAX_VALIDATION_UNDERSHOOT = 3  # and at least the target divided by this, or else the best single street is held out
MIN_SEPARATION_M = 15.0  # between any training frame and any validation frame
GRID_CELL_SIZE_M = 50.0  # grid cells replace streets in towns with imported frames, which have no street ids
TOWN_SEPARATION_M = 1e6  # along a fourth axis, so that frames of different towns are never neighbors

TEMPORAL_HOLDOUT_FRACTION = 0.15  # of the end of a recording; its first third separates training from validation

HOLDOUT_PERIOD = 10  # a depth dataset holds out one in this many sequences, or frames of a single sequence
FIRST_HELD_OUT_SEQUENCE = 1


class ClipSplit(NamedTuple):
    """The frame ranges of one recording or dataset for training, and those for validation."""

    training: list[range]
    validation: list[range]


def split_by_street(recordings: list[Recording]) -> list[ClipSplit]:
    """Return a split for each of `recordings` that holds out whole streets with about a tenth of all frames.

    A street is held out in both directions, on every pass and in every recording of its town.
    """
    town_ids = _get_town_ids(recordings)  # [N], over the frames of all recordings
    poses = np.concatenate([recording["dynamic/pose"][:] for recording in recordings])
    positions = np.column_stack([poses[:, :3], town_ids * TOWN_SEPARATION_M])  # [N, 4]
    street_keys = _get_street_keys(recordings, town_ids, positions)  # [N]
    unique_keys, frame_counts = np.unique(street_keys[street_keys >= 0], return_counts=True)

    held_out_indices = _select_streets(unique_keys, frame_counts, VALIDATION_FRACTION * len(town_ids))
    is_validation = np.isin(street_keys, unique_keys[held_out_indices])
    distances_m, _ = KDTree(positions[is_validation]).query(positions)
    is_training = distances_m > MIN_SEPARATION_M
    if len(unique_keys) < 2 or not is_validation.any() or not is_training.any():
        raise DynaFillError(
            f"too few streets to hold one out for validation ({len(unique_keys)} recorded): "
            "capture more frames, or set --val-h5"
        )

    splits = []
    start = 0
    for recording in recordings:
        frames = slice(start, start + len(recording))
        training_clips = _find_clips(recording, is_training[frames])
        validation_clips = _find_clips(recording, is_validation[frames])
        splits.append(ClipSplit(training_clips, validation_clips))
        start = frames.stop
    return splits


def _get_town_ids(recordings: list[Recording]) -> np.ndarray:
    """Return for each frame the index of its town among the sorted town names."""
    town_names = [name for recording in recordings for name in recording.column("town")]
    sequence_lengths = [len(sequence) for recording in recordings for sequence in recording.sequences]
    _, sequence_town_ids = np.unique(town_names, return_inverse=True)
    return sequence_town_ids.repeat(sequence_lengths)


def _get_street_keys(recordings: list[Recording], town_ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return for each frame a key that identifies its street across towns, or -1 in a junction."""
    recorded_street_ids = np.concatenate([recording["street"][:] for recording in recordings])
    _, cell_ids = np.unique(positions[:, :2] // GRID_CELL_SIZE_M, axis=0, return_inverse=True)
    is_imported = np.concatenate([np.full(len(recording), recording.simulator == IMPORTED) for recording in recordings])
    is_in_imported_town = np.isin(town_ids, town_ids[is_imported])
    street_ids = np.where(is_in_imported_town, cell_ids.ravel(), recorded_street_ids)
    return np.where(street_ids >= 0, town_ids << 32 | street_ids, -1)


def _select_streets(street_keys: np.ndarray, frame_counts: np.ndarray, target_count: float) -> list[int]:
    """Return the indices of streets that have about `target_count` frames in total.

    Streets are considered in a fixed pseudo-random order, and those that would overshoot the target are skipped.
    """
    shuffled_indices = sorted(range(len(street_keys)), key=lambda index: zlib.crc32(street_keys[index].tobytes()))
    selected_indices = []
    selected_count = 0
    for index in shuffled_indices:
        if selected_count >= target_count:
            break
        if selected_count + frame_counts[index] <= MAX_VALIDATION_OVERSHOOT * target_count:
            selected_indices.append(index)
            selected_count += frame_counts[index]

    if len(street_keys) > 1 and selected_count < target_count / MAX_VALIDATION_UNDERSHOOT:
        log_ratios = np.log(frame_counts / target_count)
        return [int(np.abs(log_ratios).argmin())]
    return selected_indices


def _find_clips(recording: Recording, is_selected: np.ndarray) -> list[range]:
    """Return the runs of consecutive selected frames within each sequence of `recording`."""
    clips = []
    for sequence in recording.sequences:
        is_boundary = np.diff(is_selected[sequence.start : sequence.stop], prepend=False, append=False)
        boundaries = np.flatnonzero(is_boundary) + sequence.start
        clips += [range(start, stop) for start, stop in boundaries.reshape(-1, 2).tolist()]
    return clips


def split_by_time(recording: Recording) -> ClipSplit:
    """Return a split that holds out the last tenth of `recording`, with a gap of unused frames before it."""
    training_stop = int(len(recording) * (1 - TEMPORAL_HOLDOUT_FRACTION))
    validation_start = int(len(recording) * (1 - TEMPORAL_HOLDOUT_FRACTION * 2 / 3))
    training = [range(sequence.start, min(sequence.stop, training_stop)) for sequence in recording.sequences]
    validation = [range(max(sequence.start, validation_start), sequence.stop) for sequence in recording.sequences]
    return ClipSplit([clip for clip in training if clip], [clip for clip in validation if clip])


def split_by_sequence(dataset: DepthDataset) -> ClipSplit:
    """Return a split that holds out every tenth sequence of `dataset`, or the last tenth of its only sequence."""
    if len(dataset.sequences) > 1:
        training = list(dataset.sequences)
        validation = training[FIRST_HELD_OUT_SEQUENCE::HOLDOUT_PERIOD]
        del training[FIRST_HELD_OUT_SEQUENCE::HOLDOUT_PERIOD]
        return ClipSplit(training, validation)

    frame_count = len(dataset)
    if frame_count < HOLDOUT_PERIOD:
        raise DynaFillError(
            f"{dataset.path} has too few frames to hold some out for validation "
            f"(expected at least {HOLDOUT_PERIOD}, got {frame_count}): set --val-data"
        )
    validation_start = frame_count - frame_count // HOLDOUT_PERIOD
    return ClipSplit([range(validation_start)], [range(validation_start, frame_count)])


def find_split_directory(path: Path, split_names: tuple[str, ...]) -> Path:
    """Return the directory of the first of `split_names` under the dataset root `path`, or `path` if it has no splits.

    A split's directory may have a prefix, as in nyu2_train/. `split_names` is `TRAINING_SPLITS` or `EVALUATION_SPLITS`.
    """
    split_directories = _list_split_directories(path)
    if not split_directories:
        return path
    for name in split_names:
        if name in split_directories:
            return split_directories[name]
    example = next(iter(split_directories.values()))
    raise DynaFillError(f"{path} has no {split_names[-1]}/ directory: specify the split to use, such as {example}")


def find_split_directories(path: Path) -> list[Path]:
    """Return the training and the evaluation split that the dataset root `path` has, or `path` if it has no splits."""
    available_names = _list_split_directories(path).keys()
    split_kinds = [names for names in (TRAINING_SPLITS, EVALUATION_SPLITS) if not available_names.isdisjoint(names)]
    return [find_split_directory(path, names) for names in split_kinds] or [path]


def _list_split_directories(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        return {}
    candidates = list(root.iterdir())
    kitti_selections = find_child(root, "depth_selection")
    if kitti_selections and kitti_selections.is_dir():
        candidates += kitti_selections.iterdir()

    split_directories = {}
    for candidate in sorted(candidates):
        for name in TRAINING_SPLITS + EVALUATION_SPLITS:
            if candidate.is_dir() and re.fullmatch(f"(.*[_ -])?{name}", candidate.name.lower()):
                split_directories[name] = candidate
    return split_directories
