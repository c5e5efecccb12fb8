"""Failure scenarios for `RecordingWriter` that need their own process: `python -m <this module> SCENARIO DIRECTORY`."""

import itertools
import os
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

from dynafill.recording import RecordingError
from tests.support.recordings import read_datasets
from tests.support.synthetic_recordings import LARGE_SIZE, OPENDRIVE, SEQUENCE_INFO, create_large_pair, create_writer

FILE_SYSTEM_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir")


def kill_join_at_every_step(directory):
    """Join `a.h5` in copies of `directory` named `<directory>-<n>`, killing the n-th join at its n-th step."""
    for kill_step in itertools.count():
        copy_directory = Path(shutil.copytree(directory, f"{directory}-{kill_step}"))
        if os.fork() == 0:
            _join_until_killed(copy_directory / "a.h5", kill_step)
        _, wait_status = os.wait()
        exit_code = os.waitstatus_to_exitcode(wait_status)
        if exit_code != -signal.SIGKILL:
            sys.exit(exit_code)


def _join_until_killed(path, kill_step):
    writer = create_writer(path)
    step_counter = itertools.count()

    def count_step():
        if next(step_counter) == kill_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def count_file_system_event(event, _arguments):
        if event in FILE_SYSTEM_EVENTS:
            count_step()

    def count_sources(source_paths):
        for source_path in source_paths:
            count_step()
            yield source_path

    sys.addaudithook(count_file_system_event)
    writer.close(count_sources)
    os._exit(0)


def write_on_full_disk(directory):
    """Fill the small file system at `directory` at each stage of writing, and check that nothing finished is lost."""
    path = directory / "a.h5"
    filler_path = directory / "filler"
    pair = create_large_pair()
    writer = create_writer(path, LARGE_SIZE, LARGE_SIZE)

    def fill_disk(free_bytes):
        filler_path.unlink(missing_ok=True)
        filler_path.write_bytes(bytes(shutil.disk_usage(directory).free - free_bytes))

    def fill_disk_during_join(free_bytes, source_paths):
        fill_disk(free_bytes)
        return source_paths

    def add_sequence(frame_count):
        for _ in range(frame_count):
            writer.add_pair(pair)
        writer.end_sequence(SEQUENCE_INFO, OPENDRIVE)

    def assert_write_fails(expected_message, function, *arguments):
        with pytest.raises(RecordingError, match=expected_message) as caught:
            function(*arguments)
        assert "\n" not in str(caught.value)
        assert list(directory.rglob("*.tmp")) == []
        assert writer.frame_count == 5
        assert writer.open_frame_count == 0
        assert writer.sequence_count == 2
        assert len(writer.source_paths) == 2
        assert writer.stored_bytes == sum(source_path.stat().st_size for source_path in writer.source_paths)

    add_sequence(2)
    add_sequence(3)
    # The disk fills up in the images, and then in the tables.
    for free_bytes in range(0, writer.source_paths[0].stat().st_size - 4096, 24_576):
        fill_disk(free_bytes)
        assert_write_fails("No space left", add_sequence, 2)
    assert_write_fails("No space left", add_sequence, 20)  # `add_pair` raises this one.
    assert_write_fails("too full to join", writer.close)
    for free_bytes in (0, 300_000, writer.stored_bytes - 150_000):
        filler_path.unlink()
        assert_write_fails("No space left", writer.close, partial(fill_disk_during_join, free_bytes))

    filler_path.unlink()
    add_sequence(1)
    writer.close()
    datasets = read_datasets(path)
    assert datasets["sequence"].tolist() == [0, 0, 1, 1, 1, 2]
    assert (datasets["static/rgb"] == pair.static.rgb).all()
    assert list(directory.iterdir()) == [path]
    assert writer.stored_bytes == path.stat().st_size


SCENARIOS = {"killed-join": kill_join_at_every_step, "full-disk": write_on_full_disk}

if __name__ == "__main__":
    SCENARIOS[sys.argv[1]](Path(sys.argv[2]))
