import pytest
import torch

from stgraph.graph import Graph
from stgraph.ops import tadg_edges, tadg_sparse_edges
from tests.contract.spec import randn
from tests.contract.targets import DEFAULTS, SHIMS, device_fixture

device = device_fixture([*DEFAULTS, SHIMS[-1], "reference"])


def factors(nodes, device):
    torch.manual_seed(0)
    tensors = randn(2, nodes, 6), randn(2, nodes, 6), randn(2, 4, 5)
    return *(tensor.to(device) for tensor in tensors), (1, 2, 3)


@pytest.mark.parametrize("sample", ["hard", "soft", "expected"])
def test_a_complete_graph_gives_the_dense_op_with_the_same_noise(device, sample):
    inputs, prior = factors(37, device), randn(37, 37).to(device)
    options = {"sample": sample, "seed": torch.tensor(5, device=device)}
    graph = Graph.from_edges(torch.ones(37, 37).nonzero().T.flip(0)).to(device)
    weight, own = tadg_sparse_edges(*inputs, graph, prior=prior.flatten(), **options)
    expected = tadg_edges(*inputs, prior=prior, **options)
    torch.testing.assert_close(weight.view(2, 37, 37) + own.diag_embed(), expected)


def test_infinite_priors_force_and_forbid_edges(device):
    graph = Graph.from_edges([[1, 2, 0, 1], [0, 0, 1, 1]], capacity=5).to(device)
    prior = torch.tensor([1, -1, 1, 1, 1], device=device) * torch.inf
    weight, own = tadg_sparse_edges(*factors(3, device), graph, prior=prior.requires_grad_())
    assert weight.tolist() == [[0.5, 0, 0.5, 0, 0]] * 2 and own.tolist() == [[0.5, 0.5, 1]] * 2
    assert not torch.autograd.grad(weight.sum(), prior)[0].any()
