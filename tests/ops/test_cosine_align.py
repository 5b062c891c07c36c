"""The rules that random inputs do not reach. The contract suite covers the rest."""

import pytest
import torch
from torch.testing import assert_close

from stgraph.native import backend
from stgraph.ops.cosine_align import cosine_align, cosine_fuse
from tests.contract.targets import GPUS, INSTRUCTION_SETS, SHIMS, TARGETS, running_on

NAN, INF = torch.nan, torch.inf
both_widths = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["twin", *INSTRUCTION_SETS, SHIMS[-1], *GPUS])
def target(request):
    return request.param


@pytest.fixture(params=["ieee", "tf32"])
def precision(request):
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, request.param
    yield request.param
    matmul.fp32_precision = before


def run(target, z, observed, candidates=None, batch=None):
    """Score, index, fused rows, and the gradient of their finite sum."""
    with backend("reference") if target == "twin" else running_on(target) as device:
        device = "cpu" if target == "twin" else device
        z = torch.as_tensor(z).detach().to(device).requires_grad_()
        observed, candidates = (
            None if mask is None else torch.as_tensor(mask).to(device, torch.bool)
            for mask in (observed, candidates)
        )
        options = {"candidates": candidates, "batch": None if batch is None else batch.to(device)}
        score, index = cosine_align(z, observed, **options)
        fused = cosine_fuse(z, observed, **options)
        (grad,) = torch.autograd.grad(score.nansum() + fused.nansum(), z)
    return score.detach().cpu(), index.cpu(), fused.detach().cpu(), grad.cpu()


def test_a_worked_example(target):
    z = torch.tensor([[1.0, 0], [0, 2], [3, 4], [-5, 0]])
    score, index, fused, _ = run(target, z, [1, 1, 0, 0])
    assert index.tolist() == [2, 2, 1, 1]
    assert_close(score, torch.tensor([0.8, 0.9, 0.9, 0.5]))
    assert_close(fused, torch.tensor([[2.4, 3.2], [2.7, 3.6], [0, 1.8], [0, 1]]))


@pytest.mark.parametrize("shuffled", [False, True])
def test_each_graph_of_a_batch_gets_what_it_would_alone(target, shuffled):
    batch = torch.tensor([-3, 0, 4, 2**40]).repeat_interleave(torch.tensor([190, 1, 9, 140]))
    batch = batch[torch.randperm(340)] if shuffled else batch
    z, observed, candidates = torch.randn(2, 340, 5), *(torch.rand(2, 2, 340) < 0.6)
    together = run(target, z, observed, candidates, batch)
    for label in batch.unique():
        nodes = (batch == label).nonzero()[:, 0]
        alone = list(run(target, z[:, nodes], observed[:, nodes], candidates[:, nodes]))
        alone[1] = nodes[alone[1]].where(alone[1] >= 0, -1)
        exact = {} if target == "twin" else {"rtol": 0, "atol": 0}
        assert_close([part[:, nodes] for part in together], alone, **exact)


@both_widths
def test_ties_go_to_the_lowest_index_across_lanes_and_tiles(target, dtype, precision):
    kind = torch.randint(3, (300,))
    observed = torch.rand(300) < 0.5
    _, index, _, _ = run(target, torch.randn(3, 19, dtype=dtype)[kind], observed)
    twins = (kind[:, None] == kind) & (observed[:, None] != observed)
    assert torch.equal(index, twins.int().argmax(1))


def test_one_channel_ties_whatever_the_lengths(target):
    score, index, _, _ = run(target, torch.rand(60, 1) + 0.1, torch.arange(60) < 30)
    assert index.tolist() == [30] * 30 + [0] * 30
    assert (score == 1).all()


def test_a_zero_vector_has_cosine_zero_and_a_finite_gradient(target):
    z = [[0.0, 0], [1, 0], [-1, 0], [0, 0], [1e-30, 0]]
    score, index, _, grad = run(target, z, [1, 1, 0, 0, 0])
    assert index.tolist() == [2, 3, 0, 0, 0]
    assert (score == 0.5).all()
    assert grad.isfinite().all()


@pytest.mark.parametrize("scale", [1e-17, 1e17])
def test_scale_does_not_matter(target, scale):
    z, observed = torch.randn(12, 5), torch.arange(12) % 2
    score, index, _, grad = run(target, z * scale, observed)
    assert_close((score, index), run("twin", z, observed)[:2])
    assert grad.isfinite().all()


@both_widths
@pytest.mark.parametrize("bad", [NAN, INF])
def test_a_non_finite_node_is_never_picked_and_spoils_only_itself(target, dtype, bad):
    z, observed = torch.randn(20, 4, dtype=dtype), torch.arange(20) % 2
    good = torch.ones(20, dtype=torch.bool)
    good[[0, 7, 19]] = False
    z[~good, 1] = bad
    score, index, fused, grad = run(target, z, observed)
    expected = run("twin", z[good], observed[good])
    assert_close((score[good], fused[good], grad[good]), (expected[0], *expected[2:]))
    assert torch.equal(index[good], good.nonzero()[expected[1], 0])
    assert score[~good].isnan().all() and fused[~good].isnan().all()
    assert (index[~good] == -1).all() and (grad[~good] == 0).all()


def test_a_group_of_only_nan_counts_as_empty(target):
    score, index, _, grad = run(target, [[1.0, 2], [NAN, 0], [0, NAN]], [1, 0, 0])
    assert_close(score, torch.tensor([0, NAN, NAN]), equal_nan=True)
    assert (index == -1).all() and (grad == 0).all()


def test_an_empty_group_gives_zeros_at_that_step_only(target):
    observed = [[1, 1, 1], [0, 0, 0], [0, 1, 0]]
    score, index, fused, grad = run(target, torch.randn(3, 3, 4), observed)
    assert (index[:2] == -1).all() and (index[2] >= 0).all()
    assert not (score[:2].any() or fused[:2].any() or grad[:2].any())


def test_a_node_that_is_no_candidate_picks_but_is_not_picked(target):
    z = [[1.0, 0], [0, 1], [1, 0], [0, 1]]
    assert run(target, z, [1, 1, 0, 0], [1, 1, 0, 1])[1].tolist() == [3, 3, 0, 1]
    assert run(target, z, [1, 1, 0, 0], [1, 1, 0, 0])[1].tolist() == [-1, -1, 0, 1]
    assert run(target, z, [1, 1, 0, 0], False)[1].tolist() == [-1] * 4


@pytest.mark.parametrize("target", [*INSTRUCTION_SETS, SHIMS[-1], *GPUS])
def test_a_listener_gets_the_same_bits_whoever_else_listens(target, precision):
    z, sensor = torch.randn(400, 33), torch.arange(400) < 40
    few = torch.cat([torch.arange(40), torch.tensor([399, 77])])
    among_many = run(target, z, sensor, sensor)[:3]
    alone = run(target, z[few], sensor[few], sensor[few])[:3]
    assert_close(alone, tuple(result[few] for result in among_many), rtol=0, atol=0)


@pytest.mark.parametrize("target", TARGETS)
def test_many_tiles_of_each_kind_of_node(target):
    z = torch.randn(560, 20)
    observed, candidates = torch.rand(2, 560) < 0.5
    assert_close(run(target, z, observed, candidates), run("twin", z, observed, candidates))


@pytest.mark.parametrize("target", [INSTRUCTION_SETS[-1], SHIMS[-1], *GPUS])
@pytest.mark.parametrize("channels", [3, 70])
def test_scores_lose_precision_only_where_torch_allows_tf32(target, precision, channels):
    z, observed = torch.rand(70, channels) ** 4, torch.arange(70) % 2
    error = (run(target, z, observed)[0] - run("twin", z.double(), observed)[0]).abs().max()
    if precision == "tf32" and target not in INSTRUCTION_SETS:
        assert 1e-6 < error < 5e-4
    else:
        assert error < 1e-6


@pytest.mark.parametrize("target", [SHIMS[-1], *GPUS])
def test_ties_go_to_the_lowest_index_among_thousands_of_nodes(target):
    observed = torch.arange(2100) % 700 == 699
    with running_on(target) as device:
        _, index = cosine_align(torch.ones(2100, 2, device=device), observed.to(device))
    assert torch.equal(index.cpu(), torch.where(observed, 0, 699))


def test_a_node_picked_by_all_gathers_every_gradient(target):
    z, observed = torch.randn(100, 131, dtype=torch.float64), torch.arange(100) == 50
    score, index, _, grad = run(target, z, observed)
    z.requires_grad_()
    expected = (torch.cosine_similarity(z, z[index], dim=1) + 1) / 2
    (expected.sum() + (expected[:, None] * z[index]).sum()).backward()
    assert (index[~observed] == 50).all()
    assert_close((score, grad), (expected, z.grad))
