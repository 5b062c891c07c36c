import pytest
import torch
import torch.nn.functional as F

from stgraph.nn.dpgc import DPGC
from stgraph.nn.dropout import Dropout
from stgraph.nn.identification import Identification
from stgraph.nn.inception import GatedInception
from stgraph.nn.revin import RevIN, carry_forward

NAN = float("nan")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def series(*values):
    return torch.tensor(values).view(1, -1, 1, 1)


def test_gaps_take_the_latest_reading():
    x = series(NAN, 2.0, NAN, 5.0, NAN)
    assert carry_forward(x, ~x.isnan()).flatten().tolist() == [2, 2, 2, 5, 5]
    before = torch.full((1, 1, 1), 9.0)
    assert carry_forward(x, ~x.isnan(), before).flatten().tolist() == [9, 2, 2, 5, 5]
    assert carry_forward(x, torch.zeros_like(x, dtype=bool)).flatten().tolist() == [0] * 5


def test_revin_takes_its_statistics_from_observed_cells():
    x = series(10.0, NAN, NAN, 14.0)
    mask = ~x.isnan()
    _, statistics = RevIN(1, eps=0)(carry_forward(x, mask), mask)
    assert (statistics.centre.item(), statistics.spread.item()) == (12, 2)


@pytest.mark.parametrize("centre", ["mean", "last"])
def test_revin_is_reversible(centre):
    layer = RevIN(3, centre=centre)
    with torch.no_grad():
        layer.gain.uniform_(0.5, 2)
        layer.shift.normal_()
    x = 5 + 3 * torch.randn(2, 6, 4, 3)
    normalised, statistics = layer(x)
    torch.testing.assert_close(layer.restore(normalised[..., :1], statistics), x[..., :1])


@pytest.mark.parametrize(("widths", "dilation"), [((2, 3, 6, 7), 1), ((2, 3, 6, 7), 3), ((1,), 1)])
def test_inception_equals_its_separate_convolutions(widths, dilation):
    layer = GatedInception(5, 8, widths, dilation)
    x = torch.randn(2, 21, 3, 5)
    signals, gates = [], []
    for width, branch in zip(widths, layer.branches, strict=True):
        kernel = branch.weight.view(-1, width, 5).mT.unsqueeze(-1)
        out = F.conv2d(x.permute(0, 3, 1, 2), kernel, branch.bias, dilation=(dilation, 1))
        signal, gate = out[:, :, layer.shrink - 21 :].chunk(2, 1)
        signals.append(signal)
        gates.append(gate)
    expected = torch.cat(signals, 1).tanh() * torch.cat(gates, 1).sigmoid()
    torch.testing.assert_close(layer(x), expected.permute(0, 2, 3, 1))


def test_dpgc_follows_its_equations():
    layer = DPGC(4, 6)
    x, pattern, query = torch.randn(2, 3, 5, 4), torch.randn(2, 5, 4), torch.randn(2, 5, 1)
    transition = torch.rand(2, 5, 5).softmax(-1)
    states, restarts = [x], []
    for onward, own in zip(layer.neighbour_keys, layer.own_keys, strict=True):
        spread = torch.einsum("bij,btjc->btic", transition, states[-1])
        keys = (
            onward.reduce(spread + onward.mix(spread)).mean(1),
            own.reduce(pattern + own.mix(pattern)),
        )
        a, b = torch.stack([torch.tanh(query + key) for key in keys]).softmax(0)
        states.append(a[:, None] * spread + (b * pattern)[:, None])
        restarts.append(b)
    expected = layer.output(torch.cat(states, -1)), torch.cat(restarts, -1)
    torch.testing.assert_close(layer(x, transition, pattern, query), expected)


@pytest.mark.parametrize("options", [{}, {"join": "add", "harmonics": 3}])
def test_identification_tells_nodes_hours_and_days_apart(options):
    layer = Identification(2, 3, 8, slots_per_day=24, days_per_week=7, **options).eval()
    out = layer(torch.zeros(3, 2, 3), torch.tensor([0, 5, 0]), torch.tensor([0, 0, 6]))
    assert torch.pdist(out.flatten(0, 1)).min() > 1e-3


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    layer, x = Dropout(0.3), torch.ones(100_001, 4)
    out = layer(x)
    assert (out == 0).float().mean(0) == pytest.approx([0.3] * 4, abs=0.01)
    assert out.mean() == pytest.approx(1, abs=0.01)
    torch.testing.assert_close(out.T.corrcoef(), torch.eye(4), atol=0.02, rtol=0)
    assert torch.equal(layer.eval()(x), x)
