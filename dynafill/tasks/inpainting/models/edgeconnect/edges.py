"""Canny edge detection that ignores the hole."""

import cv2
import numpy as np
import torch
from torch import Tensor

from dynafill.nn.image_ops import dilate_image

LUMA_WEIGHTS = (0.2125, 0.7154, 0.0721)  # those of scikit-image, which the authors use
CANNY_SIGMA_PX = 2.0
CANNY_LOW_THRESHOLD = 0.1
CANNY_HIGH_THRESHOLD = 0.2
GRADIENT_SCALE = 4096  # OpenCV's Canny takes 16-bit integer gradients.
MIN_BLUR_WEIGHT = 1e-6


def convert_to_gray(rgb: Tensor) -> Tensor:
    """Return the luma [B, 1, H, W] of `rgb` [B, 3, H, W]."""
    return (rgb * rgb.new_tensor(LUMA_WEIGHTS)[:, None, None]).sum(1, keepdim=True)


def detect_edges(rgb: Tensor, hole: Tensor) -> Tensor:
    """Return the Canny edges of `rgb` [B, 3, H, W] outside `hole` [B, 1, H, W], as floats 0 and 1 of the same shape."""
    gray_images = convert_to_gray(rgb)[:, 0].float().cpu().numpy()
    weight_images = (~hole)[:, 0].float().cpu().numpy()
    edge_images = [_detect_image_edges(gray, weight) for gray, weight in zip(gray_images, weight_images)]
    edges = torch.from_numpy(np.stack(edge_images))[:, None].to(rgb.device)
    return (edges & ~dilate_image(hole)).float()


def _detect_image_edges(gray: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The blur skips the pixels of zero `weight`, so the hole's outline is not detected as an edge."""
    blurred_sum = cv2.GaussianBlur(gray * weight, (0, 0), CANNY_SIGMA_PX)
    blurred_weight = cv2.GaussianBlur(weight, (0, 0), CANNY_SIGMA_PX)
    blurred = GRADIENT_SCALE * blurred_sum / blurred_weight.clip(MIN_BLUR_WEIGHT)
    gradient_x = cv2.Sobel(blurred, -1, 1, 0).astype(np.int16)
    gradient_y = cv2.Sobel(blurred, -1, 0, 1).astype(np.int16)
    low_threshold = GRADIENT_SCALE * CANNY_LOW_THRESHOLD
    high_threshold = GRADIENT_SCALE * CANNY_HIGH_THRESHOLD
    return cv2.Canny(gradient_x, gradient_y, low_threshold, high_threshold, L2gradient=True) > 0
