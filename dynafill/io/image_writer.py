"""Writes images on background threads."""

from pathlib import Path
from typing import Self

import numpy as np

from dynafill.common.parallel import BoundedThreadPool
from dynafill.io.images import write_image

THREAD_COUNT = 2
MAX_PENDING_IMAGE_COUNT = 8


class AsyncImageWriter:
    """A context manager that writes images under `directory`, and waits for them on exit, also after an error.

    The directory is created with the first image, so a rejected input leaves nothing behind.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._pool = BoundedThreadPool[None](THREAD_COUNT, MAX_PENDING_IMAGE_COUNT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        with self._pool:
            self._pool.collect_results()

    def write_image(self, relative_path: str, image: np.ndarray) -> None:
        """Queue a copy of `image`, RGB or one channel, to be written to `relative_path`.

        A failed write raises `DynaFillError` from a later call or on exit.
        """
        path = self._directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._pool.submit_task(write_image, path, image.copy())
