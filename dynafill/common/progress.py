"""Progress bars that stay short in a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

TERMINAL_REFRESH_INTERVAL_S = 0.3
LOG_FILE_REFRESH_INTERVAL_S = 20  # A log file keeps every refresh.
DEFAULT_DELAY_S = 1  # Work that ends sooner shows no bar.
TRANSIENT_DELAY_S = 2


def create_progress_bar(
    items: Iterable | None = None,
    description: str | None = None,
    total: float | None = None,
    *,
    unit: str = "frames",
    **tqdm_options: Any,
) -> tqdm:
    """Return a progress bar on stderr.

    Args:
        items: The iterable to wrap, or None to advance the bar with `update`.
        description: The text before the bar.
        total: The number of items, if `items` has no length.
        unit: The plural noun for the items.
        tqdm_options: Further arguments of `tqdm`, which override the defaults.
    """
    refresh_interval_s = TERMINAL_REFRESH_INTERVAL_S if sys.stderr.isatty() else LOG_FILE_REFRESH_INTERVAL_S
    tqdm_options.setdefault("mininterval", refresh_interval_s)
    tqdm_options.setdefault("delay", DEFAULT_DELAY_S)
    return tqdm(items, description, total, unit=f" {unit}", **tqdm_options)


def create_transient_progress_bar(
    items: Iterable | None = None, description: str | None = None, total: float | None = None, *, unit: str = "pairs"
) -> tqdm:
    """Return a bar for work that is usually short: it appears late, and is erased at the end.

    `create_progress_bar` describes `items`, `description`, `total` and `unit`.
    """
    return create_progress_bar(items, description, total, unit=unit, leave=False, delay=TRANSIENT_DELAY_S)
