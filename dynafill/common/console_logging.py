"""Prints the project's log records on the console."""

import logging
import sys
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress

PACKAGE_NAMES = ("dynafill", "carla_capture", "town_graphs")


class ConsoleHandler(logging.Handler):
    """Writes INFO records to stdout and more severe ones to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write the bare message of `record` and flush the stream."""
        from tqdm import tqdm  # Imported here to keep --help fast.

        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        message = self.format(record)
        # A closed terminal or a full disk must not end the command.
        # tqdm's lock is a semaphore of multiprocessing, which would leak if the command then replaced its process.
        with suppress(OSError), tqdm.external_write_mode(file=stream, nolock=True):
            try:
                stream.write(f"{message}\n")
            except UnicodeEncodeError as error:
                escaped_message = message.encode(error.encoding, "backslashreplace").decode(error.encoding)
                stream.write(f"{escaped_message}\n")
            stream.flush()


_HANDLER = ConsoleHandler()


@contextmanager
def log_to_console() -> Generator[None]:
    """Print the records of the project's loggers, from INFO upward, until the block ends. Blocks may be nested."""
    with ExitStack() as stack:
        for package_name in PACKAGE_NAMES:
            logger = logging.getLogger(package_name)
            if _HANDLER not in logger.handlers:
                stack.enter_context(_attach_handler(logger))
        yield


@contextmanager
def _attach_handler(logger: logging.Logger) -> Generator[None]:
    previous_level = logger.level
    previous_propagate = logger.propagate
    logger.addHandler(_HANDLER)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # A root handler that a library has installed would repeat each record.
    try:
        yield
    finally:
        logger.removeHandler(_HANDLER)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
