import pytest
import torch
import torch.nn.functional as F

from stgraph.nn.linear import Linear


@pytest.mark.parametrize("rows", [0, 3, 700])
@pytest.mark.parametrize("bias", [True, False])
def test_values_and_gradients_equal_torch(rows, bias):
    torch.manual_seed(0)
    layer = Linear(65, 40, bias=bias)
    x = torch.randn(rows, 4, 65).transpose(0, 1).requires_grad_()
    inputs = (x, *layer.parameters())
    ours, theirs = layer(x), F.linear(x, layer.weight, layer.bias)
    upstream = torch.randn_like(theirs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, upstream),
        torch.autograd.grad(theirs, inputs, upstream),
        atol=1e-3,
        rtol=1e-4,
    )
