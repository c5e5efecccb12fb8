"""A single color image."""

from pathlib import Path

from dynafill.datasets.formats.base import FormatSpec, OpenedSequence, ReadOptions
from dynafill.datasets.streams import open_rgb_files
from dynafill.io.file_listing import IMAGE_SUFFIXES


def open_image_file(path: Path, options: ReadOptions) -> OpenedSequence | None:
    """Open the image at `path` as a sequence of one frame, with `options.bit_depth`."""
    if path.is_dir() or path.suffix.lower() not in IMAGE_SUFFIXES:
        return None
    return OpenedSequence(open_rgb_files([path], options.bit_depth))


FORMAT = FormatSpec(description="an image", open_sequence=open_image_file)
