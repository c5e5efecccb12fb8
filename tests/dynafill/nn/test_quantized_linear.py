"""The int8 linear layer, against the float32 one."""

import pytest
import torch
from torch import nn

from dynafill.nn.quantized_linear import QuantizedLinear

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is used only with AVX2")


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 10), (1, -10), (0, 0), (0, 3)])
@torch.inference_mode()
def test_output_approximates_float32(scale, offset):
    linear = nn.Linear(96, 32)
    linear.weight[0] = 1  # The largest levels of both operands would saturate 16 bits.
    linear.weight[1] = 0
    inputs = scale * torch.randn(20, 96) + offset
    expected = linear(inputs)
    assert (QuantizedLinear(linear)(inputs) - expected).norm() < 0.02 * expected.norm()
