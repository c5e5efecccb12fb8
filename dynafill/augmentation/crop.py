"""A crop with an optional horizontal flip, and its effect on the camera's intrinsics and motion."""

from typing import NamedTuple

import numpy as np

X_REFLECTION = np.diag([-1.0, 1, 1, 1])


class CropTransform(NamedTuple):
    """The `height` × `width` pixels at (`top`, `left`), mirrored horizontally if `flip` is set."""

    height: int
    width: int
    top: int = 0
    left: int = 0
    flip: bool = False

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return the crop of `image` [H, W] or [H, W, C], as a view."""
        cropped = image[self.top :, self.left :][: self.height, : self.width]
        return cropped[:, ::-1] if self.flip else cropped

    def transform_intrinsics(self, intrinsics: np.ndarray) -> np.ndarray:
        """Return the camera matrix [3, 3] of the crop, from the `intrinsics` of the whole image."""
        shifted = intrinsics - np.array([[0, 0, self.left], [0, 0, self.top], [0, 0, 0]])
        if self.flip:
            shifted[0, 2] = self.width - 1 - shifted[0, 2]
        return shifted

    def transform_motion(self, target_from_source: np.ndarray) -> np.ndarray:
        """Return the camera motion `target_from_source` [4, 4] as it appears between two cropped frames."""
        if self.flip:
            return X_REFLECTION @ target_from_source @ X_REFLECTION
        return target_from_source
