"""Turns Ctrl-C, `kill` and a closed terminal into an orderly shutdown."""

import signal
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from types import FrameType

INTERRUPT_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")  # Windows has no SIGHUP
DEBOUNCE_INTERVAL_S = 2.0  # shells and `timeout` signal twice, and the second signal must not abort the cleanup

type SignalHandler = Callable[[int, FrameType | None], None]


@contextmanager
def handle_interrupts() -> Generator[Callable[[], None]]:
    """Raise `KeyboardInterrupt` on SIGINT, SIGTERM and SIGHUP within the block.

    A destructor can swallow that exception, so this yields a function that raises it again once a signal has arrived.
    """
    interrupt_time: float | None = None

    def handle_signal(_signal_number: int, _frame: FrameType | None) -> None:
        nonlocal interrupt_time
        if interrupt_time is None or time.monotonic() > interrupt_time + DEBOUNCE_INTERVAL_S:
            interrupt_time = time.monotonic()
            raise KeyboardInterrupt

    def raise_if_interrupted() -> None:
        if interrupt_time is not None:
            raise KeyboardInterrupt

    with _install_handler(handle_signal):
        yield raise_if_interrupted


@contextmanager
def defer_interrupts() -> Generator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP only after the block has ended. Also usable as a decorator."""
    pending_signals: list[int] = []
    with _install_handler(lambda signal_number, _frame: pending_signals.append(signal_number)):
        yield
    if pending_signals:
        signal.raise_signal(pending_signals[0])


@contextmanager
def _install_handler(handler: SignalHandler) -> Generator[None]:
    signal_numbers = [getattr(signal, name) for name in INTERRUPT_SIGNAL_NAMES if hasattr(signal, name)]
    previous_handlers = {}
    for signal_number in signal_numbers:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP, and it must stay ignored
            previous_handlers[signal_number] = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
