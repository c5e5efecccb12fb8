import torch
from torch.autograd.functional import vjp

from dynafill.nn.layers import FastELU


def test_fast_elu_equals_torch_elu_in_values_and_gradients():
    features = torch.linspace(-20, 100, 601)
    output_gradient = features.cos()
    expected = vjp(torch.nn.ELU(), features, output_gradient)
    torch.testing.assert_close(vjp(FastELU(), features, output_gradient), expected)
