import math

import pytest
import torch

from stgraph.native import backend
from stgraph.ops.gumbel_sigmoid import gumbel_sigmoid
from stgraph.ops.tadg_edges import tadg_edges
from tests.contract.targets import GPUS, INSTRUCTION_SETS, SHIMS, TARGETS, running_on

RANKS = (2, 1, 18)
on_each_kernel = pytest.mark.parametrize("target", [*INSTRUCTION_SETS, SHIMS[-1], *GPUS])


def inputs(batch, nodes, device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    shapes = [(batch, nodes, sum(RANKS))] * 2 + [(batch, 3, 5), (nodes, nodes)]
    return [(0.4 * torch.randn(shape)).to(device, dtype).requires_grad_() for shape in shapes]


def graphs_and_gradients(tensors, **options):
    query, key, units, prior = tensors
    seed = torch.tensor(3, device=query.device)
    graphs = tadg_edges(query, key, units, RANKS, prior=prior, seed=seed, **options)
    upstream = torch.arange(graphs.numel()).sin().view(graphs.shape).to(graphs)
    return [t.detach().cpu() for t in (graphs, *torch.autograd.grad(graphs, tensors, upstream))]


@on_each_kernel
def test_with_a_silent_mlp_it_is_gumbel_sigmoid_of_the_prior(target):
    with running_on(target) as device:
        query, key, units, prior = inputs(2, 21, device)
        seed = torch.tensor(5, device=device)
        fused = tadg_edges(query, key, units * 0, RANKS, prior=prior, seed=seed)
        assert torch.equal(
            fused, gumbel_sigmoid(prior.expand(2, -1, -1), seed=seed, transition=True)
        )


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("target", TARGETS)
def test_a_share_of_several_tiles(target, splits, monkeypatch):
    """Small inputs get a share per tile; only large ones would reach this path by themselves."""
    monkeypatch.setitem(tadg_edges.__globals__, "_count_splits", lambda *_: splits)
    with backend("reference"):
        expected = graphs_and_gradients(inputs(2, 131, dtype=torch.float64))
    with running_on(target) as device:
        actual = graphs_and_gradients(inputs(2, 131, device, torch.float64))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-11)


@on_each_kernel
def test_an_infinite_prior_forbids_and_forces_edges(target):
    with running_on(target) as device:
        tensors = inputs(3, 9, device)
        tensors[3].detach()[:, :2] = torch.tensor([-math.inf, math.inf], device=device)
        graphs, *gradients = graphs_and_gradients(tensors)
    assert not graphs[:, 1:, 0].any() and graphs[:, :, 1].all()
    assert all(gradient.isfinite().all() for gradient in gradients)


@on_each_kernel
@pytest.mark.parametrize("spoiled", [0, 1, 2], ids=["query", "key", "units"])
def test_nan_shows_in_its_own_graph_only(target, spoiled):
    with running_on(target) as device:
        tensors = inputs(3, 19, device)
        clean = graphs_and_gradients(tensors)
        tensors[spoiled].detach()[0, -1, 0] = math.nan
        results = graphs_and_gradients(tensors)
    assert results[0][0].isnan().any()
    for result, expected in zip(results[:4], clean, strict=False):
        assert torch.equal(result[1:], expected[1:])


def test_backward_keeps_no_tensor_of_edges_but_the_output():
    query, key, units, _ = inputs(2, 100)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()), lambda t: t):
        graphs = tadg_edges(query, key, units, RANKS)
    assert sum(saved) == sum(t.numel() for t in (graphs, query, key, units)) + 1  # and the seed
