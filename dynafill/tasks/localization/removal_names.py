"""The names of the methods that remove dynamic objects. `--help` imports this module, so it must stay light.

A removal is a string: a `BuiltinRemoval`, or the name or run directory of an inpainting model, optionally followed by
`HOLE_ONLY_SUFFIX`.
"""

from enum import StrEnum
from pathlib import Path

from dynafill.common.errors import DynaFillError
from dynafill.tasks.inpainting.registry import MODELS as INPAINTING_MODELS

HOLE_ONLY_SUFFIX = ":hole"  # The model fills only the mask, and the shadows stay.


class BuiltinRemoval(StrEnum):
    """The removals that need no inpainting model."""

    NONE = "none"
    DROP = "drop"  # The descriptor ignores the features on the mask.
    TELEA = "telea"  # OpenCV fills the mask.
    STATIC = "static"  # The ground truth of a recording, which is the upper bound.


def normalize_removal_name(text: str) -> str:
    """Return the removal `text` in lower case if it is built in, and otherwise without trailing path separators."""
    return text.lower() if text.lower() in BuiltinRemoval else text.rstrip("/\\")


def get_removal_model(removal: str) -> str | None:
    """Return the name or the run directory of the inpainting model of `removal`, or None if it is built in."""
    return None if removal in BuiltinRemoval else removal.removesuffix(HOLE_ONLY_SUFFIX)


def resolve_inpainting_run(model: str) -> Path:
    """Return the run directory of `model`, which is the name of an inpainting model or a path."""
    from dynafill.runs.run_directory import resolve_run_directory

    return resolve_run_directory(model, INPAINTING_MODELS)


def validate_removal(removal: str) -> None:
    """Raise `DynaFillError` unless `removal` is built in or selects a readable run."""
    from dynafill.runs.run_directory import read_manifest

    model = get_removal_model(removal)
    if model is None:
        return
    run_directory = resolve_inpainting_run(model)
    if not model or not run_directory.is_dir():
        raise DynaFillError(f"unknown removal {model!r}: choose from {', '.join(BuiltinRemoval)}, a model or a run")
    read_manifest(run_directory)
