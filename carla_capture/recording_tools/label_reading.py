"""Reads the label images of a recording, for the tools that use a label as an index."""

import numpy as np

from dynafill.recording import Recording
from dynafill.recording.errors import RecordingError
from dynafill.recording.labels import CLASSES


def read_validated_labels(recording: Recording, world: str, frame_index: int) -> np.ndarray:
    """Return the class IDs [H, W] of `world` at `frame_index`, or raise `RecordingError` if one names no class."""
    labels = recording.read(f"{world}/semantics", frame_index)
    if labels.max() >= len(CLASSES):
        raise RecordingError(
            f"{world}/semantics of frame {frame_index} in {recording.path} has the label {labels.max()}, "
            f"expected 0 to {len(CLASSES) - 1}: `carla-capture check` lists all invalid frames"
        )
    return labels
