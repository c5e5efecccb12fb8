"""The log directory of a capture: the output of its servers and workers, and a timestamped list of failures."""

import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

logger = logging.getLogger(__name__)


class EventLog:
    """A context manager that creates `directory`, and on exit deletes its logs unless it holds an event."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._events_path = directory / "events.log"
        self._process_log_paths: set[Path] = set()
        self._scratch_directories: set[Path] = set()

    def __enter__(self) -> Self:
        self.directory.mkdir(exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        for scratch_directory in self._scratch_directories:
            shutil.rmtree(scratch_directory, ignore_errors=True)
        if self._events_path.exists():
            return
        for log_path in self._process_log_paths:
            log_path.unlink(missing_ok=True)
        with suppress(OSError):  # it holds other files
            self.directory.rmdir()

    def register_process_log(self, process_name: str) -> Path:
        """Return the path of the log file of `process_name`, and mark it for deletion on exit."""
        log_path = self.directory / f"{process_name}.log"
        self._process_log_paths.add(log_path)
        return log_path

    def reset_scratch_directory(self, name: str) -> Path:
        """Delete the subdirectory `name`, now and on exit, and return its path."""
        scratch_directory = self.directory / name
        shutil.rmtree(scratch_directory, ignore_errors=True)
        self._scratch_directories.add(scratch_directory)
        return scratch_directory

    def record_event(self, message: str) -> None:
        """Append `message` to events.log, and log it. A full disk or a closed terminal does not raise here."""
        timestamp = time.strftime("%Y-%m-%d %H:%M:%S")
        with suppress(OSError), self._events_path.open("a", encoding="utf-8") as events_file:
            events_file.write(f"{timestamp} {message}\n")
        logger.info(message)
