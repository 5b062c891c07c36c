import pytest
import torch
import torch.nn.functional as F

import stgraph as sg
from stgraph.models.kits import KITS, kits_loss
from stgraph.nn.rff import RFF
from stgraph.nn.stgc import STGC


@pytest.fixture
def adjacency():
    torch.manual_seed(0)
    return torch.rand(7, 7, dtype=torch.float64) * (torch.rand(7, 7) < 0.6)


def gradients(output, *inputs):
    return torch.autograd.grad(output.square().sum(), inputs)


@pytest.mark.parametrize(("reach", "order", "steps"), [(1, 1, 5), (0, 1, 3), (2, 2, 6), (2, 1, 1)])
def test_stgc_equals_the_dense_equation(adjacency, reach, order, steps):
    layer = STGC(3, 4, reach=reach, order=order).double()
    z = torch.randn(2, steps, 7, 3, dtype=torch.float64, requires_grad=True)
    loopless = adjacency * (1 - torch.eye(7))
    sides = [F.normalize(matrix, p=1) for matrix in (loopless.T, loopless)]
    means = torch.cat([p.matrix_power(k + 1) @ z for k in range(order) for p in sides], -1)
    padded = F.pad(means, (0, 0, 0, 0, reach, reach))
    taps = enumerate(layer.taps.weight.split(4))
    expected = (sum(padded[:, t : t + steps] @ weight.T for t, weight in taps) + layer.bias).relu()
    ours = layer(z, sg.Graph.from_dense(adjacency))
    torch.testing.assert_close(ours, expected)
    inputs = (z, *layer.parameters())
    torch.testing.assert_close(gradients(ours, *inputs), gradients(expected, *inputs))


def test_rff_equals_the_dense_equation(adjacency):
    layer, z = RFF(4), torch.randn(3, 7, 4)
    observed = torch.arange(7) < 3
    similarity = (F.cosine_similarity(z[:, :, None], z[:, None], dim=-1) + 1) / 2
    score, index = similarity.masked_fill(observed[:, None] == observed, -1).max(-1)
    match = score[..., None] * z.take_along_dim(index[..., None], 1)
    torch.testing.assert_close(layer(z, observed), layer.fuse(torch.cat([z, match], -1)).relu())


def test_the_loss_is_the_same_on_kernels_and_twins_and_reads_no_masked_cell(adjacency):
    model, graph = KITS(2, width=8).double(), sg.Graph.from_dense(adjacency)
    x, mask = torch.randn(2, 4, 7, 2, dtype=torch.float64), torch.rand(2, 4, 7, 1) < 0.5
    mask = mask.expand_as(x)
    native = kits_loss(model, x.masked_fill(~mask, torch.nan), mask, graph)
    with sg.backend("reference"):
        first = model(x, mask, graph)
        second = model(first, ~mask, graph)
    expected = F.l1_loss(first[mask], x[mask]) + F.l1_loss(second, torch.where(mask, x, first))
    torch.testing.assert_close(native, expected)
    weights = list(model.parameters())
    torch.testing.assert_close(gradients(native, *weights), gradients(expected, *weights))


def test_each_graph_of_a_batch_is_estimated_as_if_alone(adjacency):
    model = KITS(width=8).double()
    x, mask = torch.randn(2, 4, 12, 1, dtype=torch.float64), torch.rand(2, 4, 12, 1) < 0.5
    parts = adjacency, adjacency[:5, :5].T
    batch, joined = (torch.arange(12) >= 7).long(), sg.Graph.from_dense(torch.block_diag(*parts))
    alone = [
        model(x[:, :, batch == i], mask[:, :, batch == i], sg.Graph.from_dense(part))
        for i, part in enumerate(parts)
    ]
    first = torch.cat(alone, 2)
    torch.testing.assert_close(model(x, mask, joined, batch=batch), first)
    assert not torch.allclose(model(x, mask, joined), first)
    second = model(first, ~mask, joined, batch=batch)
    expected = F.l1_loss(first[mask], x[mask]) + F.l1_loss(second, torch.where(mask, x, first))
    torch.testing.assert_close(kits_loss(model, x, mask, joined, batch=batch), expected)


def test_the_corrector_estimates_an_observed_node_as_if_it_were_hidden():
    torch.manual_seed(0)
    network = sg.models.KITSCorrector(3, 2, 1, messages=2, rff=False, members=2, distribution=True)
    torch.nn.init.normal_(network.output.weight)
    graph = sg.Graph.from_edges(torch.ones(5, 5).nonzero().T, num_nodes=5)
    graphs = network.edge_sets(graph, torch.randn(1, graph.capacity, 1))
    x, start, features, context = (torch.randn(1, 4, 5, size) for size in (1, 1, 3, 2))
    mask = torch.ones_like(x, dtype=torch.bool)
    at_once = network(x, mask, graphs, features, context, start=start)
    mask[:, :, 2] = False
    hidden = network(torch.where(mask, x, start), mask, graphs, features, context)
    torch.testing.assert_close(at_once[:, :, 2], hidden[:, :, 2])
