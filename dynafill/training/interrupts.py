"""Records Ctrl-C, `kill` and a closed terminal, so that training can stop at a step that it can resume from."""

import signal
import time
from contextlib import ExitStack
from types import FrameType
from typing import Self

from dynafill.common.signals import DEBOUNCE_INTERVAL_S, INTERRUPT_SIGNAL_NAMES

INTERRUPT_SIGNALS = tuple(getattr(signal, name) for name in INTERRUPT_SIGNAL_NAMES if hasattr(signal, name))


class InterruptFlag:
    """A context in which an interrupt only sets `is_set`. A later Ctrl-C raises `KeyboardInterrupt` at once."""

    def __init__(self) -> None:
        self._interrupt_time_s: float | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        for signal_number in INTERRUPT_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP, and it must stay ignored
                previous_handler = signal.signal(signal_number, self._handle_signal)
                self._cleanup.callback(signal.signal, signal_number, previous_handler)
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self._cleanup.close()

    @property
    def is_set(self) -> bool:
        """Whether this process has been interrupted."""
        return self._interrupt_time_s is not None

    def _handle_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        if self._interrupt_time_s is None:
            self._interrupt_time_s = time.monotonic()
        elif signal_number == signal.SIGINT and time.monotonic() > self._interrupt_time_s + DEBOUNCE_INTERVAL_S:
            raise KeyboardInterrupt


def ignore_interrupts() -> None:
    """Ignore interrupts in a loader's worker, which gets them with its process group but must outlive the step."""
    for signal_number in INTERRUPT_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
