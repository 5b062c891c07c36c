"""The twins as a path of their own: without compiled modules, and in bounded memory."""

import sys
import warnings

import pytest
import torch

import stgraph as sg
from stgraph.native import Draw, backend, build_info, modules, record_kernels, selection
from stgraph.native.trials import TRIALS
from stgraph.ops import tadg_edges, virtual_edges
from stgraph.reference import pieces
from stgraph.reference.virtual_nodes import mersenne_twister
from tests.contract.spec import random_graph


def results(op, draw=None):
    """The outputs and gradients of an op's trial."""
    draw = draw or Draw(torch.device("cpu"))
    outputs = TRIALS[op](draw)
    total = sum(output.square().sum() for output in outputs if output.requires_grad)
    return [*outputs, *torch.autograd.grad(total, draw.leaves)]


@pytest.fixture
def not_compiled(monkeypatch):
    monkeypatch.setitem(sys.modules, "_stgraph_cpu", None)
    monkeypatch.setattr(selection, "_verdicts", {})
    monkeypatch.setattr(selection, "_warned", set())


def test_without_compiled_modules_every_job_runs_with_one_warning(not_compiled):
    data, places = sg.simulate_network(sensors=10, steps=150, places=2)
    brief = {"steps": 2, "verbose": False, "device": "cpu"}
    with warnings.catch_warnings(record=True, action="always") as caught, record_kernels() as ran:
        tables = [
            sg.Kriger(**brief).fit(data).predict(data, at=places),
            sg.Kriger(method="kits-paper", **brief).fit(data).predict(data, at=places),
            sg.Forecaster(horizon=3, **brief).fit(data).predict(data),
            sg.ColdStart(horizon=3, **brief).fit(data).predict(data, ids=["S02"]),
            sg.Imputer(**brief).fit(data).predict(data),
        ]
    assert not ran and all(table["estimate"].notna().all() for table in tables)
    ours = [str(item.message) for item in caught if item.category is RuntimeWarning]
    assert ["with GCC or Clang" in message for message in ours] == [True]
    assert build_info()["instruction set"].startswith("none")


def test_a_module_that_does_not_load_leaves_the_twins_but_a_stale_one_is_an_error(monkeypatch):
    monkeypatch.setattr(modules, "load_module", modules.load_module.__wrapped__)
    monkeypatch.setattr(modules, "source_stamp", lambda: "other")
    with pytest.raises(ImportError, match="other sources.*pip install"):
        modules.why_missing("cpu")

    def fail(name):
        raise ImportError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(modules.importlib, "import_module", fail)
    assert "libgomp" in modules.why_missing("cpu")


@pytest.mark.parametrize(
    ("nodes", "edges", "spare"), [(0, 0, 0), (1, 3, 0), (9, 0, 2), (40, 300, 7)]
)
def test_a_graph_has_the_same_structure_either_way(nodes, edges, spare):
    graphs = []
    for name in ("native", "reference"):
        torch.manual_seed(0)
        with backend(name), record_kernels() as ran:
            graphs.append(random_graph(nodes, edges, hub=True, spare=spare))
        assert bool(ran) == (name == "native")
    assert torch.equal(graphs[0].structure, graphs[1].structure)


@pytest.mark.parametrize("stray", [-1, 3])
def test_the_twin_refuses_an_edge_out_of_range(stray):
    with backend("reference"), pytest.raises(ValueError, match=f"node {stray}, but .* 3 nodes"):
        sg.Graph.from_edges([[0, 1], [2, stray]], num_nodes=3)


def test_the_generator_gives_the_value_that_the_standard_requires():
    words = mersenne_twister(5489)
    assert [next(words) for _ in range(10_000)][-1] == 9981545732273789042


@pytest.mark.parametrize(("count", "seed"), [(0, 0), (1, 1), (200, -5), (50, 2**63 - 1)])
def test_virtual_edges_are_the_same_either_way(count, seed):
    torch.manual_seed(0)
    graph = random_graph(30, 120, hub=True, spare=4)
    with backend("reference"), record_kernels() as ran:
        twins = virtual_edges(graph, count, seed=seed)
    assert not ran
    torch.testing.assert_close(twins, virtual_edges(graph, count, seed=seed), rtol=0, atol=0)


@pytest.mark.parametrize("op", sorted(TRIALS))
def test_pieces_change_no_result(op, monkeypatch):
    with backend("reference"):
        whole = results(op)
        monkeypatch.setitem(pieces.PIECE_BYTES, "cpu", 1000)
        torch.testing.assert_close(results(op), whole, atol=1e-4, rtol=1e-4)


def test_the_twin_of_tadg_edges_keeps_no_hidden_layer():
    torch.manual_seed(0)
    query, key = torch.randn(2, 4, 200, 6, requires_grad=True)
    saved = {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with backend("reference"), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        graphs = tadg_edges(query, key, torch.randn(4, 32, 5), (2, 2, 2))
    assert 0 < sum(saved.values()) < 3 * graphs.nbytes
