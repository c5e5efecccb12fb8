"""Dense RootSIFT, compared with a naive implementation and with OpenCV's."""

import itertools

import cv2
import numpy as np
import pytest
import torch

from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.descriptors.dense_sift import DenseSiftExtractor
from tests.support.localization import create_noise_image

STEP_PX = 2
GRID_ROW = 9
GRID_COLUMN = 12


def extract_all_features(extractor, rgb, mask=None):
    return torch.cat(list(extractor.extract_features(DescriptorInput(rgb, mask))))


def compute_naive_sift(gray, x, y, cell_size_px):
    """Return the feature whose first cell has its center at `x` and `y`."""
    gradient_y, gradient_x = np.gradient(cv2.GaussianBlur(gray, (0, 0), cell_size_px / 6))
    magnitudes = np.hypot(gradient_x, gradient_y)
    orientation_bins = np.arctan2(gradient_y, gradient_x) * 4 / np.pi
    rows, columns = np.indices(gray.shape)
    histogram = np.zeros((4, 4, 8))
    for cell_row, cell_column, orientation in itertools.product(range(4), range(4), range(8)):
        distances = (
            abs(rows - y - cell_row * cell_size_px) / cell_size_px,
            abs(columns - x - cell_column * cell_size_px) / cell_size_px,
            abs((orientation_bins - orientation + 4) % 8 - 4),
        )
        interpolation_weights = np.prod(1 - np.minimum(distances, 1), axis=0)
        window_weight = np.exp(-((cell_row - 1.5) ** 2 + (cell_column - 1.5) ** 2) / 8)
        histogram[cell_row, cell_column, orientation] = window_weight * (magnitudes * interpolation_weights).sum()
    clamped_histogram = np.minimum(histogram / np.linalg.norm(histogram), 0.2).ravel()
    return np.sqrt(clamped_histogram / clamped_histogram.sum())


def extract_grid_feature(gray, cell_size_px):
    """Return the feature at GRID_ROW and GRID_COLUMN, and the x and y of the center of its first cell."""
    features = extract_all_features(DenseSiftExtractor(STEP_PX, [cell_size_px]), np.dstack([gray] * 3)).numpy()
    grid_size = round(len(features) ** 0.5)
    feature = features.reshape(grid_size, grid_size, 128)[GRID_ROW, GRID_COLUMN]
    return feature, cell_size_px // 2 + STEP_PX * GRID_COLUMN, cell_size_px // 2 + STEP_PX * GRID_ROW


@pytest.fixture
def gray():
    noise = np.random.default_rng(0).integers(256, size=(14, 14), dtype=np.uint8)
    return cv2.resize(noise, (90, 90), interpolation=cv2.INTER_CUBIC)


@pytest.fixture
def left_half_mask():
    mask = np.zeros((64, 128), bool)
    mask[:, :64] = True
    return mask


@pytest.mark.parametrize("cell_size_px", [4, 10])
def test_dense_sift_equals_the_naive_implementation(gray, cell_size_px):
    feature, x, y = extract_grid_feature(gray, cell_size_px)
    np.testing.assert_allclose(feature, compute_naive_sift(gray / np.float32(255), x, y, cell_size_px), atol=2e-3)


@pytest.mark.parametrize("cell_size_px", [4, 10])
def test_dense_sift_correlates_with_opencv(gray, cell_size_px):
    feature, x, y = extract_grid_feature(gray, cell_size_px)
    keypoint = cv2.KeyPoint(x + 1.5 * cell_size_px, y + 1.5 * cell_size_px, cell_size_px / 1.5, 0)
    _, opencv_histogram = cv2.SIFT.create().compute(gray, [keypoint])
    mirrored_histogram = opencv_histogram.reshape(16, 8)[:, -np.arange(8)].ravel()  # OpenCV's y axis points up.
    assert feature @ np.sqrt(mirrored_histogram / mirrored_histogram.sum()) > 0.98


def test_dense_sift_omits_masked_patches(left_half_mask):
    rgb = create_noise_image(64, 128)
    all_features = extract_all_features(DenseSiftExtractor(4), rgb)
    unmasked_features = extract_all_features(DenseSiftExtractor(4), rgb, left_half_mask)
    assert 0.25 < len(unmasked_features) / len(all_features) < 0.5


def test_dense_sift_is_insensitive_to_masked_pixels(left_half_mask):
    rgb = create_noise_image(64, 128)
    modified_rgb = np.where(left_half_mask[..., None], rgb[::-1], rgb)
    features = extract_all_features(DenseSiftExtractor(4), rgb, left_half_mask)
    modified_features = extract_all_features(DenseSiftExtractor(4), modified_rgb, left_half_mask)
    assert (features * modified_features).sum(1).min() > 0.98


def test_dense_sift_omits_patches_without_contrast():
    assert len(extract_all_features(DenseSiftExtractor(4), np.zeros((64, 128, 3), np.uint8))) == 0
