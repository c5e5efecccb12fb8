"""Tunes glibc's allocator and Python's garbage collector."""

import gc
from functools import cache

# Just below the 32 MiB up to which glibc adapts M_MMAP_THRESHOLD: see mallopt(3).
MMAP_THRESHOLD_BYTES = 31 << 20
FULL_COLLECTION_THRESHOLD = 200  # in collections of the middle generation; Python's default is 10


@cache
def raise_mmap_threshold() -> None:
    """Make glibc keep the memory of freed arrays for reuse, for the rest of the process.

    glibc keeps freed memory up to twice the size of the largest block freed so far. Without this untouched block, it
    returns each frame's arrays to the kernel, and page faults take up to half of the time.
    """
    bytes(MMAP_THRESHOLD_BYTES)


def defer_full_collections() -> None:
    """Make full garbage collections rare. They take 5 to 10% of the time of large imports.

    Short-lived cycles, which may hold a frame's arrays, are collected as often as before.
    """
    young_threshold, middle_threshold, _ = gc.get_threshold()
    gc.set_threshold(young_threshold, middle_threshold, FULL_COLLECTION_THRESHOLD)
