"""Stores each image as one HDF5 chunk under the standard shuffle and gzip filters.

Any HDF5 library reads these datasets. This module applies the filters itself, because ISA-L deflates six times, and
libdeflate inflates two to three times, as fast as the zlib in h5py.
"""

import math
from typing import NamedTuple

import cv2
import deflate
import h5py
import numpy as np
from isal import isal_zlib

ISAL_COMPRESSION_LEVEL = 2


class ImageChunk(NamedTuple):
    """A compressed image, with the layout that its bytes do not record."""

    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype


def create_image_dataset(file: h5py.File, name: str, shape: tuple[int, ...], dtype: np.dtype) -> h5py.Dataset:
    """Create the empty, extensible dataset `name` in `file`, for images of `shape` and `dtype`."""
    return file.create_dataset(
        name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(1, *shape), compression="gzip", shuffle=True
    )


def has_direct_chunks(dataset: h5py.Dataset) -> bool:
    """Return whether `dataset` has this module's chunks and filters. Another tool may have repacked it."""
    properties = dataset.id.get_create_plist()
    filter_ids = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    has_expected_filters = filter_ids == [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]
    return has_expected_filters and dataset.chunks == (1, *dataset.shape[1:])


def encode_chunk(image: np.ndarray) -> ImageChunk:
    """Shuffle and compress `image`."""
    element_bytes = np.ascontiguousarray(image).reshape(-1, 1).view(np.uint8)  # [element count, item size]
    byte_planes = np.ascontiguousarray(element_bytes.T)
    return ImageChunk(isal_zlib.compress(byte_planes.data, ISAL_COMPRESSION_LEVEL), image.shape, image.dtype)


def decode_chunk(chunk: ImageChunk) -> np.ndarray:
    """Return the image in `chunk`. Corrupt data raises `OSError`, as it does in h5py."""
    element_count = math.prod(chunk.shape)
    item_size = chunk.dtype.itemsize
    try:
        shuffled_bytes = deflate.zlib_decompress(chunk.data, element_count * item_size)
    except deflate.DeflateError as error:
        raise OSError(error) from None
    byte_planes = np.frombuffer(shuffled_bytes, np.uint8).reshape(item_size, 1, element_count)
    element_bytes = cv2.merge(list(byte_planes)) if item_size > 1 else byte_planes
    return element_bytes.view(chunk.dtype).reshape(chunk.shape)


def append_chunk(dataset: h5py.Dataset, chunk: ImageChunk) -> None:
    """Append `chunk` to `dataset`, checking its shape and type, which HDF5 cannot."""
    dataset_shape = dataset.shape
    frame_count = dataset_shape[0]
    image_shape = dataset_shape[1:]
    if image_shape != chunk.shape or dataset.dtype != chunk.dtype:
        raise ValueError(f"{dataset.name} expects {dataset.dtype} {image_shape}, got {chunk.dtype} {chunk.shape}")
    dataset.id.set_extent((frame_count + 1, *image_shape))
    dataset.id.write_direct_chunk(_get_chunk_offset(frame_count, image_shape), chunk.data)


def read_chunk(dataset: h5py.Dataset, frame_index: int) -> ImageChunk | None:
    """Return the chunk at `frame_index` of `dataset`, or None if it was stored without a filter, as HDF5 allows."""
    image_shape = dataset.shape[1:]
    skipped_filter_mask, data = dataset.id.read_direct_chunk(_get_chunk_offset(frame_index, image_shape))
    if skipped_filter_mask or not data:
        return None
    return ImageChunk(data, image_shape, dataset.dtype)


def _get_chunk_offset(frame_index: int, image_shape: tuple[int, ...]) -> tuple[int, ...]:
    return (frame_index,) + (0,) * len(image_shape)
