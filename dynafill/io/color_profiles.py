"""Converts images with an ICC profile to sRGB, which the models expect and viewers assume for the results."""

import io
import logging
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

logger = logging.getLogger(__name__)

PROBE_LEVELS = (0, 16, 64, 128, 192, 255)
MAX_SRGB_DIFFERENCE = 1  # levels of 255, by which the sRGB profiles of different vendors differ
MODES_BY_COLOR_SPACE = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> np.ndarray:
    """Return the 8-bit `image`, whose colors `icc_profile` describes, as sRGB [H, W, 3] uint8. None means sRGB."""
    transform = _build_transform(icc_profile, image.mode) if icc_profile else None
    if transform is None:
        return np.array(image.convert("RGB"))
    return np.array(transform.apply(image.convert(transform.input_mode)))


@lru_cache(maxsize=8)
def _build_transform(icc_profile: bytes, image_mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `icc_profile` to sRGB, or None if it is the identity or does not fit `image_mode`."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        mode = MODES_BY_COLOR_SPACE[profile.profile.xcolor_space.strip()]
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ImageCms.PyCMSError):
        logger.info("Ignoring an invalid ICC profile, as image viewers do.")
        return None
    # Converters leave the profile of the original's color space in a file, and viewers ignore it.
    if (mode == "CMYK") != (image_mode == "CMYK") or (mode == "L" and Image.getmodebase(image_mode) != "L"):
        return None
    if mode != "CMYK" and _is_identity(transform):
        return None
    logger.info("Converting colors from the ICC profile %r to sRGB.", profile.profile.profile_description or "")
    return transform


def _is_identity(transform: ImageCms.ImageCmsTransform) -> bool:
    colors = np.stack(np.meshgrid(PROBE_LEVELS, PROBE_LEVELS, PROBE_LEVELS), axis=-1).astype(np.uint8)
    probe = Image.fromarray(colors.reshape(1, -1, 3)).convert(transform.input_mode)
    difference = np.array(transform.apply(probe), int) - np.array(probe.convert("RGB"))
    return bool(np.abs(difference).max() <= MAX_SRGB_DIFFERENCE)
