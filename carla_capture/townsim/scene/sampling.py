"""Random selection of items and colors."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

BRIGHTNESS_TO_HUE_JITTER_RATIO = 5


def sample_item[T](rng: Generator, items: Sequence[T]) -> T:
    """Return one of `items` with uniform probability. Unlike `rng.choice`, this preserves the item's type."""
    return items[int(rng.integers(len(items)))]


def sample_color(rng: Generator, palette: Sequence[int], jitter: float = 0.1) -> int:
    """Return a color of `palette` (0xRRGGBB) with a random change of brightness and hue.

    `jitter` is the standard deviation of the brightness factor.
    """
    base_rgb = np.array(list(sample_item(rng, palette).to_bytes(3)))  # [3]
    brightness = rng.normal(1, jitter)
    channel_gains = rng.normal(1, jitter / BRIGHTNESS_TO_HUE_JITTER_RATIO, 3)  # [3]
    rgb = (base_rgb * brightness * channel_gains).clip(0, 255)  # [3]
    return int.from_bytes(rgb.astype(np.uint8).tobytes())
