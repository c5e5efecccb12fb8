"""Timing and table output for the benchmarks. It imports only the standard library, to add no start-up time."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

BIN_DIRECTORY = Path(sys.executable).parent
CAPTURE_PROGRAM = BIN_DIRECTORY / "carla-capture"
FRAME_WIDTH_PX = 256  # The models are timed and scored at the size of their training data.
BYTES_PER_MB = 1e6
MS_PER_S = 1000


def time_call[**Parameters, Result](
    function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> tuple[Result, float]:
    """Call `function` with `args` and `kwargs`. Return its result, and its duration in milliseconds."""
    start_s = time.perf_counter()
    result = function(*args, **kwargs)
    return result, MS_PER_S * (time.perf_counter() - start_s)


def time_calls[Item](function: Callable[[Item], object], items: Iterable[Item]) -> list[float]:
    """Return the duration in milliseconds of `function` on each of `items`. Producing an item is not timed."""
    durations_ms = []
    for item in items:
        _, duration_ms = time_call(function, item)
        durations_ms.append(duration_ms)
    return durations_ms


def print_table_header(titles: Sequence[str]) -> None:
    """Print the head of a Markdown table whose columns have `titles`."""
    print_table_row(titles)
    print_table_row(["---"] * len(titles))


def print_table_row(cells: Iterable[str]) -> None:
    """Print `cells` as one row of a Markdown table."""
    padded_cells = [f" {cell} " if cell else " " for cell in cells]
    print(f"|{'|'.join(padded_cells)}|", flush=True)
