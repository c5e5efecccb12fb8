"""Decides which frames of the user's files a run trains on, and which it validates on."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

import msgspec

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_dataset import DepthDataset
from dynafill.datasets.splits import (
    EVALUATION_SPLITS,
    TRAINING_SPLITS,
    ClipSplit,
    find_split_directories,
    find_split_directory,
    split_by_sequence,
    split_by_street,
    split_by_time,
)
from dynafill.recording import Recording
from dynafill.runs.data_overlap import SequenceIndex
from dynafill.runs.data_selection import DataSelection, open_dataset
from dynafill.runs.fingerprints import SourceDataset
from dynafill.runs.run_directory import RunManifest

type DataSelections = tuple[DataSelection, ...]


def select_data(
    training_paths: Sequence[Path], validation_paths: Sequence[Path]
) -> tuple[DataSelections, DataSelections]:
    """Return the selections for training and for validation.

    Without `validation_paths`, some frames of `training_paths` are held out.
    """
    training_datasets = _open_datasets(training_paths, TRAINING_SPLITS)
    validation_datasets = _open_datasets(validation_paths, EVALUATION_SPLITS)
    if validation_datasets:
        training_clips = {dataset: dataset.sequences for dataset in training_datasets}
        validation_clips = {dataset: dataset.sequences for dataset in validation_datasets}
        remedy = "omit --val-h5 to hold out some of the training frames, or give other data"
    else:
        splits = _split_datasets(training_datasets)
        training_clips = {dataset: split.training for dataset, split in splits.items()}
        validation_clips = {dataset: split.validation for dataset, split in splits.items() if split.validation}
        remedy = "give only one of them"

    training = _select_clips(training_clips)
    for dataset, clips in validation_clips.items():
        candidates = training
        if not validation_datasets:  # The split has separated the frames within each dataset.
            candidates = tuple(selection for selection in training if selection.path != str(dataset.path.resolve()))
        overlap = SequenceIndex(dataset).find_overlap(candidates, set(chain.from_iterable(clips)))
        if overlap:
            raise DynaFillError(
                f"{dataset.path} has validation frames that are trained on too, in {overlap.path}: {remedy}"
            )
    return training, _select_clips(validation_clips)


def relocate_data(manifest: RunManifest, paths: Iterable[Path]) -> RunManifest:
    """Return `manifest` with its selections pointing to the datasets at `paths`, each of which must be one of its.

    The root of a dataset stands for its training split and its evaluation split.
    """
    training = list(manifest.training)
    validation = list(manifest.validation)
    for path in paths:
        datasets = [open_dataset(split_path) for split_path in find_split_directories(path)]
        if not any(selection.matches_dataset(dataset) for selection in training + validation for dataset in datasets):
            raise DynaFillError(f"{path} is not a recording that this run was started with")
        for dataset in datasets:
            training = [_relocate_selection(selection, dataset) for selection in training]
            validation = [_relocate_selection(selection, dataset) for selection in validation]
    return msgspec.structs.replace(manifest, training=tuple(training), validation=tuple(validation))


def _relocate_selection(selection: DataSelection, dataset: SourceDataset) -> DataSelection:
    if not selection.matches_dataset(dataset):
        return selection
    return msgspec.structs.replace(selection, path=str(dataset.path.resolve()))


def _open_datasets(paths: Iterable[Path], split_names: tuple[str, ...]) -> list[SourceDataset]:
    unique_paths = dict.fromkeys(path.resolve() for path in paths)
    return [open_dataset(find_split_directory(path, split_names)) for path in unique_paths]


def _split_datasets(datasets: Sequence[SourceDataset]) -> dict[SourceDataset, ClipSplit]:
    recordings = [dataset for dataset in datasets if isinstance(dataset, Recording)]
    unpaired_recordings = [recording for recording in recordings if recording.is_unpaired]
    splits: dict[SourceDataset, ClipSplit]
    if unpaired_recordings:  # Only the footage is validated on, because the model is being tuned for it.
        splits = {dataset: ClipSplit(dataset.sequences, []) for dataset in datasets}
        for recording in unpaired_recordings:
            splits[recording] = split_by_time(recording)
        return splits
    splits = {dataset: split_by_sequence(dataset) for dataset in datasets if isinstance(dataset, DepthDataset)}
    if recordings:
        splits.update(zip(recordings, split_by_street(recordings), strict=True))
    return splits


def _select_clips(clips_by_dataset: Mapping[SourceDataset, list[range]]) -> DataSelections:
    return tuple(DataSelection.from_clips(dataset, clips) for dataset, clips in clips_by_dataset.items() if clips)
