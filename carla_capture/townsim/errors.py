"""The exceptions of townsim."""

from dynafill.common.errors import DynaFillError


class TownsimError(DynaFillError):
    """The server cannot start with the given options."""


class RpcRequestError(DynaFillError):
    """A well-formed request cannot be fulfilled. CARLA's client raises the message as a `RuntimeError`."""
