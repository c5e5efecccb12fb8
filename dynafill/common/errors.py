"""The base class of the project's exceptions."""


class DynaFillError(Exception):
    """An error that the user can correct. Commands print its message as one line, without a traceback."""
