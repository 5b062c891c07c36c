import pytest
import torch

from stgraph.graph import Graph
from stgraph.models.retime import ReTime
from stgraph.nn.episode import Episode, interpolate
from stgraph.nn.retrieval import RelationalRetrieval
from stgraph.nn.synthesis import SynthesisBlock

NAN = torch.nan


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def ring(nodes):
    step = torch.eye(nodes).roll(1, 1) * (1 + torch.rand(nodes, 1))
    return Graph.from_dense(step + step.T)


def scrambled(model):
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return model


@pytest.mark.parametrize("first_order", [False, True])
def test_retrieval_returns_only_what_can_be_reached(first_order):
    path = Graph.from_edges([[0, 1, 1, 2], [1, 0, 2, 1]], num_nodes=4)
    retrieval = RelationalRetrieval(3, first_order=first_order)
    score, index = retrieval(path, torch.tensor([0, 3]))
    assert index.tolist() == [[1, -1 if first_order else 2, -1], [-1, -1, -1]]
    assert torch.equal(score > 0, index >= 0)
    allowed = torch.tensor([True, False, True, True])
    _, index = retrieval.attach(path, torch.tensor([[2.0, 1, 0, 0]]), allowed=allowed)
    assert index.tolist() == [[0, -1 if first_order else 2, -1]]


def test_updating_the_target_alone_equals_its_row_of_the_full_update():
    block = SynthesisBlock(16, 4).double()
    rows, bias = torch.randn(2, 5, 4, 16).double(), torch.randn(2, 5, 4).double()
    alone = block.update_target(rows[:, :, 0], rows, bias)
    torch.testing.assert_close(alone, block(rows, bias)[:, :, 0])


def test_interpolation_uses_readings_outside_the_window():
    values = torch.tensor([[NAN, 2, NAN, NAN, 8, NAN]])
    assert interpolate(values)[0].tolist() == [[2, 2, 4, 6, 8, 8]]
    line, back, _ = interpolate(values, torch.tensor([[[-3, -2], [NAN, NAN]]]))
    assert line.tolist() == [[1, 2, 4, 6, 8, 8]] and back.tolist() == [[3, 0, 1, 2, 0, 1]]


@pytest.mark.parametrize("build", [ReTime, ReTime.paper])
def test_empty_slots_order_and_batch_size_change_nothing(build):
    model = scrambled(build(2))
    target = torch.randn(7, 2, 9).where(torch.rand(7, 2, 9) < 0.4, NAN)
    target[0] = NAN
    references, scores = torch.randn(7, 2, 1, 4, 9), torch.rand(7, 4)
    references[..., 3, :], scores[:, 3] = NAN, 0
    references[1], scores[1] = NAN, 0
    estimate = model(Episode(target, references, scores))
    reordered = Episode(target[2:3], references[2:3].flip(3), scores[2:3].flip(1))
    torch.testing.assert_close(model(reordered), estimate[2:3], atol=1e-4, rtol=0)
    estimate.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("build", [ReTime, ReTime.paper])
def test_the_graph_form_equals_the_series_form_at_each_node(build):
    model, graph = scrambled(build(2, references=3)), ring(7)
    mask = torch.rand(2, 8, 7, 2) < 0.6
    x = torch.randn(2, 8, 7, 2).where(mask, NAN)
    filled = model.complete_graph(x, mask, graph)
    assert filled.isfinite().all() and torch.equal(filled[mask], x[mask])
    dense = graph.to_dense()
    others, relations = Graph.from_dense(dense[1:, 1:]), dense[0, 1:].expand(2, -1)
    alone = model.complete_series(x[:, :, 0], mask[:, :, 0], relations, x[:, :, 1:], others)
    torch.testing.assert_close(alone, filled[:, :, 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("content", [True, False])
def test_only_content_attention_carries_references_to_the_paper_target(content):
    model, target = ReTime.paper(content=content), torch.randn(1, 1, 6)
    first, second = (
        model(Episode(target, torch.randn(1, 1, 1, 3, 6), torch.ones(1, 3))) for _ in range(2)
    )
    assert torch.allclose(first, second) != content


@pytest.mark.parametrize("build", [ReTime, ReTime.paper])
def test_it_learns_to_forecast_from_an_earlier_period(build):
    model, graph = build(references=2, width=16), ring(4)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    mask, losses = (torch.arange(6) < 2)[:, None, None].expand(8, 6, 4, 1), []
    for _ in range(60):
        earlier = torch.randn(8, 6, 1, 1).expand(-1, -1, 4, -1)
        truth = -earlier / 2
        loss = (model.complete_graph(truth, mask, graph, earlier) - truth).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert sum(losses[-10:]) / 10 < losses[0] / 3


def test_damping_scales_the_correction_and_keeps_the_width_of_the_quantiles():
    torch.manual_seed(0)
    model = ReTime(quantiles=True)
    episode = Episode(torch.randn(2, 1, 6), torch.randn(2, 1, 1, 3, 6), torch.rand(2, 3))
    first = model.distribution(episode)
    torch.nn.init.normal_(model.head[-1].weight)
    whole, half = model.distribution(episode), model.damp(0.5).distribution(episode)
    torch.testing.assert_close(half[:2], (first[:2] + whole[:2]) / 2)
    torch.testing.assert_close(half[3] - half[2], whole[3] - whole[2])
