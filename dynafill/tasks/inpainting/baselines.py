"""Inpainting without a trained model."""

import cv2
import numpy as np

from dynafill.image.masks import dilate_mask

TELEA_RADIUS_PX = 3


def inpaint_telea(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Inpaint `image` ([H, W, 3] uint8 or [H, W] uint16) by Telea's method in `mask` [H, W], dilated by one pixel."""
    return cv2.inpaint(image, dilate_mask(mask).view(np.uint8), TELEA_RADIUS_PX, cv2.INPAINT_TELEA)
