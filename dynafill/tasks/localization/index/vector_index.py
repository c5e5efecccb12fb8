"""The descriptor vectors of a database: their file, and the nearest-neighbor search over them."""

import logging
from contextlib import ExitStack
from pathlib import Path

import faiss
import h5py
import msgspec
import numpy as np
import torch

from dynafill.common.errors import DynaFillError
from dynafill.tasks.localization.descriptors.base import ImageDescription, ImageDescriptor
from dynafill.tasks.localization.descriptors.local_features import LOCAL_FEATURE_LENGTH, Patches, decode_local_features
from dynafill.tasks.localization.index.frame_cache import FrameCache
from dynafill.tasks.localization.index.storage import (
    MAX_FLOAT16_MAGNITUDE,
    StaleIndexError,
    create_index_file,
    get_vector_file_path,
    lock_index,
    open_index_file,
    translate_read_errors,
)

logger = logging.getLogger(__name__)

VECTORS_DATASET = "vectors"
LOCAL_FEATURES_DATASET = "local_features"  # optional
PARAMETERS_GROUP = "learnt"
MAX_ELEMENT_COUNT = 2**31  # of all vectors together
READ_CHUNK_ELEMENT_COUNT = 2**24


class VectorIndex:
    """An exhaustive search over vectors of `dimension_count` elements.

    With `has_unit_vectors`, the score is the cosine, and the vectors are stored as float16, which halves the search
    time. Otherwise the score is the negated Euclidean distance.
    """

    def __init__(self, dimension_count: int, has_unit_vectors: bool) -> None:
        self._has_unit_vectors = has_unit_vectors
        if has_unit_vectors:
            self._index = faiss.index_factory(dimension_count, "SQfp16", faiss.METRIC_INNER_PRODUCT)
        else:
            self._index = faiss.index_factory(dimension_count, "Flat")

    def add_vectors(self, vectors: np.ndarray) -> None:
        """Append `vectors` [n, D]."""
        self._index.add(vectors.astype(np.float32))

    def find_nearest(self, query_vectors: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and the scores [Q, k] of the k ≤ `max_count` best matches of `query_vectors` [Q, D]."""
        values, indices = self._index.search(query_vectors, min(max_count, self._index.ntotal))
        if self._has_unit_vectors:
            return indices, values
        distances = np.sqrt(values.clip(0))
        return indices, 0 - distances  # Unary minus would give an exact match the score -0.0.


class LocalFeatureReader:
    """Reads local features from the vector `file` at `path`, which stays open. They are too large to keep in memory."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path = path
        self.has_features = LOCAL_FEATURES_DATASET in file
        self._file = file

    def read_patches(self, index: int) -> Patches:
        """Return the local features of the frame at `index`."""
        with translate_read_errors(self.path):
            return decode_local_features(self._file[LOCAL_FEATURES_DATASET][index].reshape(-1, LOCAL_FEATURE_LENGTH))


def load_or_build_vector_index(
    cache: FrameCache, descriptor_name: str, descriptor: ImageDescriptor
) -> tuple[VectorIndex, LocalFeatureReader]:
    """Return the index of `descriptor` over `cache`, after writing its file if that is missing or stale.

    This also sets `descriptor.learned_parameters` to those of this database. `descriptor_name` selects the file.
    """
    path = get_vector_file_path(cache.path.parent, cache.metadata.removal, descriptor_name)
    if path.exists():
        try:
            loaded_index = _load_vector_index(path, cache, descriptor_name, descriptor)
        except StaleIndexError as error:
            logger.info("%s. Rebuilding it.", error)
        else:
            logger.info("Reusing %s", path)
            return loaded_index
    with lock_index(path.parent, path.name):
        _write_vector_file(path, cache, descriptor_name, descriptor)
        return _load_vector_index(path, cache, descriptor_name, descriptor)


def _load_vector_index(
    path: Path, cache: FrameCache, descriptor_name: str, descriptor: ImageDescriptor
) -> tuple[VectorIndex, LocalFeatureReader]:
    file, metadata = open_index_file(path)
    with ExitStack() as cleanup, translate_read_errors(path):
        cleanup.enter_context(file)
        if not metadata.has_same_frames(cache.metadata):
            raise StaleIndexError(f"{path} was computed from an earlier state of the database")
        if metadata.descriptor_fingerprint != descriptor.weights_fingerprint:
            raise StaleIndexError(f"{path} was computed with other weights of {descriptor_name}")
        parameter_datasets = file[PARAMETERS_GROUP].items()
        descriptor.learned_parameters = {name: torch.from_numpy(dataset[:]) for name, dataset in parameter_datasets}

        # Recomputing one vector detects the changes that no fingerprint covers, such as those of the code.
        vectors = file[VECTORS_DATASET]
        probe_index = len(cache) // 2
        current_vector = descriptor.describe_image(cache.read_descriptor_input(probe_index)).vector
        if not _is_same_vector(current_vector, vectors[probe_index].astype(np.float32), descriptor.max_relative_drift):
            raise StaleIndexError(f"{path} has vectors that differ from the current output of {descriptor_name}")

        vector_count, dimension_count = vectors.shape
        vector_index = VectorIndex(dimension_count, descriptor.has_unit_vectors)
        chunk_size = 1 + READ_CHUNK_ELEMENT_COUNT // dimension_count
        for start in range(0, vector_count, chunk_size):
            vector_index.add_vectors(vectors[start : start + chunk_size])
        local_feature_reader = LocalFeatureReader(path, file)
        cleanup.pop_all()
    return vector_index, local_feature_reader


def _is_same_vector(current_vector: np.ndarray, stored_vector: np.ndarray, max_relative_drift: float) -> bool:
    if current_vector.shape != stored_vector.shape:
        return False
    has_drifted = np.linalg.norm(current_vector - stored_vector) > max_relative_drift * np.linalg.norm(current_vector)
    return not has_drifted


def _write_vector_file(path: Path, cache: FrameCache, descriptor_name: str, descriptor: ImageDescriptor) -> None:
    metadata = msgspec.structs.replace(
        cache.metadata, descriptor=descriptor_name, descriptor_fingerprint=descriptor.weights_fingerprint
    )
    with create_index_file(path, metadata) as writer:
        descriptions = descriptor.describe_database(len(cache), cache.read_descriptor_input, path.parent)
        for index, description in enumerate(descriptions):
            if index == 0:
                _validate_index_size(len(cache), len(description.vector), descriptor_name)
                writer.submit_job(_create_datasets, len(cache), description, descriptor.learned_parameters)
            writer.submit_job(_write_description, index, description)


def _validate_index_size(frame_count: int, dimension_count: int, descriptor_name: str) -> None:
    max_frame_count = MAX_ELEMENT_COUNT // dimension_count
    if frame_count > max_frame_count:
        raise DynaFillError(
            f"{descriptor_name} has {dimension_count:,} dimensions, so the database must have at most "
            f"{max_frame_count:,} frames, got {frame_count:,}"
        )


def _create_datasets(
    file: h5py.File, frame_count: int, description: ImageDescription, learned_parameters: dict[str, torch.Tensor]
) -> None:
    file.create_dataset(VECTORS_DATASET, (frame_count, len(description.vector)), np.float16)
    if description.local_features is not None:
        file.create_dataset(LOCAL_FEATURES_DATASET, frame_count, h5py.vlen_dtype(np.int8))
    group = file.create_group(PARAMETERS_GROUP)
    for name, tensor in learned_parameters.items():
        group[name] = tensor.numpy()


def _write_description(file: h5py.File, index: int, description: ImageDescription) -> None:
    vector = description.vector.clip(-MAX_FLOAT16_MAGNITUDE, MAX_FLOAT16_MAGNITUDE)
    file[VECTORS_DATASET][index] = vector.astype(np.float16)
    if description.local_features is not None:
        file[LOCAL_FEATURES_DATASET][index] = description.local_features.ravel()
