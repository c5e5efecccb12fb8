"""Thread pools with a bounded queue. Image codecs release the GIL, so threads can use all cores."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Self

from dynafill.common.progress import create_transient_progress_bar

MAX_THREAD_COUNT = 8
PENDING_TASKS_PER_THREAD = 2


class BoundedThreadPool[Result]:
    """Runs tasks on `thread_count` threads, and blocks the caller while more than `max_pending_count` are pending.

    The bound limits the memory in use, and makes Ctrl-C take effect promptly. A task's exception is raised by the call
    that would have returned its result.
    """

    def __init__(self, thread_count: int, max_pending_count: int) -> None:
        self._executor = ThreadPoolExecutor(thread_count)
        self._max_pending_count = max_pending_count
        self._pending: deque[Future[Result]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()

    def submit_task(self, function: Callable[..., Result], *arguments: object) -> list[Result]:
        """Queue `function(*arguments)`, and return the results of the oldest tasks that the bound made it wait for."""
        self._pending.append(self._executor.submit(function, *arguments))
        return self.collect_results(self._max_pending_count)

    def collect_results(self, max_pending_count: int = 0) -> list[Result]:
        """Wait until at most `max_pending_count` tasks are pending, and return the results in submission order."""
        results = []
        while len(self._pending) > max_pending_count:
            results.append(self._pending.popleft().result())
        return results

    def close(self) -> None:
        """Wait for the pending tasks, ignoring their results and exceptions, and stop the threads."""
        self._executor.shutdown()


def disable_openmp_spinning() -> None:
    """Make idle OpenMP threads sleep, unless the user has chosen a policy. Call this before PyTorch is imported.

    By default they spin at each barrier. If other threads share the cores, that multiplies the time of a small network.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def prefetch_items[Item](items: Iterable[Item], count: int) -> Generator[Item]:
    """Yield `items`, of which a background thread computes up to `count` in advance.

    An exception of `items` is raised after the items before it. Closing the generator waits only for the item in
    progress. Close it with `contextlib.closing`, because a traceback keeps it alive.
    """
    iterator = iter(items)
    executor = ThreadPoolExecutor(1)

    def read_next_item() -> list[Item]:
        """Return the next item in a list, which is empty at the end."""
        return list(islice(iterator, 1))

    try:
        pending = deque(executor.submit(read_next_item) for _ in range(count))
        while True:
            next_items = pending.popleft().result()
            if not next_items:
                return
            pending.append(executor.submit(read_next_item))
            yield next_items.pop()
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str, unit: str = "pairs"
) -> Generator[Result]:
    """Yield `function(item)` for each of `items` in order, showing a progress bar with `description` and `unit`."""
    thread_count = min(os.cpu_count() or 1, MAX_THREAD_COUNT)
    with BoundedThreadPool[Result](thread_count, PENDING_TASKS_PER_THREAD * thread_count) as pool:
        for item in create_transient_progress_bar(items, description, unit=unit):
            yield from pool.submit_task(function, item)
        yield from pool.collect_results()


def run_in_parallel[Item](function: Callable[[Item], None], items: Sequence[Item], description: str) -> None:
    """Call `function` on each of `items`, showing a progress bar with `description`."""
    for _ in map_in_parallel(function, items, description):
        pass
