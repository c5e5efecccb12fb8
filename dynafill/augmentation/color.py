"""Random color transforms. None depends on the image, so one transform applies to a whole clip in both worlds."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601

# The lower and upper bounds of brightness, contrast, saturation and hue.
PAPER_JITTER_RANGE = ((0.7, 0.8, 0.8, -0.15), (1.3, 1.2, 1.2, 0.15))  # section IV-B
STRONG_JITTER_RANGE = ((0.6, 0.8, 0, -0.5), (1.4, 1.4, 2, 0.5))

MILD_EXPOSURE_RANGE = (0.8, 1.2)
MILD_CHANNEL_GAIN_RANGE = (0.93, 1.07)
MILD_GAMMA_RANGE = (0.8, 1.25)
CHANNEL_SHUFFLE_PROBABILITY = 0.25

MILD_FALLBACK_PROBABILITY = 0.7  # of `sample_strong_transform` returning a mild transform
STRONG_LOG_GAMMA_RANGE = (-0.4, 0.8)
STRONG_CHANNEL_GAIN_RANGE = (0.75, 1.2)


class ColorTransform(NamedTuple):
    """A gamma curve followed by an affine map of RGB. The default is the identity."""

    gamma: float = 1.0
    matrix: np.ndarray = np.eye(3, 4)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Transform the uint8 image `rgb` [H, W, 3] into float32 values from 0 to 1."""
        lookup_table = np.linspace(0, 1, 256, dtype=np.float32) ** np.float32(self.gamma)
        return cv2.transform(cv2.LUT(rgb, lookup_table), self.matrix).clip(0, 1)


def create_jitter_transform(brightness: float, contrast: float, saturation: float, hue_turns: float) -> ColorTransform:
    """Return the transform that scales `brightness`, `contrast` and `saturation`, and rotates hue by `hue_turns`.

    Contrast is scaled about mid-gray, and hue is rotated about the gray axis.
    """
    hue_matrix = Rotation.from_rotvec(2 * np.pi * hue_turns * np.ones(3) / np.sqrt(3)).as_matrix()
    saturation_matrix = saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS
    linear_part = brightness * contrast * hue_matrix @ saturation_matrix
    offset = np.full(3, (1 - contrast) / 2)
    return ColorTransform(matrix=np.column_stack([linear_part, offset]))


def sample_jitter_transform(rng: np.random.Generator) -> ColorTransform:
    """Draw the paper's color jitter with `rng`."""
    return create_jitter_transform(*rng.uniform(*PAPER_JITTER_RANGE))


def sample_mild_transform(rng: np.random.Generator) -> ColorTransform:
    """Draw a small change of exposure, white balance and gamma with `rng`, sometimes with shuffled channels."""
    exposure = rng.uniform(*MILD_EXPOSURE_RANGE)
    channel_gains = exposure * rng.uniform(*MILD_CHANNEL_GAIN_RANGE, 3)
    gamma = rng.uniform(*MILD_GAMMA_RANGE)
    matrix = np.eye(3, 4) * channel_gains[:, None]
    if rng.random() < CHANNEL_SHUFFLE_PROBABILITY:
        matrix = matrix[rng.permutation(3)]
    return ColorTransform(gamma, matrix)


def sample_strong_transform(rng: np.random.Generator) -> ColorTransform:
    """Draw a transform with `rng` that is usually mild, and otherwise dark, high in contrast, tinted or gray.

    The latter cover cameras and towns whose colors are far from the simulator's.
    """
    if rng.random() < MILD_FALLBACK_PROBABILITY:
        return sample_mild_transform(rng)
    jitter = create_jitter_transform(*rng.uniform(*STRONG_JITTER_RANGE))
    gamma = np.exp(rng.uniform(*STRONG_LOG_GAMMA_RANGE))
    channel_gains = rng.uniform(*STRONG_CHANNEL_GAIN_RANGE, (3, 1))
    return ColorTransform(gamma, channel_gains * jitter.matrix)


def sample_identity_transform(_rng: np.random.Generator) -> ColorTransform:
    """Return the identity transform, without drawing a random number."""
    return ColorTransform()


# By the value of the configuration key `colours`.
COLOR_SAMPLERS: dict[str, Callable[[np.random.Generator], ColorTransform]] = {
    "jitter": sample_jitter_transform,
    "tones": sample_mild_transform,
    "looks": sample_strong_transform,
    "none": sample_identity_transform,
}
