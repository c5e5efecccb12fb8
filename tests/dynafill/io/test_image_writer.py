"""Writing images in the background."""

import numpy as np
import pytest
from PIL import Image

from dynafill.io.image_writer import AsyncImageWriter


def test_unused_writer_creates_no_directory(tmp_path):
    with AsyncImageWriter(tmp_path / "output"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_queued_images_are_written_after_an_error(tmp_path):
    rgb = np.zeros((4, 4, 3), np.uint8)
    with pytest.raises(ValueError, match="bad frame"), AsyncImageWriter(tmp_path) as writer:
        for index in range(20):
            rgb[..., 0] = index
            writer.write_image(f"rgb/{index}.png", rgb)
        raise ValueError("bad frame")
    colors = [Image.open(tmp_path / f"rgb/{index}.png").getpixel((0, 0)) for index in range(20)]
    assert colors == [(index, 0, 0) for index in range(20)]
