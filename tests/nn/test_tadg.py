import math

import pytest
import torch
from torch.nn import functional as F

from stgraph.native import record_kernels
from stgraph.nn.dpgc import DPGC
from stgraph.nn.tadg import TADG
from stgraph.reference.gumbel_sigmoid import uniform

NODES, WINDOW, HEADS = 19, 12, 4


def make(nodes=NODES, **options):
    """A layer in float64 with every parameter off its initial value, and a batch of windows."""
    torch.manual_seed(0)
    layer = TADG(nodes, WINDOW, heads=HEADS, **options).double()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return layer, torch.randn(3, WINDOW, nodes, dtype=torch.float64)


def literal_logits(layer, x):
    """The paper's equations on dense `[B, N, N]` scores, with the layer's parameters."""

    def norm(score, module):
        return F.layer_norm(score, score.shape[-1:], module.weight, module.bias)

    def heads(projection):
        return F.leaky_relu(projection).unflatten(-1, (HEADS, -1)).transpose(1, 2)

    e, s = layer.embedding.expand(len(x), -1, -1), layer.summary(x.mT)
    w_e, u_r_e, w_u_e = layer.gate.from_embedding(e).chunk(3, -1)
    w_r_s, w_h_s = layer.gate.from_summary(s).chunk(2, -1)
    z = torch.sigmoid(w_e + e + s + layer.gate.summary_gain * s)
    r = torch.sigmoid(w_r_s + u_r_e)
    h = torch.tanh(w_h_s + r * w_u_e)
    f = layer.gate.norm(z * e + (1 - z) * h + e)

    q, k = heads(layer.fused.query(f)), heads(layer.fused.key(f))
    v = f + layer.fused.value_gain * f.sum(-1, keepdim=True)
    attention = (q @ k.mT / math.sqrt(q.shape[-1])).sum(1)
    fused = norm(attention, layer.fused.attention_norm) + norm(v @ v.mT, layer.fused.value_norm)
    scores = torch.stack([norm(e @ e.mT, layer.static), norm(s @ s.mT, layer.dynamic), fused], -1)
    scores = scores + scores * layer.excite(scores.mean((1, 2), keepdim=True))
    return layer.output(torch.relu(layer.hidden(scores))).squeeze(-1)


def literal_transition(adjacency):
    eye = torch.eye(adjacency.shape[-1])
    looped = adjacency * (1 - eye) + eye
    return looped / looped.sum(-1, keepdim=True)


def test_training_graph_and_gradients_follow_the_equations():
    layer, x = make()
    prior = torch.randn(NODES, NODES, dtype=torch.float64)
    inputs = [x.requires_grad_(), prior.requires_grad_(), *layer.parameters()]
    torch.manual_seed(1)
    ours = layer(x, prior)

    torch.manual_seed(1)
    u = uniform(ours.numel(), torch.randint(2**62, ())).double().view_as(ours)
    soft = torch.sigmoid((literal_logits(layer, x) + prior + u.log() - (1 - u).log()) / 0.5)
    literal = literal_transition((soft > 0.5).double() + soft - soft.detach())

    torch.testing.assert_close(ours, literal)
    upstream = torch.randn_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, upstream), torch.autograd.grad(literal, inputs, upstream)
    )


def test_evaluation_gives_the_expected_graph():
    layer, x = make()
    expected = torch.sigmoid(literal_logits(layer, x)) * (1 - torch.eye(NODES))
    torch.testing.assert_close(layer.probabilities(x), expected)
    torch.testing.assert_close(layer.eval()(x), literal_transition(expected))
    assert not layer.probabilities(x).diagonal(dim1=1, dim2=2).any()


def test_a_window_gets_the_same_graph_alone_and_in_a_batch():
    layer, x = make()
    layer, x = layer.float().eval(), x.float()
    torch.testing.assert_close(layer(x[1:2]), layer(x)[1:2])


@pytest.mark.parametrize("nodes", [1, 2, NODES])
@pytest.mark.parametrize("spread", [0.0, 1.0, 1e4])
def test_float32_agrees_with_float64_where_the_moments_are_degenerate(nodes, spread):
    layer, x = make(nodes)
    expected = torch.sigmoid(literal_logits(layer, x * spread)) * (1 - torch.eye(nodes))
    probabilities = layer.float().probabilities((x * spread).float())
    torch.testing.assert_close(probabilities, expected.float(), atol=1e-3, rtol=0)
    gradients = torch.autograd.grad(probabilities.sum(), list(layer.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(
    "options",
    [
        {"scores": ("static",)},
        {"scores": ("dynamic",)},
        {"scores": ("static", "fused"), "gate": False},
        {"channel_attention": False, "sample": "soft"},
        {"sample": "expected"},
    ],
)
def test_every_parameter_of_an_ablation_is_used(options):
    layer, x = make(**options)
    graph = layer(x)
    torch.testing.assert_close(graph.sum(-1), torch.ones_like(graph[..., 0]))
    graph.square().sum().backward()
    assert [name for name, value in layer.named_parameters() if value.grad is None] == []


def test_autocast_gives_nearly_the_same_graph():
    layer, x = make()
    layer, x = layer.float().eval(), x.float()
    with torch.autocast("cpu", torch.bfloat16):
        graph = layer(x.bfloat16())
    torch.testing.assert_close(graph.float(), layer(x), atol=2e-3, rtol=0)


def test_candidates_give_the_dense_graph_with_other_edges_forbidden():
    dense, x = make()
    sparse = TADG(NODES, WINDOW, heads=HEADS, candidates=5).double()
    sources = torch.rand(NODES, NODES).fill_diagonal_(2).argsort(1)[:, :5]
    sparse.load_state_dict(dense.state_dict() | {"candidates": sources})
    prior = torch.randn(NODES, 5, dtype=torch.float64, requires_grad=True)
    forbidding = torch.full((NODES, NODES), -math.inf).double().scatter(1, sources, prior)
    torch.testing.assert_close(
        sparse.probabilities(x, prior),
        dense.probabilities(x, forbidding).gather(2, sources.expand(3, -1, -1)),
    )
    torch.testing.assert_close(sparse.eval()(x, prior).to_dense(), dense.eval()(x, forbidding))

    convolve = DPGC(4, 2, restart=False).double()
    state = torch.randn(3, 2, NODES, 4, dtype=torch.float64, requires_grad=True)
    results = []
    with record_kernels() as ran:
        for layer, logits in ((sparse, prior), (dense, forbidding)):
            y = convolve(state, layer(x, logits))[0]
            inputs = [state, prior, *layer.parameters()]
            results.append((y, torch.autograd.grad(y.square().sum(), inputs)))
    torch.testing.assert_close(*results)
    assert {"tadg_sparse_edges", "aggregate"} <= {kernel for kernel, _ in ran}


def test_bad_candidates_are_named():
    with pytest.raises(ValueError, match="candidates must be from 0 to 18"):
        TADG(NODES, WINDOW, candidates=NODES)
    layer = TADG(NODES, WINDOW, candidates=2)
    with pytest.raises(ValueError, match="sources must have shape"):
        layer.set_candidates(torch.zeros(NODES, 3, dtype=torch.int64))
    with pytest.raises(ValueError, match="holds node 19"):
        layer.load_state_dict(layer.state_dict() | {"candidates": torch.full((NODES, 2), NODES)})
    with pytest.raises(ValueError, match="prior must have shape"):
        layer(torch.zeros(1, WINDOW, NODES), torch.zeros(NODES, NODES))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="scores"):
        TADG(NODES, WINDOW, scores=("spatial",))
    with pytest.raises(ValueError, match=r"x must be \[batch, 12, 19\]"):
        TADG(NODES, WINDOW)(torch.zeros(2, NODES, WINDOW))
