"""A linear layer for inference in 8-bit integers, which an x86 CPU computes twice as fast as float32."""

import cv2
import torch
from torch import Tensor, nn

from dynafill.nn.tensors import has_native_bfloat16

MAX_WEIGHT_LEVEL = 63  # AVX2 sums two products in 16 bits, which weights of 8 bits would saturate.
MAX_INPUT_LEVEL = 254  # leaves one level for the rounding of the zero point
MIN_RANGE = 1e-12


def prefers_int8(device: torch.device) -> bool:
    """Return whether `QuantizedLinear` is the fastest linear layer on `device`."""
    has_avx2 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx2", False)
    return has_avx2 and not has_native_bfloat16(device)


class QuantizedLinear(nn.Module):
    """Approximates `linear` on the CPU. Each row of its weight has a scale, and each input is scaled to its range."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()  # [output, input]
        self._weight_scales = weight.abs().amax(1).clamp(min=MIN_RANGE) / MAX_WEIGHT_LEVEL
        self._weight_zero_points = torch.zeros(len(weight), dtype=torch.long)
        weight_levels = (weight / self._weight_scales[:, None]).round().char()
        self._packed_weight = torch.ops.onednn.qlinear_prepack(weight_levels, None)
        self._bias = linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the float32 output [n, output] for `inputs` [n, input]."""
        minimum, maximum = inputs.aminmax()
        lower_bound = min(minimum.item(), 0)
        upper_bound = max(maximum.item(), MIN_RANGE)
        scale = (upper_bound - lower_bound) / MAX_INPUT_LEVEL
        zero_point = round(-lower_bound / scale)
        levels = cv2.convertScaleAbs(inputs.numpy(), alpha=1 / scale, beta=zero_point)  # PyTorch takes three passes.
        return torch.ops.onednn.qlinear_pointwise(
            qx=torch.from_numpy(levels),
            x_scale=scale,
            x_zero_point=zero_point,
            qw=self._packed_weight,
            w_scale=self._weight_scales,
            w_zero_point=self._weight_zero_points,
            bias=self._bias,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )
