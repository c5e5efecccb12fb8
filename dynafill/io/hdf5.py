"""Writes an HDF5 file that appears under its name complete and synced, or not at all.

HDF5 does not survive a failed write: it may crash the process, or drop both the error and the data. It therefore writes
through a file object that never fails, and on a dedicated thread, which Ctrl-C cannot interrupt.
"""

import io
import os
from collections.abc import Buffer, Callable, Generator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

import h5py

from dynafill.common.files import rename_durably
from dynafill.common.parallel import BoundedThreadPool

MAX_PENDING_JOB_COUNT = 4  # A job holds about one pair of frames, so this bounds the memory.
WRITEBACK_THRESHOLD_BYTES = 2**23


class _ErrorDeferringFile(io.FileIO):
    """A file that stores its first error in `error` instead of raising it, and drops every later write."""

    error: OSError | None = None
    _dirty_byte_count = 0

    def write(self, data: Buffer, /) -> int:
        view = memoryview(data)
        remaining = view
        try:
            while remaining and self.error is None:
                written_count = super().write(remaining)
                remaining = remaining[written_count:]
            self._start_writeback(len(view))
        except OSError as error:
            self.record_error(error.with_traceback(None))  # The traceback's frames would refer to HDF5's buffer.
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.record_error(error)
            return 0

    def record_error(self, error: OSError) -> None:
        """Store `error`, unless an earlier one is stored."""
        if self.error is None:
            self.error = error

    def _start_writeback(self, new_byte_count: int) -> None:
        """Start flushing dirty pages without waiting for them, which leaves little for the final sync."""
        self._dirty_byte_count += new_byte_count
        if self._dirty_byte_count > WRITEBACK_THRESHOLD_BYTES and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._dirty_byte_count = 0


class BackgroundHdf5Writer:
    """Builds an HDF5 file in `file`, a path or a descriptor that it closes, from jobs that run in order on a thread.

    A disk failure raises `OSError` from a later `submit_job` or from `finish_jobs`. Always call `discard` at the end,
    or use the writer as a context manager.
    """

    def __init__(self, file: Path | int) -> None:
        self._raw_file = _ErrorDeferringFile(file, "w+")
        self._pool = BoundedThreadPool[None](thread_count=1, max_pending_count=MAX_PENDING_JOB_COUNT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.discard()

    def submit_job(self, job: Callable[..., object], *arguments: object) -> None:
        """Queue `job(hdf5_file, *arguments)` to run after the earlier jobs."""
        with self._raise_disk_error():
            self._pool.submit_task(self._run_job, job, arguments)

    def finish_jobs(self) -> None:
        """Wait for the jobs, and complete the HDF5 file."""
        self.submit_job(h5py.File.close)
        with self._raise_disk_error():
            self._pool.collect_results()

    def discard(self) -> None:
        """Drop the unfinished jobs, stop the thread and close the file."""
        if not self._raw_file.closed:
            self._raw_file.record_error(OSError("the file was discarded"))  # Pending jobs are then skipped.
            with suppress(Exception):  # The failure of an earlier job no longer matters.
                self._pool.submit_task(lambda: self._hdf5_file.close())
        self._pool.close()
        self._raw_file.close()

    @cached_property
    def _hdf5_file(self) -> h5py.File:
        """The open file, which only the background thread may access."""
        return h5py.File(self._raw_file, "w", rdcc_nbytes=0)

    def _run_job(self, job: Callable[..., object], arguments: tuple[object, ...]) -> None:
        if self._raw_file.error is None:
            job(self._hdf5_file, *arguments)

    @contextmanager
    def _raise_disk_error(self) -> Generator[None]:
        """Raise the disk's error after the block, in place of any failure of a job that it may have caused."""
        try:
            yield
        except Exception:
            if self._raw_file.error is None:
                raise
        if self._raw_file.error is not None:
            raise self._raw_file.error


class AtomicHdf5Writer(BackgroundHdf5Writer):
    """Builds an HDF5 file at `temporary_path`, which `commit` renames and `discard` deletes."""

    def __init__(self, temporary_path: Path) -> None:
        super().__init__(temporary_path)
        self._temporary_path = temporary_path

    def commit(self, target_path: Path) -> None:
        """Finish the jobs, sync the file and rename it to `target_path`."""
        self.finish_jobs()
        os.fsync(self._raw_file.fileno())
        self._raw_file.close()
        rename_durably(self._temporary_path, target_path)

    def discard(self) -> None:
        """Stop the thread and delete the temporary file. A committed file is kept."""
        super().discard()
        self._temporary_path.unlink(missing_ok=True)
