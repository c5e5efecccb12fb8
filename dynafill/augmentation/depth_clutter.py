"""Adds random objects and real textures to a rendered scene, whose outlines and surfaces are too regular.

Images are floats [H, W, 3] from 0 to 1. `panoramas` is uint8 [N, 2048, 608, 3], or None.
"""

from enum import StrEnum

import cv2
import numpy as np

from dynafill.augmentation.sensor_artifacts import sample_smooth_noise


class ObjectShape(StrEnum):
    """The silhouette of a random object."""

    BOX = "box"
    ELLIPSE = "ellipse"
    POLE = "pole"
    LATTICE = "lattice"  # such as a fence, a shelf or a chair
    FOLIAGE = "foliage"
    OPENING = "opening"  # a wall around a doorway


SHAPE_PROBABILITIES = {
    ObjectShape.BOX: 0.35,
    ObjectShape.ELLIPSE: 0.17,
    ObjectShape.POLE: 0.2,
    ObjectShape.LATTICE: 0.08,
    ObjectShape.FOLIAGE: 0.14,
    ObjectShape.OPENING: 0.06,
}

# An object's outline. Its own coordinates run from -1 to 1 between its sides.
MAX_OBJECT_COUNT = 9
LOG_HALF_SIZE_PX = (2.6, 0.55)  # mean and standard deviation
POLE_SCALES = (0.16, 4)  # of the width and the height
OPENING_SCALE = 2
ROTATION_SIGMAS_DEG = (2, 10, 60)
LATTICE_FREQUENCY_RANGE = (0.5, 2.5)  # bars per half side
LATTICE_FILL_RANGE = (0.1, 0.45)
FOLIAGE_CELL_RANGE_PX = (2, 10)
FOLIAGE_RAGGEDNESS = 0.4

# Its surface consists of two planar faces.
MAX_OBJECT_DEPTH_M = 70
DEPTH_RATIO_RANGE = (0.5, 1)  # relative to the scene behind its center
SLANT_SIGMA_PER_PX = 0.004  # the change of relative inverse depth
MAX_CREASE_PER_PX = 0.008
INVERSE_DEPTH_RANGE = (0.5, 1.6)  # relative to that of its center
FACE_SHADING_SIGMA = 0.2

# Textures.
LOG_TEXTURE_STEP_RANGE = (-1, 0.7)  # texels per pixel
MAX_TEXTURE_SHIFT_PX = 60  # per unit of log depth
TEXTURE_EPSILON = 0.05  # keeps the ratio of dark texels near 1
MAX_SURFACE_TEXTURE_EXPONENT = 0.9
MIN_OBJECT_CONTRAST = 0.15
LOG_OBJECT_BRIGHTNESS = (-0.15, 0.35)  # mean and standard deviation


def add_surface_texture(
    rgb: np.ndarray, depth_m: np.ndarray, panoramas: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Multiply `rgb` by a texture that `rng` draws from `panoramas`.

    The texture shifts with `depth_m` [H, W], so it is continuous on a surface and discontinuous at a depth edge.
    """
    shift_px = np.log(depth_m) * np.float32(MAX_TEXTURE_SHIFT_PX * rng.random())
    texture = _sample_texture(rgb, panoramas, shift_px - shift_px.mean(), rng) + TEXTURE_EPSILON
    ratio = texture / _compute_mean_color(texture)
    return (rgb * ratio ** np.float32(MAX_SURFACE_TEXTURE_EXPONENT * rng.random())).clip(0, 1)


def add_random_objects(
    rgb: np.ndarray, depth_m: np.ndarray, panoramas: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `rgb` and `depth_m` [H, W] with objects drawn by `rng`, which are textured from `panoramas`."""
    for _ in range(rng.integers(1, MAX_OBJECT_COUNT + 1)):
        rgb, depth_m = _add_object(rgb, depth_m, panoramas, rng)
    return rgb, depth_m


def _add_object(
    rgb: np.ndarray, depth_m: np.ndarray, panoramas: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    center_row, center_column = rng.integers(depth_m.shape).tolist()
    rows, columns = np.indices(depth_m.shape, np.float32)
    angle_rad = np.float32(np.radians(rng.normal(0, rng.choice(ROTATION_SIGMAS_DEG))))
    x_px = np.cos(angle_rad) * (columns - center_column) + np.sin(angle_rad) * (rows - center_row)
    y_px = np.cos(angle_rad) * (rows - center_row) - np.sin(angle_rad) * (columns - center_column)

    slant_x, slant_y = rng.normal(0, SLANT_SIGMA_PER_PX, 2).tolist()
    crease = MAX_CREASE_PER_PX * rng.random()
    inverse_depth = (1 + slant_x * x_px + slant_y * y_px - crease * abs(x_px)).clip(*INVERSE_DEPTH_RANGE)
    background_depth_m = min(depth_m[center_row, center_column], MAX_OBJECT_DEPTH_M)
    object_depth_m = background_depth_m * rng.uniform(*DEPTH_RATIO_RANGE) / inverse_depth
    mask = _sample_silhouette(x_px, y_px, rng) & (object_depth_m < depth_m)

    texture = _sample_texture(rgb, panoramas, 0, rng)
    contrast = rng.uniform(MIN_OBJECT_CONTRAST, 1)
    texture = contrast * texture + (1 - contrast) * _compute_mean_color(texture)
    face_shading = np.tanh(x_px) * rng.normal(0, FACE_SHADING_SIGMA) * (crease / MAX_CREASE_PER_PX)
    object_rgb = texture * np.exp(face_shading + rng.normal(*LOG_OBJECT_BRIGHTNESS))[..., None]
    return np.where(mask[..., None], object_rgb.clip(0, 1), rgb), np.where(mask, object_depth_m, depth_m)


def _sample_silhouette(x_px: np.ndarray, y_px: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the mask [H, W] of a random shape around the origin of the coordinates `x_px` and `y_px` [H, W]."""
    half_width_px, half_height_px = np.exp(rng.normal(*LOG_HALF_SIZE_PX, 2)).tolist()
    x = abs(x_px) / half_width_px
    y = abs(y_px) / half_height_px
    match ObjectShape(rng.choice(list(SHAPE_PROBABILITIES), p=list(SHAPE_PROBABILITIES.values()))):
        case ObjectShape.BOX:
            return np.maximum(x, y) < 1
        case ObjectShape.ELLIPSE:
            return np.hypot(x, y) < 1
        case ObjectShape.POLE:
            return (x < POLE_SCALES[0]) & (y < POLE_SCALES[1])
        case ObjectShape.LATTICE:
            x_frequency, y_frequency = rng.uniform(*LATTICE_FREQUENCY_RANGE, 2).tolist()
            phase = np.minimum((1 - x) * x_frequency % 1, (1 - y) * y_frequency % 1)
            return (np.maximum(x, y) < 1) & (phase < rng.uniform(*LATTICE_FILL_RANGE))
        case ObjectShape.FOLIAGE:
            noise = sample_smooth_noise(x.shape, rng.uniform(*FOLIAGE_CELL_RANGE_PX), rng)
            return np.hypot(x, y) + FOLIAGE_RAGGEDNESS * noise < 1
        case ObjectShape.OPENING:
            return np.maximum(x, y) > OPENING_SCALE


def _sample_texture(
    rgb: np.ndarray, panoramas: np.ndarray | None, shift_px: np.ndarray | float, rng: np.random.Generator
) -> np.ndarray:
    """Return a random patch of `panoramas`, or else of `rgb`, with the size of `rgb`, shifted by `shift_px` [H, W]."""
    source = (255 * rgb).astype(np.uint8) if panoramas is None else panoramas[rng.integers(len(panoramas))]
    step = float(np.exp(rng.uniform(*LOG_TEXTURE_STEP_RANGE)))
    first_row, first_column = rng.integers(source.shape[:2]).tolist()
    rows, columns = step * (np.indices(rgb.shape[:2], np.float32) + shift_px)
    # A panorama is stored transposed.
    patch = cv2.remap(source, rows + first_column, columns + first_row, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
    return patch.astype(np.float32) / 255


def _compute_mean_color(rgb: np.ndarray) -> np.ndarray:
    return np.array(cv2.mean(rgb)[:3], np.float32)
