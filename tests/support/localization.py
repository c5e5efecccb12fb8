"""Inputs for the tests of place recognition."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from dynafill.nn.pretrained import DINO_V2, WeightsUnavailableError


def require_dino_weights():
    """Skip the test if DINOv2 cannot be downloaded."""
    try:
        DINO_V2.fetch_file()
    except WeightsUnavailableError as error:
        pytest.skip(str(error))


def write_image_directory(directory, images_by_file_name):
    """Create `directory` with the uint8 arrays in `images_by_file_name`, and return its path."""
    directory = Path(directory)
    directory.mkdir(parents=True)
    for file_name, image in images_by_file_name.items():
        Image.fromarray(image).save(directory / file_name)
    return directory


def write_recording_excerpt(source_path, path, frames):
    """Write the slice `frames` of the recording at `source_path` to `path`, as a recording of one sequence."""
    with h5py.File(source_path) as source, h5py.File(path, "w") as excerpt:
        excerpt.attrs.update(source.attrs)

        def copy_dataset(name, item):
            if name.startswith("sequences/"):
                excerpt.create_dataset(name, data=item[:1], dtype=item.dtype)
            elif isinstance(item, h5py.Dataset) and item.shape[:1] == source["time"].shape:
                excerpt[name] = item[frames]
            elif isinstance(item, h5py.Dataset):
                source.copy(name, excerpt, name)

        source.visititems(copy_dataset)
        excerpt["sequence"][:] = 0
    return path


def create_noise_image(height, width):
    """Return the same random uint8 image [`height`, `width`, 3] at each call."""
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
