import pytest
import torch

from dynafill.nn.upsampling import BilinearUpsample


@pytest.mark.parametrize("size", [(1, 2), (5, 4)])
def test_compiled_gradient_equals_that_of_pytorch(size):
    features = torch.randn(2, 3, *size, requires_grad=True)
    expected = torch.nn.Upsample(scale_factor=2, mode="bilinear")(features)
    actual = torch.compile(BilinearUpsample(), backend="eager", fullgraph=True)(features)
    assert actual.grad_fn.name() != expected.grad_fn.name()
    output_gradient = torch.randn_like(expected)
    gradients = [torch.autograd.grad(output, features, output_gradient) for output in (actual, expected)]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]))
