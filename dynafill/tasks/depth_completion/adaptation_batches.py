"""Splits the measurements of a frame into inputs and targets, from which adaptation learns without ground truth.

The targets are whole bands of rows. A randomly chosen point of a LiDAR scan has inputs beside it on its own beam, so a
model would learn to copy the nearest measurement, which is wrong in the gaps between the beams.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from dynafill.augmentation.crop import CropTransform
from dynafill.nn.propagation.types import SparseDepthInput
from dynafill.nn.tensors import convert_to_tensor
from dynafill.tasks.depth_completion.confidence import compute_distance_to_mask

HELD_OUT_FRACTION = 0.3  # of the training bands in a crop
VALIDATION_BAND_INTERVAL = 5  # Every fifth band is a target of validation, and never of training.
MIN_BAND_COUNT = 8  # in a crop
CROP_MEASUREMENT_COUNT = 150  # A crop is sized to hold about this many,
MIN_CROP_SIZE_PX = 96  # and has at least this side where the frame allows.
BATCH_PIXEL_COUNT = 2**16


class AdaptationFrame(NamedTuple):
    """A frame at the size at which the network processes it."""

    sparse_depth_m: np.ndarray  # [H, W]; 0 where there is no measurement
    rgb: np.ndarray  # [H, W, 3] uint8
    descriptors: np.ndarray  # [H, W, C]; C is 0 without DINOv2


class AdaptationBatch(NamedTuple):
    """Crops of one frame."""

    inputs: SparseDepthInput
    target_depth_m: Tensor  # [B, 1, h, w]: the held-out measurements, and 0 elsewhere


class BatchSampler:
    """Samples batches on `device` from `frame`, with sides that are multiples of `stride`."""

    def __init__(self, frame: AdaptationFrame, stride: int, device: torch.device) -> None:
        self._frame = frame
        self._device = device
        sparse_depth_m = frame.sparse_depth_m
        self._positions = np.argwhere(sparse_depth_m)  # [N, 2]: row and column
        depths_m = sparse_depth_m[sparse_depth_m != 0].astype(float)
        self._probabilities = depths_m / depths_m.sum()
        side_px = max(MIN_CROP_SIZE_PX, (CROP_MEASUREMENT_COUNT * sparse_depth_m.size / len(depths_m)) ** 0.5)
        self._frame_size = np.array(sparse_depth_m.shape) // stride * stride  # [2]: height and width
        self._crop_size = np.minimum(int(side_px) // stride * stride, self._frame_size)

        band_height_px = max(1, min(_estimate_gap_px(sparse_depth_m), self._crop_size[0] // MIN_BAND_COUNT))
        self._band_indices = np.arange(len(sparse_depth_m)) // band_height_px  # [H]
        self._is_validation_row = self._band_indices % VALIDATION_BAND_INTERVAL == VALIDATION_BAND_INTERVAL // 2

    def sample_training_batch(self, rng: np.random.Generator) -> AdaptationBatch:
        """Return random crops from `rng`, each centered on a measurement that is drawn in proportion to its depth."""
        crop_count = max(1, BATCH_PIXEL_COUNT // self._crop_size.prod())
        crops = []
        for center in rng.choice(self._positions, crop_count, p=self._probabilities):
            is_band_selected = rng.random(self._band_indices[-1] + 1) < HELD_OUT_FRACTION
            is_target_row = is_band_selected[self._band_indices] & ~self._is_validation_row
            crops.append(self._cut_crop(center, self._crop_size, is_target_row, flip=bool(rng.choice([True, False]))))
        return self._collate_crops(crops)

    def create_validation_batch(self) -> AdaptationBatch:
        """Return the whole frame, with the validation bands as its targets."""
        crop = self._cut_crop(self._positions[0], self._frame_size, self._is_validation_row, flip=False)
        return self._collate_crops([crop])

    def _cut_crop(self, center: np.ndarray, size: np.ndarray, is_target_row: np.ndarray, flip: bool) -> list[Tensor]:
        """Return the RGB in [0, 255], the descriptors, the input depth and the target depth of a crop of `size` [2].

        The band of the measurement at `center` [2] is an input despite `is_target_row` [H], so every crop has one.
        """
        sparse_depth_m, rgb, descriptors = self._frame
        height, width = size.tolist()
        top, left = np.clip(center - size // 2, 0, sparse_depth_m.shape - size).tolist()
        crop = CropTransform(height, width, top, left, flip)
        is_target_row = is_target_row & (self._band_indices != self._band_indices[center[0]])
        is_target = is_target_row[top : top + height, None]  # [h, 1]

        depth_m = crop.crop_image(sparse_depth_m)
        images = [crop.crop_image(rgb), crop.crop_image(descriptors), depth_m * ~is_target, depth_m * is_target]
        return [convert_to_tensor(image) for image in images]

    def _collate_crops(self, crops: list[list[Tensor]]) -> AdaptationBatch:
        rgb, descriptors, input_depth_m, target_depth_m = [tensor.to(self._device) for tensor in default_collate(crops)]
        return AdaptationBatch(SparseDepthInput(rgb / 255, input_depth_m, torch.eye(3), descriptors), target_depth_m)


def _estimate_gap_px(sparse_depth_m: np.ndarray) -> int:
    """Return twice the median distance from a pixel without a measurement to the nearest one, or 0 if there is none."""
    is_measured = sparse_depth_m > 0
    if is_measured.all():
        return 0
    return round(2 * float(np.median(compute_distance_to_mask(is_measured)[~is_measured])))
