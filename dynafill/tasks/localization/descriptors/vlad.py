"""VLAD: local features are summed as residuals to their nearest visual words, and the result is whitened by PCA."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Protocol

import faiss
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.common.errors import DynaFillError
from dynafill.common.progress import create_progress_bar
from dynafill.tasks.localization.descriptors.base import DescriptorInput, ImageDescription, ImageDescriptor
from dynafill.tasks.localization.descriptors.feature_spool import FeatureSpool

QUANTIZATION_SCALE = 127  # The components of a unit vector are sampled as int8.
SUBSET_KMEANS_ITERATION_COUNT = 12
FULL_KMEANS_ITERATION_COUNT = 3
KMEANS_CHUNK_SIZE = 2048
MIN_RESIDUAL_NORM = 1e-4  # Keeps the rounding error of an unused word from being amplified.
MAX_PCA_IMAGE_COUNT = 2048
MAX_SAMPLED_PIXEL_COUNT = 128 * 640 * 480  # of the vocabulary's images together, which bounds their spool
MIN_RELATIVE_VARIANCE = 1e-5  # A weaker principal axis is rounding error.

# The keys of `learned_parameters`, which are dataset names in an index.
VOCABULARY_KEY = "words"
PCA_MEAN_KEY = "mean"
PCA_AXES_KEY = "axes"


class LocalFeatureExtractor(Protocol):
    """The source of the features that VLAD aggregates."""

    @property
    def weights_fingerprint(self) -> str | None:
        """See `ImageDescriptor.weights_fingerprint`."""

    def extract_features(self, image: DescriptorInput) -> Iterable[Tensor]:
        """Return the unit-length features of `image` in chunks [n, C]."""


class VladConfig(NamedTuple):
    """The sizes of a VLAD descriptor."""

    word_count: int
    max_sample_count: int  # of the local features from which the vocabulary is learned
    max_sampled_image_count: int | None  # from which those are drawn; None is limited only by their area
    dimension_count: int  # after PCA
    whitening_regularization: float  # see `fit_whitening`


class VladDescriptor(ImageDescriptor):
    """VLAD of the features of `extractor`, with the sizes in `config`."""

    has_unit_vectors = True

    def __init__(self, extractor: LocalFeatureExtractor, config: VladConfig) -> None:
        super().__init__()
        self._extractor = extractor
        self._config = config

    @property
    def weights_fingerprint(self) -> str | None:
        return self._extractor.weights_fingerprint

    def describe_image(self, image: DescriptorInput) -> ImageDescription:
        """Return the whitened VLAD [D] of `image`."""
        return self._apply_whitening(self._aggregate_features(image, self._extractor.extract_features(image)))

    def describe_database(
        self, image_count: int, read_image: Callable[[int], DescriptorInput], scratch_directory: Path
    ) -> Iterator[ImageDescription]:
        """Fit the vocabulary and the whitening to the `image_count` images of `read_image`, and describe each once.

        The features of the vocabulary's images wait in an unnamed file in `scratch_directory`.
        """
        with TemporaryFile(dir=scratch_directory) as file:
            spool = FeatureSpool(file, scratch_directory)
            self.learned_parameters = self._fit_features(self._sample_features(image_count, read_image, spool))

            def aggregate_image(index: int) -> ImageDescription:
                image = read_image(index)
                chunks = spool.read_chunks(index) if index in spool else self._extractor.extract_features(image)
                return self._aggregate_features(image, chunks)

            pca_indices = select_evenly_spaced_indices(image_count, MAX_PCA_IMAGE_COUNT)
            pca_progress = create_progress_bar(pca_indices, "Whitening", leave=False)
            descriptions = {index: aggregate_image(index) for index in pca_progress}
            self._fit_whitening([description.vector for description in descriptions.values()])
            for index in create_progress_bar(range(image_count), "Describing", leave=False):
                description = descriptions.pop(index) if index in descriptions else aggregate_image(index)
                yield self._apply_whitening(description)

    def _sample_features(
        self, image_count: int, read_image: Callable[[int], DescriptorInput], spool: FeatureSpool
    ) -> np.ndarray:
        """Return the samples for the vocabulary, and write all features of their images to `spool`."""
        height, width = read_image(0).rgb.shape[:2]
        max_count = min(
            self._config.max_sampled_image_count or image_count, MAX_SAMPLED_PIXEL_COUNT // (height * width)
        )
        reservoir = FeatureReservoir(self._config.max_sample_count)
        indices = select_evenly_spaced_indices(image_count, max_count)
        for index in create_progress_bar(indices, "Sampling", leave=False):
            for features in spool.write_chunks(index, self._extractor.extract_features(read_image(index))):
                reservoir.add_features(features)
            spool.validate_free_space(len(indices))
        if len(reservoir.samples) < self._config.word_count:
            raise DynaFillError(
                f"the database has too few features: expected at least {self._config.word_count}, "
                f"got {len(reservoir.samples)}, so its images are blank or too small"
            )
        return reservoir.samples

    def _fit_features(self, samples: np.ndarray) -> dict[str, Tensor]:
        """Return the parameters that `_aggregate_features` needs, for `samples` [n, C] from a `FeatureReservoir`."""
        return {VOCABULARY_KEY: fit_vocabulary(samples, self._config.word_count)}

    def _fit_whitening(self, full_vectors: list[np.ndarray]) -> None:
        config = self._config
        if len(full_vectors) <= config.dimension_count:  # Too few to estimate the axes, so the full VLAD is kept.
            return
        vectors = torch.from_numpy(np.stack(full_vectors))
        mean, axes = fit_whitening(vectors, config.dimension_count, config.whitening_regularization)
        if len(axes) > 0:  # There are none if all images are identical.
            self.learned_parameters[PCA_MEAN_KEY] = mean
            self.learned_parameters[PCA_AXES_KEY] = axes

    def _aggregate_features(self, image: DescriptorInput, chunks: Iterable[Tensor]) -> ImageDescription:
        """Return the description, with the full VLAD, of `image`, whose features are `chunks` [n, C]."""
        return ImageDescription(compute_vlad(chunks, self.learned_parameters[VOCABULARY_KEY]).numpy())

    def _apply_whitening(self, description: ImageDescription) -> ImageDescription:
        if PCA_AXES_KEY not in self.learned_parameters:
            return description
        centered_vector = torch.from_numpy(description.vector) - self.learned_parameters[PCA_MEAN_KEY]
        vector = F.normalize(self.learned_parameters[PCA_AXES_KEY] @ centered_vector, dim=0)
        return description._replace(vector=vector.numpy())


class FeatureReservoir:
    """A uniform sample of at most `capacity` unit vectors from a stream (Vitter's algorithm R), stored as int8."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._seen_count = 0
        self._rng = np.random.default_rng(0)
        self._samples = np.zeros((0, 0), np.int8)

    @property
    def samples(self) -> np.ndarray:
        """The sampled vectors [n, C], multiplied by `QUANTIZATION_SCALE`."""
        return self._samples[: self._seen_count]

    def add_features(self, features: Tensor) -> None:
        """Offer the next `features` [n, C] of the stream."""
        if self._seen_count == 0:
            self._samples = np.empty((self._capacity, features.shape[1]), np.int8)  # Pages are committed on first use.
        stream_indices = self._seen_count + np.arange(len(features))
        self._seen_count += len(features)
        random_slots = self._rng.integers(stream_indices + 1)
        slots = np.where(stream_indices < self._capacity, stream_indices, random_slots)
        accepted_indices = np.flatnonzero(slots < self._capacity)
        accepted_features = features[torch.from_numpy(accepted_indices)]
        self._samples[slots[accepted_indices]] = accepted_features.mul_(QUANTIZATION_SCALE).round_().char().numpy()


def select_evenly_spaced_indices(item_count: int, max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced indices in [0, `item_count`)."""
    return np.linspace(0, item_count - 1, min(item_count, max_count)).round().astype(int).tolist()


def fit_vocabulary(samples: np.ndarray, word_count: int) -> Tensor:
    """Return the k-means centroids [`word_count`, C] of `samples` [n, C] from a `FeatureReservoir`.

    The samples are never all converted to floats: a subset initializes the centroids, and chunks refine them.
    """
    kmeans = faiss.Kmeans(samples.shape[1], word_count, niter=SUBSET_KMEANS_ITERATION_COUNT, min_points_per_centroid=1)
    subset_stride = max(1, len(samples) // (word_count * kmeans.cp.max_points_per_centroid))
    kmeans.train(samples[::subset_stride] / np.float32(QUANTIZATION_SCALE))
    vocabulary = torch.from_numpy(kmeans.centroids)
    quantized_chunks = torch.from_numpy(samples).split(KMEANS_CHUNK_SIZE)
    for _ in range(FULL_KMEANS_ITERATION_COUNT):
        chunks = (chunk.float() / QUANTIZATION_SCALE for chunk in quantized_chunks)
        sums, counts = _sum_by_nearest_word(chunks, vocabulary)
        vocabulary = torch.where(counts > 0, sums / counts, vocabulary)
    return vocabulary


def compute_vlad(chunks: Iterable[Tensor], vocabulary: Tensor) -> Tensor:
    """Return the intra-normalized unit VLAD [K × C] of the features in `chunks` [n, C], for `vocabulary` [K, C]."""
    sums, counts = _sum_by_nearest_word(chunks, vocabulary)
    residuals = F.normalize(sums - counts * vocabulary, eps=MIN_RESIDUAL_NORM)  # [K, C]
    return F.normalize(residuals.flatten(), dim=0)


def fit_whitening(vectors: Tensor, dimension_count: int, regularization: float) -> tuple[Tensor, Tensor]:
    """Return the mean [D] and up to `dimension_count` whitening axes [d, D] of `vectors` [n, D], with d < n.

    The weakest axes of a small database are noise, so `regularization` times the mean variance is added to each
    variance before the axis is divided by its root.
    """
    mean = vectors.mean(0)
    centered_vectors = vectors - mean
    # The Gram matrix [n, n] is much smaller than the covariance, and has the same nonzero eigenvalues.
    eigenvalues, eigenvectors = torch.linalg.eigh(centered_vectors @ centered_vectors.T)
    variances = eigenvalues.flip(-1)[:dimension_count]  # [d], descending
    coefficients = eigenvectors.flip(-1)[:, :dimension_count]  # [n, d]
    is_significant = variances > MIN_RELATIVE_VARIANCE * variances[0].clamp(min=1)
    variances = variances[is_significant]
    coefficients = coefficients[:, is_significant]
    regularized_variances = variances + regularization * variances.mean()
    scaled_coefficients = coefficients / (variances * regularized_variances).sqrt()
    return mean, scaled_coefficients.T @ centered_vectors


def _sum_by_nearest_word(chunks: Iterable[Tensor], vocabulary: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sum [K, C] and the count [K, 1] of the features that are nearest to each word."""
    sums = torch.zeros_like(vocabulary)
    counts = torch.zeros(len(vocabulary))
    bias = vocabulary.square().sum(1) / -2  # The nearest word w maximizes x · w - |w|² / 2.
    for features in chunks:
        similarities = bias.addmm(features, vocabulary.T)  # [n, K]
        nearest_words = torch.from_numpy(similarities.numpy().argmax(1))  # NumPy's argmax is 5 times faster.
        sums.index_add_(0, nearest_words, features)
        counts += nearest_words.bincount(minlength=len(vocabulary))
    return sums, counts[:, None]
