"""The parts of a recording that an export writes, and what the exports share."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from carla_capture.errors import CaptureError
from dynafill.common.formatting import format_count
from dynafill.common.parallel import map_in_parallel
from dynafill.recording import Recording
from dynafill.recording.labels import compute_dynamic_mask
from dynafill.recording.poses import world_from_camera


class WorldSequence(NamedTuple):
    """The sequence `sequence_index` of `recording`, in one `world`."""

    recording: Recording
    sequence_index: int
    world: str

    @property
    def name(self) -> str:
        """The name of its directory, such as 000003-static."""
        return f"{self.sequence_index:06d}-{self.world}"

    @property
    def frame_indices(self) -> range:
        """The indices of its frames in the recording."""
        return self.recording.sequences[self.sequence_index]

    def read_rows(self, name: str) -> np.ndarray:
        """Return its rows of the dataset `name`, which has one row for each frame."""
        return self.recording[name][self.frame_indices.start : self.frame_indices.stop]

    def read_camera_poses(self) -> np.ndarray:
        """Return `world_from_camera` [N, 4, 4] of its frames."""
        return world_from_camera(self.read_rows(f"{self.world}/pose"))

    def read_image(self, image_type: str, frame_index: int) -> np.ndarray:
        """Return its world's `image_type`, such as `rgb`, at the recording's `frame_index`."""
        return self.recording.read(f"{self.world}/{image_type}", frame_index)

    def read_mask(self, frame_index: int) -> np.ndarray | None:
        """Return the mask [H, W] of the traffic at the recording's `frame_index`, or None in the static world."""
        return compute_dynamic_mask(self.read_image("semantics", frame_index)) if self.world == "dynamic" else None


def select_sequence_indices(recording: Recording, requested_indices: Sequence[int]) -> list[int]:
    """Return the distinct `requested_indices` in order, or the indices of all sequences of `recording` if empty."""
    sequence_count = len(recording.sequences)
    if max(requested_indices, default=0) >= sequence_count:
        raise CaptureError(
            f"--sequence counts from 0, and {recording.path} has {format_count(sequence_count, 'sequence')}, "
            f"got {max(requested_indices)}"
        )
    return sorted(set(requested_indices or range(sequence_count)))


@contextmanager
def map_frames[Result](
    function: Callable[[WorldSequence, int], Result], sequences: Sequence[WorldSequence]
) -> Generator[Iterator[Result]]:
    """Yield the results of `function(sequence, frame_index)` for all frames of `sequences`, under one progress bar.

    The calls run on threads, which have stopped when the block ends, so that none writes into a removed directory.
    """
    frames = [(sequence, frame_index) for sequence in sequences for frame_index in sequence.frame_indices]
    with closing(map_in_parallel(lambda frame: function(*frame), frames, "Exporting", unit="frames")) as results:
        yield results


def write_frame_files(
    directory: Path,
    encode_frame: Callable[[WorldSequence, int], dict[str, bytes]],
    sequences: Sequence[WorldSequence],
) -> None:
    """Write the files that `encode_frame(sequence, frame_index)` returns for `sequences` under `directory`."""

    def write_frame(sequence: WorldSequence, frame_index: int) -> None:
        write_files(directory, encode_frame(sequence, frame_index))

    with map_frames(write_frame, sequences) as results:
        for _ in results:
            pass


def write_files(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files`, which are keyed by their paths relative to `directory`, and create their parent directories."""
    for relative_path, data in files.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def describe_sequences(sequences: Sequence[WorldSequence]) -> str:
    """Return a phrase with the numbers of frames and of `sequences`, and their worlds."""
    frame_indices = {sequence.sequence_index: sequence.frame_indices for sequence in sequences}
    frame_count = sum(map(len, frame_indices.values()))
    worlds = {sequence.world for sequence in sequences}
    sequence_phrase = format_count(len(frame_indices), "sequence")
    if len(worlds) > 1:
        return f"{format_count(frame_count, 'pair')} in {sequence_phrase}, each with and without traffic"
    return f"{format_count(frame_count, 'frame')} of the {worlds.pop()} world in {sequence_phrase}"
