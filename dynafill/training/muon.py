"""Muon (Jordan et al., 2024), which orthogonalizes each matrix's update. `torch.optim.Muon` rejects convolutions."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.optimizer import ParamsT

# Five Newton-Schulz iterations with this quintic polynomial move every singular value to about 1.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
UPDATE_RMS = 0.2  # about that of Adam's updates, so that one learning rate serves matrices and biases
EPSILON = 1e-12


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov `momentum` and decoupled `weight_decay`. Vectors get the normalized momentum."""

    def __init__(self, parameters: ParamsT, momentum: float = 0.9, weight_decay: float = 0.03) -> None:
        super().__init__(parameters, {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every parameter from its gradient. `closure` is ignored."""
        for group in self.param_groups:
            parameters = group["params"]
            updates = self._advance_momentum(parameters, group["momentum"])
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            step_size = UPDATE_RMS * group["lr"]  # a float, or a tensor in a CUDA graph
            indices_by_shape = defaultdict(list)  # One kernel for each tensor would leave a GPU mostly idle.
            for index, parameter in enumerate(parameters):
                indices_by_shape[parameter.shape].append(index)
            for indices in indices_by_shape.values():
                steps = step_size * _normalize_updates(torch.stack([updates[index] for index in indices]))
                torch._foreach_sub_([parameters[index] for index in indices], steps.unbind())

    def _advance_momentum(self, parameters: list[Tensor], momentum: float) -> Sequence[Tensor]:
        """Add the gradients of `parameters` to their buffers, and return their Nesterov updates."""
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        buffers = [self.state[parameter]["momentum_buffer"] for parameter in parameters]
        torch._foreach_lerp_(buffers, gradients, 1 - momentum)
        return torch._foreach_lerp(gradients, buffers, momentum)


def _normalize_updates(updates: Tensor) -> Tensor:
    """Return the `updates` [N, ...] of N parameters with an RMS of 1. Matrices are orthogonalized first."""
    shape = updates.shape
    if updates.ndim > 2:
        updates = orthogonalize_matrices(updates.flatten(2)).float()
    rows = updates.reshape(len(updates), -1)
    return F.rms_norm(rows, rows.shape[1:], eps=EPSILON**2).view(shape)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return matrices with the singular vectors of `matrices` [B, M, N], and singular values of about 1."""
    _, row_count, column_count = matrices.shape
    if row_count > column_count:  # The transpose has the smaller Gram matrix.
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + EPSILON)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT  # [B, M, M]
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(polynomial, matrices, beta=linear)
    return matrices
