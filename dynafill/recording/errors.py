"""The exception of the recording format."""

from dynafill.common.errors import DynaFillError


class RecordingError(DynaFillError):
    """A recording cannot be read or written."""
