"""Replays the kernels of a function from CUDA graphs, so that the GPU does not wait for Python to launch each one."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only


class GraphCaptureError(RuntimeError):
    """A function that ran eagerly could not be captured."""


class _Capture(NamedTuple):
    """A graph, with the tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    arguments: tuple[Any, ...]
    result: Any


class CudaGraphCache:
    """The graphs of one function: one for each combination of tensor layouts and other values in its arguments.

    A replay runs no Python code. So the function must not copy values to or from the host, or modify the containers
    in its arguments, and must update any state in place. It receives copies of the tensors, and its result is detached.
    """

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()  # The default stream cannot be captured.
        self._known_signatures: set[Hashable] = set()
        self._captures: dict[Hashable, _Capture] = {}

    def call_function[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`. The first call with such arguments is eager, and the second is captured."""
        signature = _compute_signature(arguments)
        if signature not in self._known_signatures:
            self._known_signatures.add(signature)
            self._captures.clear()  # An eager call cannot share their memory, so it would double the peak.
            return self._warm_up(function, _copy_tensors(arguments))
        if signature not in self._captures:
            self._captures[signature] = self._capture_graph(function, _copy_tensors(arguments))

        capture = self._captures[signature]
        for captured, argument in zip(tree_leaves(capture.arguments), tree_leaves(arguments)):
            if isinstance(captured, Tensor):
                captured.copy_(argument)
        capture.graph.replay()
        return _copy_tensors(capture.result)  # The next replay of any graph may overwrite it.

    def _warm_up[Result](self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        """Compile, tune and allocate lazy state, none of which is possible during a capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return _copy_tensors(result)

    def _capture_graph(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        shared_pool = next((capture.graph.pool() for capture in self._captures.values()), None)
        # In the global mode, the loader's thread that pins memory would invalidate the capture.
        capture_context = torch.cuda.graph(graph, shared_pool, self._stream, capture_error_mode="thread_local")
        try:
            with capture_context:
                result = function(*arguments)
        except RuntimeError as error:
            raise GraphCaptureError(str(error).partition("\n")[0]) from error
        return _Capture(graph, arguments, tree_map_only(Tensor, Tensor.detach, result))


def _compute_signature(arguments: tuple[Any, ...]) -> Hashable:
    leaves, structure = tree_flatten(arguments)
    layouts = [(leaf.shape, leaf.stride(), leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return structure, *layouts


def _copy_tensors[Tree](tree: Tree) -> Tree:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), tree)
