"""The HDF5 recording format, with its labels and poses. It imports neither PyTorch nor CARLA."""

from typing import TYPE_CHECKING

from dynafill.recording.errors import RecordingError

if TYPE_CHECKING:
    from dynafill.recording.reader import Recording

__all__ = ["Recording", "RecordingError"]


def __getattr__(name: str) -> "type[Recording]":
    """Import `Recording` on first use, so that the package's other modules load without h5py and OpenCV."""
    if name != "Recording":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dynafill.recording.reader import Recording

    return Recording
