"""Appends to a recording so that no crash or full disk damages its finished sequences.

Appending to an HDF5 file in place is not safe. Each sequence is therefore written beside the output as a small
recording, called a part. Closing joins the parts into a new file, which replaces the old one atomically.
"""

import math
import shutil
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path

from dynafill.common.files import sync_directory
from dynafill.recording.builder import RecordingBuilder, RecordingHeader
from dynafill.recording.errors import RecordingError
from dynafill.recording.reader import Recording
from dynafill.recording.schema import FramePair, SequenceInfo, get_parts_directory

PART_FILE_PATTERN = "[0-9]" * 6 + ".h5"  # A part is named after its sequence index.

# The joined file needs the size of its sources, plus a margin for HDF5's metadata.
JOIN_SIZE_FACTOR = 1.02
JOIN_MARGIN_BYTES = 2**20


class RecordingWriter:
    """Adds sequences with `header` to the recording at `path`, after those that it and its parts already hold.

    A sequence is durable once `end_sequence` returns. When the disk fails, `add_pair`, `end_sequence` or `close` drops
    the open sequence and raises `RecordingError`. The writer can continue once there is free space.

    Attributes:
        source_paths: The files that hold the finished sequences, in order.
        stored_bytes: The total size of those files.
        sequence_count: The number of finished sequences.
    """

    def __init__(self, path: Path, header: RecordingHeader) -> None:
        self.path = path
        self.source_paths = list_stored_files(path)
        self.stored_bytes = sum(source_path.stat().st_size for source_path in self.source_paths)
        self.sequence_count = 0
        self._stored_frame_count = 0
        self._header = header
        self._parts_directory = get_parts_directory(path)
        self._open_part: RecordingBuilder | None = None
        for source_path in self.source_paths:
            with Recording(source_path) as recording:
                self._stored_frame_count += len(recording)
                self.sequence_count += len(recording.sequences)
        self._remove_stale_files()

    @property
    def open_frame_count(self) -> int:
        """The number of frames in the open sequence."""
        return 0 if self._open_part is None else self._open_part.frame_count

    @property
    def frame_count(self) -> int:
        """The number of frames in the finished sequences and the open one."""
        return self._stored_frame_count + self.open_frame_count

    def add_pair(self, pair: FramePair) -> None:
        """Append `pair` to the open sequence, starting one if there is none."""
        with self._handle_write_failure():
            if self._open_part is None:
                self._create_parts_directory()
                self._open_part = RecordingBuilder(self._parts_directory / "open.tmp", self._header)
            self._open_part.add_pair(pair)

    def end_sequence(self, info: SequenceInfo, opendrive: str) -> None:
        """Store the open sequence, if there is one, with its `info` and the `opendrive` XML of its town."""
        if self._open_part is None:
            return
        part_path = self._parts_directory / f"{self.sequence_count:06d}.h5"
        with self._handle_write_failure():
            self._open_part.end_sequence(info, opendrive)
            self._open_part.commit(part_path)
            self.stored_bytes += part_path.stat().st_size
            self._stored_frame_count += self._open_part.frame_count
            self.sequence_count += 1
            self.source_paths.append(part_path)
        self._discard_open_part()

    def close(self, track_progress: Callable[[list[Path]], Iterable[Path]] = iter) -> None:
        """Drop the open sequence, and join the finished ones into `path`. `track_progress` wraps the source paths."""
        self._discard_open_part()
        # Ctrl-C may have arrived between the rename of a part and its bookkeeping.
        self.source_paths = list_stored_files(self.path)
        if any(source_path != self.path for source_path in self.source_paths):
            self._validate_free_space()
            self._join_sources(track_progress)
        self._remove_stale_files()

    def _create_parts_directory(self) -> None:
        if not self._parts_directory.is_dir():
            self._parts_directory.mkdir()
            sync_directory(self.path.parent)

    def _validate_free_space(self) -> None:
        required_bytes = self.stored_bytes * JOIN_SIZE_FACTOR + JOIN_MARGIN_BYTES
        free_bytes = shutil.disk_usage(self._parts_directory).free
        if free_bytes < required_bytes:
            missing_mb = math.ceil((required_bytes - free_bytes) / 1e6)
            raise RecordingError(
                f"the disk is too full to join {self._parts_directory}, which keeps the finished sequences: "
                f"free {missing_mb:,} MB more and run again"
            )

    def _join_sources(self, track_progress: Callable[[list[Path]], Iterable[Path]]) -> None:
        temporary_path = self._parts_directory / "joined.tmp"
        with self._handle_write_failure(), RecordingBuilder(temporary_path, self._header) as builder:
            for source_path in track_progress(self.source_paths):
                with Recording(source_path) as recording:
                    builder.append_recording(recording, recording.sequence_infos)
            builder.commit(self.path)
        self.source_paths = [self.path]
        self.stored_bytes = self.path.stat().st_size
        self.sequence_count = builder.sequence_count
        self._stored_frame_count = builder.frame_count

    @contextmanager
    def _handle_write_failure(self) -> Generator[None]:
        """Drop the open sequence on any exception, and convert `OSError` to `RecordingError`."""
        try:
            yield
        except OSError as error:
            self._discard_open_part()
            raise RecordingError(
                f"cannot write {self.path}: {error.strerror or error}. The finished sequences are kept; "
                "free space on the disk, or repair it, and run again"
            ) from None
        except BaseException:
            self._discard_open_part()
            raise

    def _discard_open_part(self) -> None:
        open_part = self._open_part
        self._open_part = None
        if open_part is not None:
            open_part.discard()

    def _remove_stale_files(self) -> None:
        """Delete temporary files and parts that have been joined, and the parts directory if it is then empty."""
        candidate_paths = {*self._parts_directory.glob(PART_FILE_PATTERN), *self._parts_directory.glob("*.tmp")}
        for stale_path in candidate_paths.difference(self.source_paths):
            stale_path.unlink()
        with suppress(OSError):
            self._parts_directory.rmdir()


def list_stored_files(path: Path) -> list[Path]:
    """Return the recording at `path`, if it exists, followed by the parts that have not been joined to it."""
    stored_paths = []
    joined_count = 0
    if path.exists():
        with Recording(path) as recording:
            joined_count = len(recording.sequences)
        stored_paths.append(path)

    # A crash just after a join leaves parts that the file already holds.
    parts_directory = get_parts_directory(path)
    all_part_paths = sorted(parts_directory.glob(PART_FILE_PATTERN))
    part_paths = [part_path for part_path in all_part_paths if int(part_path.stem) >= joined_count]
    if part_paths and int(part_paths[-1].stem) != joined_count + len(part_paths) - 1:
        raise RecordingError(
            f"{parts_directory} continues sequences that are missing: restore {path}, or move the directory away"
        )
    return stored_paths + part_paths
