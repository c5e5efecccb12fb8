"""The public PyTorch data set of recordings, for training loops outside this package."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dynafill.geometry.rigid_flow import compute_rigid_flow
from dynafill.recording import Recording
from dynafill.recording.labels import compute_dynamic_mask
from dynafill.recording.poses import world_from_camera
from dynafill.recording.schema import WORLDS

logger = logging.getLogger(__name__)

type PathLike = str | os.PathLike[str]

FLOW_DEPTH_NAME = "static/depth"


class RecordingDataset(Dataset[dict[str, Tensor]]):
    """A map-style data set of every clip of consecutive pairs in some recordings. docs/api.md lists a sample's keys.

    Each worker of a `DataLoader` reads the files itself, under any start method.

    Args:
        paths: The path of one recording, or those of several with the same image size.
        clip_length: The number of pairs T in a sample. A clip never spans two sequences.
        names: The image datasets to read, such as `["dynamic/rgb", "static/rgb"]`. The default is all that every
            recording has.
        flow: Whether to add the ground-truth optical flow of the static world, from each frame to the next.

    Raises:
        ValueError: An argument is invalid, or does not fit the recordings.
        DynaFillError: A recording is missing or damaged.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        clip_length: int = 1,
        *,
        names: Iterable[str] | None = None,
        flow: bool = False,
    ) -> None:
        if not np.issubdtype(type(clip_length), np.integer) or clip_length < 1:
            raise ValueError(f"clip_length must be a positive integer, got {clip_length!r}")
        path_list = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not path_list:
            raise ValueError("paths must name at least one recording, got none")

        # A spawned worker opens the paths again, possibly after a change of the working directory.
        self._recordings = [Recording(Path(path).absolute()) for path in path_list]
        self._clip_length = clip_length
        self._has_flow = flow
        self._names = _find_common_names(self._recordings) if names is None else _list_names(names, self._recordings)
        _validate_shapes(self._recordings, [FLOW_DEPTH_NAME, *self._names])
        self._clip_starts = _list_clip_starts(self._recordings, clip_length)

    def __len__(self) -> int:
        return len(self._clip_starts)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        recording_index, start, sequence_stop = self._clip_starts[index].tolist()
        recording = self._recordings[recording_index]
        frame_indices = range(start, start + self._clip_length)
        images = {name: [recording.read(name, frame) for frame in frame_indices] for name in self._names}

        arrays = {name: _stack_images(name, frames) for name, frames in images.items()}
        if "dynamic/semantics" in arrays:
            arrays["mask"] = compute_dynamic_mask(arrays["dynamic/semantics"])
        for world in WORLDS:
            poses = recording[f"{world}/pose"][start : frame_indices.stop]
            arrays[f"{world}/world_from_camera"] = world_from_camera(poses).astype(np.float32)
        if self._has_flow:
            arrays |= _compute_clip_flow(recording, frame_indices, sequence_stop, images.get(FLOW_DEPTH_NAME, []))
        arrays["intrinsics"] = recording.intrinsics.astype(np.float32)
        arrays["recording_index"] = np.array(recording_index)
        arrays["frame_index"] = np.array(frame_indices)
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


def _find_common_names(recordings: Sequence[Recording]) -> list[str]:
    name_sets = [set(recording.image_dataset_names) for recording in recordings]
    common_names = set.intersection(*name_sets)
    omitted_names = set.union(*name_sets) - common_names
    if omitted_names:
        logger.warning("Left out %s, which only some of the recordings have", ", ".join(sorted(omitted_names)))
    return sorted(common_names)


def _list_names(names: Iterable[str], recordings: Sequence[Recording]) -> list[str]:
    name_list = [names] if isinstance(names, str) else list(names)
    for recording in recordings:
        available_names = recording.image_dataset_names
        for name in name_list:
            if name not in available_names:
                raise ValueError(f"names must be among {', '.join(available_names)} of {recording.path}, got {name!r}")
    return name_list


def _validate_shapes(recordings: Sequence[Recording], names: Sequence[str]) -> None:
    """Raise `ValueError` unless the frames of each of `names` have one shape in all `recordings`, as a batch needs."""
    first_recording, *other_recordings = recordings
    for name in names:
        expected_shape = first_recording[name].shape[1:]
        for recording in other_recordings:
            if recording[name].shape[1:] != expected_shape:
                raise ValueError(
                    f"paths must have one shape of {name}, got {expected_shape} in {first_recording.path} "
                    f"and {recording[name].shape[1:]} in {recording.path}"
                )


def _list_clip_starts(recordings: Sequence[Recording], clip_length: int) -> np.ndarray:
    """Return a row [N, 3] for each clip: its recording's index, its first frame, and the stop of its sequence."""
    sequences = [(index, frames) for index, recording in enumerate(recordings) for frames in recording.sequences]
    max_length = max(len(frames) for _, frames in sequences)
    if clip_length > max_length:
        raise ValueError(f"clip_length must be at most {max_length}, the longest sequence, got {clip_length}")
    rows = []
    for recording_index, frames in sequences:
        starts = np.arange(frames.start, frames.stop - clip_length + 1)
        rows.append(np.column_stack(np.broadcast_arrays(recording_index, starts, frames.stop)))
    return np.concatenate(rows)


def _stack_images(name: str, frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return the `frames` of the dataset `name` as one array, in a layout and a type that PyTorch supports."""
    _, image_type = name.split("/")
    match image_type:
        case "rgb":
            channels_first = np.array([frame.transpose(2, 0, 1) for frame in frames])  # [T, 3, H, W]
            return np.divide(channels_first, 255, dtype=np.float32)
        case "lidar_points":
            return np.stack(frames)  # [T, P, 4]
        case "instances":
            return np.stack(frames)[:, None].view(np.int64)  # [T, 1, H, W]; few operators accept uint64
        case _:
            return np.stack(frames)[:, None]  # [T, 1, H, W]


def _compute_clip_flow(
    recording: Recording, frame_indices: range, sequence_stop: int, known_depths_m: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the static world's flow from each of `frame_indices` to the next frame before `sequence_stop`.

    `known_depths_m` holds the static depth of the first frames, as far as it has been read already.
    """
    needed_indices = range(frame_indices.start, min(frame_indices.stop + 1, sequence_stop))
    unread_indices = needed_indices[len(known_depths_m) :]
    depths_m = [*known_depths_m, *(recording.read(FLOW_DEPTH_NAME, frame) for frame in unread_indices)]
    poses = world_from_camera(recording["static/pose"][needed_indices.start : needed_indices.stop])

    flow_px = np.zeros((len(frame_indices), 2, *recording.size), np.float32)
    is_valid = np.zeros((len(frame_indices), 1, *recording.size), bool)
    for index in range(len(needed_indices) - 1):
        next_from_current = np.linalg.solve(poses[index + 1], poses[index])
        flow = compute_rigid_flow(depths_m[index], depths_m[index + 1], next_from_current, recording.intrinsics)
        flow_px[index] = flow.flow_px.transpose(2, 0, 1)
        is_valid[index] = flow.is_valid
    return {"static/flow": flow_px, "static/flow_valid": is_valid}
