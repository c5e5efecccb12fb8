"""Writes the directory of `carla-capture preview`, replacing only files of a preview of the same recording."""

import hashlib
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from carla_capture.recording_tools.visualization import plot_coverage, write_contact_sheet, write_preview_video
from dynafill.common.files import DEFAULT_REMEDY, OutputConflictError, write_file_atomically
from dynafill.common.locks import lock_output
from dynafill.common.signals import handle_interrupts
from dynafill.recording import Recording

SHEET_FILE_NAME = "sheet.png"
COVERAGE_FILE_NAME = "coverage.png"
VIDEO_FILE_NAME = "video.mp4"
RERUN_FILE_NAME = "scene.rrd"
FILE_NAMES = (SHEET_FILE_NAME, COVERAGE_FILE_NAME, VIDEO_FILE_NAME, RERUN_FILE_NAME)
CHECKSUMS_FILE_NAME = ".preview-checksums"  # a line for each file that a later preview may replace
STAGING_DIRECTORY_NAME = ".preview.partial"


def write_preview(recording: Recording, output_directory: Path, max_frame_count: int, use_rerun: bool) -> list[str]:
    """Write the preview of `recording` into `output_directory`, and return the names of its files.

    The video, and the Rerun file that `use_rerun` adds, have at most `max_frame_count` frames.
    """
    writers: dict[str, Callable[[Path], None]] = {
        SHEET_FILE_NAME: partial(write_contact_sheet, recording),
        COVERAGE_FILE_NAME: partial(plot_coverage, recording),
        VIDEO_FILE_NAME: partial(write_preview_video, recording, max_frame_count=max_frame_count),
    }
    if use_rerun:
        from carla_capture.recording_tools.rerun_preview import write_rerun_file  # It needs the `rerun` extra.

        writers[RERUN_FILE_NAME] = partial(write_rerun_file, recording, max_frame_count=max_frame_count)

    staging_directory = output_directory / STAGING_DIRECTORY_NAME
    with handle_interrupts(), lock_output(output_directory):
        checksums = _validate_existing_files(recording.path, output_directory, list(writers))
        try:
            staging_directory.mkdir(parents=True, exist_ok=True)  # A killed command may have left it.
            for name, write_file in writers.items():
                write_file(staging_directory / name)

            # The old checksums stay listed, so that a kill between the renames leaves only replaceable files.
            checksums += [_compute_checksum(recording.path, staging_directory / name) for name in writers]
            write_file_atomically(output_directory / CHECKSUMS_FILE_NAME, b"\n".join(checksums))
            for name in writers:
                (staging_directory / name).replace(output_directory / name)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
    return list(writers)


def _validate_existing_files(recording_path: Path, output_directory: Path, new_names: list[str]) -> list[bytes]:
    """Return the checksums of an earlier preview's files, or raise an error if another file has one of `new_names`."""
    checksums_path = output_directory / CHECKSUMS_FILE_NAME
    stored_checksums = checksums_path.read_bytes().split() if checksums_path.is_file() else []
    checksums = []
    for name in FILE_NAMES:
        path = output_directory / name
        if not path.exists():
            continue
        checksum = _compute_checksum(recording_path, path)
        if checksum in stored_checksums:
            checksums.append(checksum)
        elif name in new_names:
            raise OutputConflictError(
                f"{path} exists and is not from a preview of {recording_path}: delete it, or {DEFAULT_REMEDY}"
            )
    return checksums


def _compute_checksum(recording_path: Path, path: Path) -> bytes:
    """Return the hexadecimal SHA-256 of the absolute `recording_path` and the contents of `path`."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(os.fsencode(recording_path.resolve()))
    return digest.hexdigest().encode()
