"""Declares RPC methods, whose arguments are validated against the annotations of their handlers."""

import inspect
from collections.abc import Callable
from types import GenericAlias
from typing import Any

import msgspec

from carla_capture.townsim.server.simulator import Simulator


class RpcMethod:
    """Wraps `handler`, which takes the `Simulator` and then the arguments of the request."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        signature = inspect.signature(handler)
        _, *parameters = signature.parameters.values()
        self._handler = handler
        self._arguments_type = GenericAlias(tuple, tuple(parameter.annotation for parameter in parameters))
        self.has_return_value = signature.return_annotation is not None

    def call_handler(self, simulator: Simulator, arguments: list) -> Any:
        """Call the handler on `simulator`. Raises `msgspec.ValidationError` if `arguments` have the wrong types."""
        return self._handler(simulator, *msgspec.convert(arguments, self._arguments_type))


class RpcMethodTable(dict[str, RpcMethod]):
    """RPC methods by name."""

    def register_handler[Handler: Callable[..., Any]](self, handler: Handler) -> Handler:
        """Decorate `handler` as the RPC method of the same name."""
        self[handler.__name__] = RpcMethod(handler)
        return handler
