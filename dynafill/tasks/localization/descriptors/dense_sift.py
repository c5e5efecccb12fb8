"""DenseVLAD (Torii et al., 2015): VLAD of upright RootSIFT features on a regular grid, at four scales."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.descriptors.vlad import VladConfig, VladDescriptor

CELL_SIZES_PX = (4, 6, 8, 10)
CELLS_PER_SIDE = 4
ORIENTATION_COUNT = 8  # A power of two, so that a bit mask wraps an orientation.
FEATURE_LENGTH = CELLS_PER_SIDE**2 * ORIENTATION_COUNT
CELL_SIZE_PER_BLUR_SIGMA = 6
MIN_CONTRAST = 0.005  # The weighted mean of a patch's gradient magnitude, for intensities from 0 to 1.
MAX_BIN_FRACTION = 0.2  # Lowe's limit on one bin, relative to the L2 norm.
MAX_MASKED_FRACTION = 0.1  # of a patch
CHUNK_SIZE = 2048  # This many features fit into a CPU's cache.

_CELL_OFFSETS = torch.arange(CELLS_PER_SIDE) - (CELLS_PER_SIDE - 1) / 2
_SQUARED_CELL_RADII = _CELL_OFFSETS[:, None] ** 2 + _CELL_OFFSETS**2
_GAUSSIAN_WINDOW = (-_SQUARED_CELL_RADII / (2 * (CELLS_PER_SIDE / 2) ** 2)).exp()[..., None]  # [4, 4, 1]


def create_dense_vlad() -> VladDescriptor:
    """Return DenseVLAD with a coarser grid and more dimensions than the paper's."""
    config = VladConfig(
        word_count=128,
        max_sample_count=250_000,
        max_sampled_image_count=128,
        dimension_count=512,
        whitening_regularization=3.0,
    )
    return VladDescriptor(DenseSiftExtractor(step_px=4), config)


def create_paper_dense_vlad() -> VladDescriptor:
    """Return DenseVLAD as Bešić and Valada configure it. Its sample takes up to 3.2 GB of memory, and 10 GB of disk."""
    config = VladConfig(
        word_count=128,
        max_sample_count=25_000_000,
        max_sampled_image_count=None,
        dimension_count=8,
        whitening_regularization=0.0,
    )
    return VladDescriptor(DenseSiftExtractor(step_px=2), config)


class DenseSiftExtractor:
    """Computes a feature every `step_px` for each of `cell_sizes_px`. Features of one scale share their histograms."""

    weights_fingerprint = None

    def __init__(self, step_px: int, cell_sizes_px: Sequence[int] = CELL_SIZES_PX) -> None:
        self._step_px = step_px
        self._cell_sizes_px = cell_sizes_px

    def extract_features(self, image: DescriptorInput) -> Iterator[Tensor]:
        """Yield the features of `image` in chunks [n, 128], without those that lack contrast or lie on its mask."""
        gray = cv2.cvtColor(image.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255
        for cell_size_px in self._cell_sizes_px:
            if CELLS_PER_SIDE * cell_size_px < min(gray.shape):
                yield from self._extract_at_scale(gray, image.mask, cell_size_px)

    def _extract_at_scale(self, gray: np.ndarray, mask: np.ndarray | None, cell_size_px: int) -> Iterator[Tensor]:
        histograms = compute_orientation_histograms(gray, cell_size_px)
        patches = self._get_patch_view(histograms, cell_size_px)  # [h, w, 4, 4, 8]
        if mask is None:
            is_unmasked = torch.ones(patches.shape[:2], dtype=torch.bool)  # [h, w]
        else:
            cell_masked_fractions = cv2.blur(mask.astype(np.float32), (cell_size_px, cell_size_px))[..., None]
            patch_masked_fractions = self._get_patch_view(cell_masked_fractions, cell_size_px).mean((2, 3, 4))
            is_unmasked = patch_masked_fractions <= MAX_MASKED_FRACTION

        rows_per_chunk = max(1, CHUNK_SIZE // patches.shape[1])
        for chunk, is_chunk_unmasked in zip(patches.split(rows_per_chunk), is_unmasked.split(rows_per_chunk)):
            contiguous_chunk = torch.empty(chunk.shape)
            features = torch.mul(chunk, _GAUSSIAN_WINDOW, out=contiguous_chunk).view(-1, FEATURE_LENGTH)
            has_contrast = features.sum(1) > MIN_CONTRAST * _GAUSSIAN_WINDOW.sum()
            is_kept = is_chunk_unmasked.flatten() & has_contrast
            if not is_kept.all():
                features = features.index_select(0, is_kept.nonzero()[:, 0])
            yield _convert_to_root_sift(features)

    def _get_patch_view(self, image: np.ndarray, cell_size_px: int) -> Tensor:
        """Return a view [h, w, 4, 4, C] of `image` [H, W, C] at the cell centers of each patch."""
        span_px = (CELLS_PER_SIDE - 1) * cell_size_px + 1
        margin_px = cell_size_px // 2
        interior = torch.from_numpy(image)[margin_px:-margin_px, margin_px:-margin_px]
        windows = interior.unfold(0, span_px, self._step_px).unfold(1, span_px, self._step_px)  # [h, w, C, span, span]
        return windows[..., ::cell_size_px, ::cell_size_px].movedim(2, 4)


def compute_orientation_histograms(gray: np.ndarray, cell_size_px: int) -> np.ndarray:
    """Return the mean gradient magnitude of `gray` [H, W] by orientation, [H, W, 8], in cells of `cell_size_px`.

    Each pixel is the center of a cell. Both the orientation and the position are interpolated linearly.
    """
    blurred = cv2.GaussianBlur(gray, (0, 0), cell_size_px / CELL_SIZE_PER_BLUR_SIGMA)
    gradient_x = cv2.Sobel(blurred, -1, 1, 0, ksize=1, scale=0.5)
    gradient_y = cv2.Sobel(blurred, -1, 0, 1, ksize=1, scale=0.5)
    magnitudes, angles_rad = cv2.cartToPolar(gradient_x, gradient_y)

    fractional_bins = angles_rad.ravel() * np.float32(ORIENTATION_COUNT / (2 * np.pi))  # [H × W]
    lower_bins = fractional_bins.astype(np.int32)
    upper_weights = fractional_bins - np.floor(fractional_bins)
    pixel_offsets = ORIENTATION_COUNT * np.arange(gray.size, dtype=np.int32)
    pixel_histograms = np.zeros((*gray.shape, ORIENTATION_COUNT), np.float32)
    for bins, weights in ((lower_bins, 1 - upper_weights), (lower_bins + 1, upper_weights)):
        wrapped_bins = bins & (ORIENTATION_COUNT - 1)
        pixel_histograms.ravel()[pixel_offsets + wrapped_bins] = weights * magnitudes.ravel()

    offsets_px = np.arange(1 - cell_size_px, cell_size_px)
    triangle_kernel = (cell_size_px - np.abs(offsets_px)) / cell_size_px**2
    return cv2.sepFilter2D(pixel_histograms, -1, triangle_kernel, triangle_kernel)


def _convert_to_root_sift(features: Tensor) -> Tensor:
    """Clamp the bins of `features` [n, 128], and take the root of the L1-normalized result, in place."""
    features.clamp_(max=MAX_BIN_FRACTION * features.norm(dim=1, keepdim=True))
    return features.div_(features.sum(1, keepdim=True)).sqrt_()
