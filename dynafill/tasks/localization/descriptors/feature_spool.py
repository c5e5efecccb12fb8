"""Keeps the features of the vocabulary's images on disk until it is fitted, so that none is extracted twice."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from dynafill.common.errors import DynaFillError

BYTES_PER_GB = 10**9


class FeatureSpool:
    """Stores chunks of features by image index in the temporary `file`, which is in `directory`, as float16."""

    def __init__(self, file: BinaryIO, directory: Path) -> None:
        self._file = file
        self._directory = directory
        self._extents: dict[int, list[tuple[int, torch.Size]]] = {}  # the offset and the shape of each chunk

    def __contains__(self, image_index: int) -> bool:
        return image_index in self._extents

    def write_chunks(self, image_index: int, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield each of `chunks` [n, C] after storing it. All writes must precede the first read."""
        self._extents[image_index] = []
        for features in chunks:
            self._extents[image_index].append((self._file.tell(), features.shape))
            self._file.write(features.half().flatten().numpy().data)
            yield features

    def validate_free_space(self, image_count: int) -> None:
        """Raise `DynaFillError` unless `image_count` images fit, at the mean size of those that are stored already."""
        stored_bytes = self._file.tell()
        required_bytes = stored_bytes * image_count / len(self._extents)
        available_bytes = stored_bytes + shutil.disk_usage(self._directory).free
        if required_bytes > available_bytes:
            raise DynaFillError(
                f"fitting the vocabulary needs about {required_bytes / BYTES_PER_GB:.2f} GB in {self._directory}, "
                f"but {available_bytes / BYTES_PER_GB:.2f} GB are free: free space, or put --index on another volume"
            )

    def read_chunks(self, image_index: int) -> Iterator[Tensor]:
        """Yield the float32 chunks [n, C] of the image at `image_index`."""
        for offset, shape in self._extents[image_index]:
            self._file.seek(offset)
            values = np.fromfile(self._file, np.float16, shape.numel())
            yield torch.from_numpy(values).view(shape).float()
