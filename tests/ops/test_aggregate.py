import functools
import subprocess
import sys
from unittest import mock

import pytest
import scipy.sparse
import torch
from torch.nn import functional as F

from stgraph.graph import Graph
from stgraph.ops import aggregate, backend
from tests.contract.spec import randn, random_graph
from tests.contract.targets import GPUS, INSTRUCTION_SETS, TARGETS, device_fixture, running_on

ONE_EDGE = {
    "edges": lambda: Graph.from_edges([[0], [1]]),
    "dense": lambda: Graph.from_dense([[0, 1], [0, 0]]),
    "scipy": lambda: Graph.from_scipy(scipy.sparse.csr_array([[0, 1], [0, 0]])),
    "replaced": lambda: Graph.from_edges([[1, 1], [0, 0]]).replace_([[0], [1]]),
}

device = device_fixture([*TARGETS, "reference"])


@pytest.mark.parametrize("build", ONE_EDGE.values(), ids=ONE_EDGE)
def test_one_edge(build, device):
    x, graph = torch.tensor([[5.0], [0.0]], device=device), build().to(device)
    assert aggregate(x, graph).tolist() == [[0], [5]]
    assert aggregate(x.flip(0), graph, direction="both").tolist() == [[0, 5], [0, 0]]


@pytest.mark.parametrize("shape", [(1, 1), (40, 1), (3, 20)])
def test_self_loops_and_masked_nodes_never_count(shape, device):
    graph = Graph.from_edges([[0, 1, 2, 3], [0, 0, 0, 0]], [9.0, 1.0, 3.0, 5.0]).to(device)
    x = torch.tensor([[torch.nan], [4], [8], [torch.nan]], device=device).repeat(
        shape[0], 1, shape[1]
    )
    mask = torch.tensor([True, True, True, False], device=device)
    assert (aggregate(x, graph, mask=mask)[:, 0] == 7).all()
    assert (aggregate(x, graph, mask=mask, normalize=False)[:, 0] == 28).all()
    assert (aggregate(x, graph, mask=mask)[:, 1:] == 0).all()


@pytest.mark.parametrize("weights", [(1e-42, 0.0), (1.0, -1.0)])
def test_a_vanishing_divisor_gives_zero(weights, device):
    weight = torch.tensor(weights, device=device, requires_grad=True)
    y = aggregate(torch.ones(9, 3, 1, device=device), Graph.from_edges([[0, 1], [2, 2]], weight))
    y.sum().backward()
    assert not y.any()
    assert not weight.grad.any()


def test_half_precision_sums_in_float32(device):
    graph = Graph.from_edges([list(range(1, 3001)), [0] * 3000]).to(device)
    x = torch.full((3001, 1), 30.0, dtype=torch.float16, device=device)
    assert aggregate(x, graph)[0].item() == 30


@pytest.mark.parametrize("direction", ["in", "out"])
def test_the_twin_equals_the_dense_formula(direction):
    torch.manual_seed(0)
    graph, x, mask = random_graph(9, 40), randn(4, 9, 3), torch.rand(4, 9) < 0.7
    dense = graph.to_dense().fill_diagonal_(0)
    dense = (dense.T if direction == "in" else dense) * mask[:, None]
    expected = (dense @ x / dense.sum(-1, keepdim=True)).nan_to_num()
    with backend("reference"):
        torch.testing.assert_close(aggregate(x, graph, direction=direction, mask=mask), expected)


@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone_equals_its_part_of_both(wanted, device):
    torch.manual_seed(0)
    graph = random_graph(9, 40).to(device)

    def gradients(*wanted):
        x, weight = inputs = [t.clone().requires_grad_(i in wanted) for i, t in enumerate(values)]
        loss = aggregate(x, graph.with_weight(weight)).square().sum()
        return torch.autograd.grad(loss, [inputs[i] for i in wanted])

    values = (randn(3, 9, 20).to(device), graph.weight)
    assert torch.equal(gradients(wanted)[0], gradients(0, 1)[wanted])


def sensors_and_places():
    source, target = torch.randint(19, 24, (9000,)), torch.randint(4500, (9000,))
    return Graph.from_edges(torch.stack([source, target]), torch.rand(9000) + 0.1, num_nodes=4500)


# The CPU scatters the gradient of a few senders, and pads the odd rows of a dense graph.
@pytest.mark.parametrize("target", INSTRUCTION_SETS)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("build", "batch", "channels", "direction"),
    [(sensors_and_places, batch, channels, "in") for batch, channels in [(70, 1), (9, 5)]]
    + [(lambda: random_graph(150, 1500), 5, channels, "both") for channels in (11, 24, 67)],
)
def test_special_shapes_equal_the_twin(build, batch, channels, direction, masked, target, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.manual_seed(0)
    graph = build().to("cpu", torch.float32)
    x = torch.randn(batch, graph.num_nodes, channels)
    mask = torch.rand(x.shape[:2]) < 0.7 if masked else None
    x = (x.masked_fill(~mask[..., None], torch.nan) if masked else x).requires_grad_()

    def run(threads):
        torch.set_num_threads(threads)
        y = aggregate(x, graph, direction=direction, mask=mask)
        return y, *torch.autograd.grad(y, x, y.detach().cos())

    with running_on(target):
        one, several = run(1), run(4)
    torch.testing.assert_close(one, several, rtol=0, atol=0)
    with backend("reference"):
        torch.testing.assert_close(one, run(1), rtol=1e-4, atol=1e-4)


def test_replacing_the_graph_before_backward_raises():
    graph = Graph.from_edges([[0], [1]])
    y = aggregate(torch.ones(2, 1, requires_grad=True), graph)
    graph.replace_([[1], [0]])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_compiled_function_sees_a_replaced_graph():
    graph, x = Graph.from_edges([[0], [1]], capacity=2), torch.tensor([[5.0], [3.0]])
    compiled = torch.compile(lambda x: aggregate(x, graph), fullgraph=True, backend="aot_eager")
    assert compiled(x).tolist() == [[0], [5]]
    graph.replace_([[0, 1], [1, 0]])
    assert compiled(x).tolist() == [[3], [5]]


def test_a_graph_can_be_built_inside_a_compiled_function():
    def function(x, pairs):
        return aggregate(x, Graph.from_edges(pairs.T, num_nodes=2))

    compiled = torch.compile(function, backend="eager")
    assert compiled(torch.tensor([[5.0], [3.0]]), torch.tensor([[0, 1]] * 3)).tolist() == [[0], [5]]


@pytest.mark.skipif(not GPUS, reason="needs a GPU and a CUDA build")
def test_a_captured_cuda_graph_sees_a_replaced_graph():
    graph = Graph.from_edges([[0], [1]], capacity=2).to("cuda")
    x, captured = torch.tensor([[5.0], [3.0]], device="cuda"), torch.cuda.CUDAGraph()
    aggregate(x, graph)
    with torch.cuda.graph(captured):
        y = aggregate(x, graph)
    graph.replace_([[0, 1], [1, 0]])
    captured.replay()
    assert y.tolist() == [[3], [5]]


MANY_LEARNED_WEIGHTS = """
import pathlib, re, torch, stgraph as sg
weight = torch.rand(860_000, requires_grad=True)
graph = sg.Graph.from_edges(torch.randint(110_000, (2, 860_000)), weight, num_nodes=110_000)
x = torch.randn(110_000, 200, requires_grad=True)
for enabled in (False, True):
    with torch.autocast("cpu", enabled=enabled):
        sg.ops.aggregate(x, graph).sum().backward()
assert weight.grad.isfinite().all() and weight.grad.any()
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_with_many_learned_weights():
    peak_kb = subprocess.check_output([sys.executable, "-c", MANY_LEARNED_WEIGHTS])
    assert int(peak_kb) < 2e6


@pytest.mark.parametrize(
    ("of_x", "of_weight"),
    [((3,), (3,)), ((3, 2), (3, 1)), ((3, 2), (2,)), ((), (3,)), ((2,), (1, 1))],
)
def test_weights_per_sample_broadcast_like_a_matrix_product(of_x, of_weight, device):
    torch.manual_seed(0)
    x, weight = randn(*of_x, 6, 3).to(device), randn(*of_weight, 20).to(device).requires_grad_()
    graph = random_graph(6, 20, spare=3).to(device).with_weight(weight)
    expected = (graph.to_dense().mT * (1 - torch.eye(6, device=device))) @ x
    y = aggregate(x, graph, normalize=False)
    torch.testing.assert_close(y, expected)
    gradients = [
        torch.autograd.grad(t.square().sum(), weight, retain_graph=True) for t in (y, expected)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("learned", [False, True])
def test_the_twin_keeps_no_messages_for_backward(learned):
    graph, x, saved = random_graph(100, 5000), torch.randn(32, 100, 32, requires_grad=True), {}
    graph.weight.requires_grad_(learned)

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with backend("reference"), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
        aggregate(x, graph, direction="both")
        aggregate(x[:4], graph.with_weight(graph.weight.detach()))  # in one piece
    assert sum(saved.values()) < 3 * x.nbytes


@pytest.mark.parametrize("edges", [0, 60])
@pytest.mark.parametrize("normalize", [False, True])
def test_the_twin_sums_fixed_weights_without_messages_to_the_same_result(edges, normalize):
    torch.manual_seed(0)
    graph, mask = random_graph(20, edges, spare=edges // 10), torch.rand(3, 20) < 0.8
    x, grad = randn(3, 20, 4), randn(3, 20, 8)
    x[0, 0], x[1, 2], x[2, 5], grad[0, 7] = torch.nan, torch.inf, -torch.inf, torch.nan
    x.requires_grad_(), grad.requires_grad_()

    def run(learned):
        weighted = graph.with_weight(graph.weight.detach().requires_grad_(learned))
        with (
            backend("reference"),
            mock.patch.object(F, "embedding_bag", wraps=F.embedding_bag) as bag,
        ):
            y = aggregate(x, weighted, direction="both", normalize=normalize, mask=mask)
        assert bag.called != learned
        (first,) = torch.autograd.grad(y, x, grad, create_graph=True)
        return y, first, *torch.autograd.grad(first, grad, torch.ones_like(x))

    torch.testing.assert_close(run(False), run(True), equal_nan=True)


@pytest.mark.parametrize("target", INSTRUCTION_SETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("channels", "direction"), [(1, "in"), (3, "both"), (8, "in"), (11, "out"), (19, "both")]
)
def test_a_row_has_the_same_bits_alone_and_in_a_long_batch(target, dtype, channels, direction):
    """A long batch on a graph of many edges takes the CPU's kernel of panels."""
    torch.manual_seed(0)
    graph = random_graph(40, 600, hub=True, spare=3).to(dtype=torch.float32)
    x = torch.randn(101 + 32 * torch.get_num_threads(), 40, channels).to(dtype)

    def results(x):
        y = aggregate(x.requires_grad_(), graph, direction=direction)
        return y, torch.autograd.grad(y, x, y)[0]

    with running_on(target):
        together = results(x)
        for row in (0, 33, -1):
            alone = results(x[row].detach())
            torch.testing.assert_close([t[row] for t in together], alone, rtol=0, atol=0)


@pytest.mark.parametrize("target", INSTRUCTION_SETS)
def test_panels_of_a_corrupt_graph_stay_in_range(target, request):
    """Threads share out the rows by where each starts, which is then in no order."""
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    torch.manual_seed(0)
    graph, x = random_graph(300, 9000).to(dtype=torch.float32), torch.randn(70, 300, 3)
    wrong = torch.randint(-9, 9100, graph.structure.shape, dtype=torch.int32)
    structure = graph.structure.where(torch.rand(wrong.shape) < 0.7, wrong)
    with running_on(target):
        y, _ = torch.ops.stgraph.aggregate(
            x.requires_grad_(), None, structure, graph.weight, "both", True
        )
        assert torch.autograd.grad(y, x, y)[0].isfinite().all()
