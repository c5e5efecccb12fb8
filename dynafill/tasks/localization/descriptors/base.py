"""The interface of a descriptor, which maps an image to one vector so that nearby places have nearby vectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dynafill.common.progress import create_progress_bar


class DescriptorInput(NamedTuple):
    """An image to describe."""

    rgb: np.ndarray  # [H, W, 3] uint8
    mask: np.ndarray | None = None  # [H, W] bool: the features on True pixels are ignored


class ImageDescription(NamedTuple):
    """The result of a descriptor for one image."""

    vector: np.ndarray  # [D] float32
    local_features: np.ndarray | None = None  # as `local_features.py` defines them; they enable re-ranking


class ImageDescriptor(ABC):
    """A subclass implements `describe_image`, and overrides `describe_database` if it learns from the database.

    Attributes:
        has_unit_vectors: True if vectors are compared by their cosine, and False if by their Euclidean distance.
        max_relative_drift: The largest relative change of a vector that the rounding of another machine explains.
        learned_parameters: The tensors that `describe_database` fitted. The index stores and restores them.
    """

    has_unit_vectors = False
    max_relative_drift = 0.35

    def __init__(self) -> None:
        self.learned_parameters: dict[str, Tensor] = {}

    @property
    def weights_fingerprint(self) -> str | None:
        """A hash of the pretrained weights, if there are any. An index with another one is stale."""
        return None

    @abstractmethod
    def describe_image(self, image: DescriptorInput) -> ImageDescription:
        """Return the description of `image`."""

    def describe_database(
        self, image_count: int, read_image: Callable[[int], DescriptorInput], scratch_directory: Path
    ) -> Iterator[ImageDescription]:
        """Yield the descriptions of the `image_count` images that `read_image` returns by index.

        `learned_parameters` must be complete before the first is yielded. Temporary files go into `scratch_directory`.
        """
        for index in create_progress_bar(range(image_count), "Describing", leave=False):
            yield self.describe_image(read_image(index))
