"""Applies a network that scores each pixel's class."""

from collections.abc import Sequence

import cv2
import numpy as np
from torch.nn import functional as F

from dynafill.image.resize import compute_working_size, resize_image
from dynafill.nn.tensors import convert_to_tensor
from dynafill.recording.labels import PEDESTRIAN, VEHICLE
from dynafill.tasks.segmentation.models.base import SegmentationModel

MAX_INTERPOLATED_PIXEL_COUNT = 2**21  # Scores are upsampled bilinearly up to this size, and class ids beyond it.
OUTSIDE_REGION_PENALTY = 1e3  # subtracted from the scores of traffic where the region detector finds none


class SemanticPredictor:
    """Applies `network` to images of any size. An image with more than `max_pixel_count` pixels is downsampled."""

    def __init__(self, network: SegmentationModel, max_pixel_count: int) -> None:
        self.network = network
        self.device = next(network.parameters()).device
        self._max_pixel_count = max_pixel_count
        self._region_detector = network.build_region_detector()
        if self._region_detector is not None:
            self._region_detector.to(self.device)

    def predict_classes(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the class ids [H, W] uint8 of each of `images` [H, W, 3] uint8."""
        return [self._predict_image_classes(rgb) for rgb in images]

    def _predict_image_classes(self, rgb: np.ndarray) -> np.ndarray:
        """Return the class ids [H, W] uint8 of the image `rgb` [H, W, 3] uint8."""
        # The image is resized to a multiple of the stride, because padding leaves streaks that are mistaken for cars.
        stride = self.network.stride
        working_size = compute_working_size(rgb.shape, self._max_pixel_count)
        input_size = tuple(max(1, round(side / stride)) * stride for side in working_size)
        image = convert_to_tensor(resize_image(rgb, input_size), self.device)[None] / 255  # [1, 3, h, w]
        (scores,) = self.network(image)  # [1, 13, h, w]
        if self._region_detector is not None:
            is_outside_region = ~self._region_detector(image)  # [h, w]
            scores[:, [PEDESTRIAN, VEHICLE]] -= OUTSIDE_REGION_PENALTY * is_outside_region

        scores = F.interpolate(scores, compute_working_size(rgb.shape, MAX_INTERPOLATED_PIXEL_COUNT), mode="bilinear")
        classes = scores[0].max(0).indices.byte().cpu().numpy()
        return resize_image(classes, rgb.shape, cv2.INTER_NEAREST_EXACT)
