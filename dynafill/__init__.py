"""Removes dynamic objects and their shadows from an RGB-D stream, online."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dynafill.tasks.depth_completion.predictor import Completer
    from dynafill.tasks.inpainting.predictor import Inpainter
    from dynafill.tasks.localization.predictor import Localizer
    from dynafill.tasks.segmentation.predictor import Segmenter
    from dynafill.training.recording_dataset import RecordingDataset

__all__ = ["Completer", "Inpainter", "Localizer", "RecordingDataset", "Segmenter"]

_CLASS_MODULES = {
    "Completer": "dynafill.tasks.depth_completion.predictor",
    "Inpainter": "dynafill.tasks.inpainting.predictor",
    "Localizer": "dynafill.tasks.localization.predictor",
    "RecordingDataset": "dynafill.training.recording_dataset",
    "Segmenter": "dynafill.tasks.segmentation.predictor",
}


def __getattr__(name: str) -> type:
    """Import the class `name` on first use, so that capture and --help never load PyTorch."""
    if name not in _CLASS_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_CLASS_MODULES[name]), name)
