import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from stgraph.native import backend
from stgraph.ops.gumbel_sigmoid import gumbel_sigmoid
from stgraph.reference.gumbel_sigmoid import philox, uniform
from tests.contract.targets import GPUS, INSTRUCTION_SETS, SHIMS, running_on

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
SEED = torch.tensor(7)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["twin", *INSTRUCTION_SETS, SHIMS[-1], *GPUS])
def device(request):
    if request.param == "twin":
        with backend("reference"):
            yield torch.device("cpu")
    else:
        with running_on(request.param) as device:
            yield device


def sample_and_gradient(logits, *args, seed=SEED, **options):
    logits = logits.detach().requires_grad_()
    sample = gumbel_sigmoid(logits, *args, seed=seed.to(logits.device), **options)
    upstream = torch.linspace(1, 2, sample.numel()).view(sample.shape).to(sample)
    return sample.detach(), torch.autograd.grad(sample, logits, upstream)[0]


def words(text):
    return torch.tensor([int(word, 16) for word in text.split()])


# The known-answer vectors of Random123 for philox4x32 with 10 rounds.
@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_published_philox_vectors(counter, key, expected):
    assert torch.equal(philox(words(counter), words(key)), words(expected))


def test_the_first_elements_take_the_published_words(device):
    zeros = torch.zeros(4, dtype=torch.float64, device=device)
    u = gumbel_sigmoid(zeros, 1.0, hard=False, seed=torch.tensor(0, device=device))
    expected = ((words("6627e8d5 e169c58d bc57ac4c 9b00dbd8") >> 9).double() + 0.5) / 2**23
    torch.testing.assert_close(u.cpu(), expected, rtol=0, atol=1e-14)


def test_float32_noise_decides_edges_to_1e_minus_5(device):
    noise = uniform(20_000, SEED).double().logit().to(device)
    seed = SEED.to(device)
    assert gumbel_sigmoid((1e-5 - noise).float(), seed=seed).all()
    assert not gumbel_sigmoid((-1e-5 - noise).float(), seed=seed).any()


def test_equals_a_two_class_gumbel_softmax_in_distribution():
    count, logit = 200_000, 0.8
    ours = gumbel_sigmoid(torch.full((count,), logit), 0.7, hard=False)
    theirs = torch.nn.functional.gumbel_softmax(torch.tensor([logit, 0]).expand(count, 2), 0.7)
    levels = torch.linspace(0.05, 0.95, 19)
    torch.testing.assert_close(
        ours.quantile(levels), theirs[:, 0].quantile(levels), atol=0.01, rtol=0
    )


@pytest.mark.parametrize("tau", [0.1, 2.0])
def test_edge_frequencies(tau):
    logits, count = torch.linspace(-8, 8, 17), 200_000
    sample = gumbel_sigmoid(logits.expand(count, -1), tau)
    assert ((sample == 0) | (sample == 1)).all()
    p = logits.sigmoid()
    assert ((sample.mean(0) - p).abs() < 4.5 * (p * (1 - p) / count).sqrt()).all()


def test_rows_neighbours_calls_and_adjacent_seeds_are_independent():
    count = 100_000
    zeros = torch.zeros(4, count)
    draws = [gumbel_sigmoid(zeros), gumbel_sigmoid(zeros)]
    draws += [gumbel_sigmoid(zeros, seed=torch.tensor(seed)) for seed in (0, 1, 2**32)]
    draws += [draws[0].roll(lag, 1) for lag in (1, 2, 3, 4, 256)]
    correlation = torch.corrcoef(torch.cat(draws)).fill_diagonal_(0)
    assert correlation.abs().max() < 4.5 / math.sqrt(count)


def test_the_hard_sample_has_the_soft_gradient(device):
    logits = torch.randn(300, device=device)
    hard, hard_gradient = sample_and_gradient(logits)
    soft, soft_gradient = sample_and_gradient(logits, hard=False)
    assert torch.equal(hard.bool(), soft > 0.5)
    assert torch.equal(hard_gradient, soft_gradient)


@pytest.mark.parametrize("nodes", [5, 515])
def test_graph_forms_come_from_the_same_draw(device, nodes):
    logits, eye = torch.randn(nodes, nodes, device=device), torch.eye(nodes, device=device)
    adjacency = sample_and_gradient(logits)[0] * (1 - eye)
    assert torch.equal(sample_and_gradient(logits, self_edges=False)[0], adjacency)
    transition, gradient = sample_and_gradient(logits.fill_diagonal_(math.nan), transition=True)
    torch.testing.assert_close(transition, (adjacency + eye) / (adjacency.sum(1, True) + 1))
    assert gradient.isfinite().all() and not gradient.diagonal().any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_extreme_logits(device, dtype):
    logits = torch.tensor([60_000, -60_000, math.inf, -math.inf]).repeat(4, 1).to(device, dtype)
    for tau in (1e-30, 0.5, 100.0):
        for hard in (True, False):
            sample, gradient = sample_and_gradient(logits, tau, hard=hard)
            torch.testing.assert_close(sample, (logits > 0).to(dtype))
            assert gradient.abs().max() < 1e-30 or not gradient.any()
            results = sample_and_gradient(logits, tau, hard=hard, transition=True)
            assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("hard", [True, False])
def test_nan_is_not_hidden(device, hard):
    logits = torch.tensor([0.0, math.nan, 0.0], device=device)
    for result in sample_and_gradient(logits, hard=hard):
        assert result.isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(("seed", "index", "u"), [(2229, 3163, 2**-24), (707, 2935, 1 - 2**-24)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_smallest_and_largest_uniform(device, dtype, seed, index, u):
    seed = torch.tensor(seed)
    assert uniform(index + 1, seed)[index].item() == u
    logits = torch.zeros(index + 1, dtype=dtype, device=device)
    sample, gradient = sample_and_gradient(logits, 8.0, hard=False, seed=seed)
    expected = 1 / (1 + ((1 - u) / u) ** (1 / 8))
    torch.testing.assert_close(sample[index].cpu(), torch.tensor(expected, dtype=dtype))
    assert gradient.isfinite().all()


def test_32_million_float16_draws_are_finite():
    logits = torch.zeros(2**25, dtype=torch.float16, requires_grad=True)
    sample = gumbel_sigmoid(logits, hard=False)
    (gradient,) = torch.autograd.grad(sample, logits, sample.detach())
    for values in (sample, gradient):
        low, high = values.detach().aminmax()  # NaN would fail both comparisons
        assert low >= 0 and high <= 1


def test_checkpointing_gives_the_same_gradient():
    def block(logits):
        return gumbel_sigmoid(logits, transition=True) @ logits

    logits, gradients = torch.randn(2, 9, 9, requires_grad=True), []
    for run in (block, lambda x: checkpoint(block, x, use_reentrant=False)):
        torch.manual_seed(1)
        gradients += torch.autograd.grad(run(logits).square().sum(), logits)
    assert torch.equal(*gradients)


def test_compiled_code_draws_twice_and_anew_at_each_call():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def twice(logits):
        return gumbel_sigmoid(logits), gumbel_sigmoid(logits)

    logits = torch.zeros(200, requires_grad=True)
    samples = torch.stack([*twice(logits), *twice(logits)]).detach()
    assert len(samples.unique(dim=0)) == 4
