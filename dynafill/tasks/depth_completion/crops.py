"""Where the training crops of depth completion lie in their frame."""

import cv2
import numpy as np

from dynafill.augmentation.crop import CropTransform
from dynafill.config.training import CropPlacement

EDGE_KERNEL = np.ones((3, 3), np.uint8)
FLAT_SURFACE_WEIGHT_M2 = 1.0  # With `edges`, this is added to the squared depth step at each measurement.
MAX_EDGE_SHIFT = 0.25  # of the crop's size; it keeps a network from expecting an edge at the center


class CropSampler:
    """Draws crops by `placement` from a frame with `sparse_depth_m` and `target_depth_m` (both [H, W])."""

    def __init__(self, placement: CropPlacement, sparse_depth_m: np.ndarray, target_depth_m: np.ndarray) -> None:
        self._placement = placement
        self._frame_size = sparse_depth_m.shape
        self._measured_indices = np.flatnonzero(sparse_depth_m > 0)
        match placement:
            case CropPlacement.FAR:
                weights = sparse_depth_m.take(self._measured_indices).astype(float)
            case CropPlacement.EDGES:
                steps_m = _compute_depth_steps(target_depth_m).take(self._measured_indices).astype(float)
                weights = steps_m**2 + FLAT_SURFACE_WEIGHT_M2
            case _:
                weights = np.ones(len(self._measured_indices))
        self._probabilities = weights / weights.sum()

    def sample_crop(self, size: tuple[int, int], rng: np.random.Generator) -> CropTransform:
        """Return a crop of `size` (height, width). Unless it is fixed, it holds a measurement that `rng` draws.

        Where the frame allows, the crop stays below the empty sky.
        """
        frame_height, frame_width = self._frame_size
        height, width = size
        if self._placement == CropPlacement.FIXED:
            return CropTransform(height, width, top=frame_height - height, left=(frame_width - width) // 2)

        center_index = rng.choice(self._measured_indices, p=self._probabilities)
        center_row, center_column = divmod(int(center_index), frame_width)
        if self._placement == CropPlacement.EDGES:
            center_row += int(height * rng.uniform(-MAX_EDGE_SHIFT, MAX_EDGE_SHIFT))
            center_column += int(width * rng.uniform(-MAX_EDGE_SHIFT, MAX_EDGE_SHIFT))
        first_measured_row = int(self._measured_indices[0]) // frame_width
        top = min(max(center_row - height // 2, first_measured_row), frame_height - height)
        left = min(max(center_column - width // 2, 0), frame_width - width)
        return CropTransform(height, width, top, left)


def _compute_depth_steps(depth_m: np.ndarray) -> np.ndarray:
    """Return the range of the valid values of `depth_m` [H, W] around each of its valid pixels, and 0 elsewhere."""
    is_valid = depth_m > 0
    max_depth_m = cv2.dilate(depth_m, EDGE_KERNEL)
    min_depth_m = cv2.erode(np.where(is_valid, depth_m, np.inf), EDGE_KERNEL)
    return np.where(is_valid, max_depth_m - min_depth_m, 0)
