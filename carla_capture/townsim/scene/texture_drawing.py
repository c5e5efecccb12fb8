"""Drawing operations on tiling textures, [TEXTURE_SIZE, TEXTURE_SIZE, 4] with row 0 at the bottom.

A texel stores four blend weights instead of a color, so one texture serves every color scheme. The weights are for the
material's base color, white, glass and the material's accent color.
"""

import cv2
import numpy as np
from numpy.random import Generator

TEXTURE_SIZE = 128

BASE_CHANNEL, WHITE_CHANNEL, GLASS_CHANNEL, ACCENT_CHANNEL = range(4)
BASE, WHITE, GLASS, ACCENT = np.eye(4, dtype=np.float32)
BLACK = np.zeros(4, np.float32)

MIN_GRAIN_BRIGHTNESS = 0.1
BLOCK_BRIGHTNESS_JITTER = 0.09
FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_THICKNESS_PX = 2


def generate_tiling_noise(rng: Generator, size: int, smoothness: float) -> np.ndarray:
    """Return periodic noise [`size`, `size`] of unit variance, with amplitudes of 1 / frequency ** `smoothness`."""
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(size), np.fft.fftfreq(size)))  # [size, size // 2 + 1]
    frequency[0, 0] = np.inf  # Removes the mean.
    spectrum = np.fft.rfft2(rng.standard_normal((size, size)))
    noise = np.fft.irfft2(spectrum / frequency**smoothness)
    return (noise / noise.std()).astype(np.float32)


def draw_grain(rng: Generator, strength: float = 0.05, smoothness: float = 0.8) -> np.ndarray:
    """Return the base color, with brightness noise of standard deviation `strength` and the given `smoothness`."""
    brightness = 1 + strength * generate_tiling_noise(rng, TEXTURE_SIZE, smoothness)
    return brightness.clip(MIN_GRAIN_BRIGHTNESS)[..., None] * BASE


def draw_mottle(rng: Generator, strength: float, smoothness: float) -> np.ndarray:
    """Return patches of the base and accent colors. `strength` and `smoothness` are those of `draw_grain`."""
    patch_noise = generate_tiling_noise(rng, TEXTURE_SIZE, smoothness=1.2)
    accent_weight = (0.4 + 0.3 * patch_noise).clip(0, 1)[..., None]
    brightness = draw_grain(rng, strength, smoothness)[..., BASE_CHANNEL, None]
    return brightness * ((1 - accent_weight) * BASE + accent_weight * ACCENT)


def draw_masonry(
    rng: Generator, column_count: int, row_count: int, joint_texel: np.ndarray, stagger: float = 0.5
) -> np.ndarray:
    """Return `column_count` × `row_count` blocks, separated by lines of `joint_texel` [4].

    Each row is shifted by `stagger` block widths relative to the previous one.
    """
    v, u = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] / TEXTURE_SIZE
    block_y = v * row_count
    block_row = block_y.astype(int)
    block_x = (u * column_count + block_row * stagger) % column_count
    grain = draw_grain(rng)
    block_brightness = rng.normal(1, BLOCK_BRIGHTNESS_JITTER, (row_count, column_count, 1))
    texture = grain * block_brightness[block_row, block_x.astype(int)]
    is_horizontal_joint = block_y % 1 < row_count / TEXTURE_SIZE
    is_vertical_joint = block_x % 1 < column_count / TEXTURE_SIZE
    texture[is_horizontal_joint | is_vertical_joint] = joint_texel
    return texture


def fill_rectangle(
    texture: np.ndarray, left: float, bottom: float, right: float, top: float, texel: np.ndarray
) -> None:
    """Set a rectangle of `texture` to `texel` [4]. `left`, `bottom`, `right` and `top` are fractions of the size."""
    rows = slice(round(bottom * TEXTURE_SIZE), round(top * TEXTURE_SIZE))
    columns = slice(round(left * TEXTURE_SIZE), round(right * TEXTURE_SIZE))
    texture[rows, columns] = texel


def draw_text(texture: np.ndarray, text: str, center_y: float, font_scale: float, texel: np.ndarray) -> None:
    """Write `text` into `texture` in `texel` [4], centered at the fraction `center_y` of the height."""
    (text_width, text_height), _ = cv2.getTextSize(text, FONT, font_scale, FONT_THICKNESS_PX)
    left = (TEXTURE_SIZE - text_width) // 2
    baseline = round(TEXTURE_SIZE * (1 - center_y) + text_height / 2.5)
    coverage = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE), np.uint8)
    cv2.putText(coverage, text, (left, baseline), FONT, font_scale, 255, FONT_THICKNESS_PX)
    texture[coverage[::-1] > 127] = texel
