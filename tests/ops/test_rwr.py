import os
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from stgraph.graph import Graph
from stgraph.ops import backend, rwr, rwr_attached, rwr_attached_topk, rwr_topk
from tests.contract import calls
from tests.contract.entries.rwr import undirected, weights
from tests.contract.spec import random_graph
from tests.contract.targets import (
    DEFAULTS,
    GPUS,
    INSTRUCTION_SETS,
    SHIMS,
    device_fixture,
    running_on,
)

NAN = float("nan")

anywhere = device_fixture([*DEFAULTS, SHIMS[-1], "reference"])
native = device_fixture(DEFAULTS)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def solve(adjacency, seeds, restart=0.1):
    """The closed form, in float64, for `[Q, N]` restart weights."""
    degree = adjacency.double().sum(1, keepdim=True)
    transition = adjacency / torch.where(degree > 0, degree, 1)
    system = torch.eye(len(adjacency)) - (1 - restart) * transition
    visits = torch.linalg.solve(system.T, seeds.double().T).T
    return visits / visits.sum(1, keepdim=True)


def solve_attached(adjacency, relations, restart=0.1):
    rows = []
    for relation in relations:
        tie = torch.cat([relation, relation.new_ones(1)])[None]
        bordered = torch.cat([torch.cat([adjacency, relation[:, None]], 1), tie])
        rows.append(solve(bordered, torch.eye(len(bordered))[-1:], restart))
    return torch.cat(rows)


def l1_error(actual, expected):
    return (actual.cpu().double() - expected).abs().sum(-1).max().item()


def chain(nodes, *, closed=False):
    source = torch.arange(nodes if closed else nodes - 1)
    edge_index = torch.stack([source, (source + 1) % nodes])
    return Graph.from_edges(edge_index, torch.ones(len(source), dtype=torch.float64))


def star(leaves):
    return Graph.from_edges(torch.stack([torch.zeros(leaves).long(), torch.arange(leaves) + 1]))


def assert_matches_networkx(graph, seeds, device):
    theirs = nx.from_numpy_array(graph.to_dense().double().numpy(), create_using=nx.DiGraph)
    ours = rwr(graph.to(device, torch.float32), seeds.to(device))
    for row, node in zip(ours, seeds.tolist(), strict=True):
        ranks = nx.pagerank(theirs, 0.9, {node: 1}, max_iter=500, tol=1e-13)
        assert l1_error(row, torch.tensor([ranks[i] for i in range(graph.num_nodes)])) < 2e-6


def nearest(nodes, degree):
    """Almost symmetric, so that momentum helps."""
    points = torch.rand(nodes, 2)
    return Graph.from_coordinates(points, geographic=False, k=degree).to(dtype=torch.float64)


def nearest_beside_a_cycle():
    """Momentum helps at first. Then the little mass that reaches the cycle makes it diverge."""
    weak_tie = torch.zeros(105, 105, dtype=torch.float64)
    weak_tie[:100, 100] = 1e-4
    parts = nearest(100, 5).to_dense(), chain(5, closed=True).to_dense()
    return Graph.from_dense(torch.block_diag(*parts) + weak_tie)


GRAPHS = {
    "nearest": lambda: nearest(150, 6),
    "nearest beside a cycle": nearest_beside_a_cycle,
    "dead ends": lambda: random_graph(60, 90),
    "hub": lambda: random_graph(60, 400, hub=True),
    "cycle": lambda: chain(150, closed=True),
    "path": lambda: undirected(chain(150)),
    "star": lambda: undirected(star(40).to(dtype=torch.float64)),
    "isolated nodes": lambda: undirected(random_graph(60, 40)),
    "weights of every size": lambda: undirected(
        (graph := random_graph(60, 100)).with_weight(10 ** (12 * (graph.weight - 1)))
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(("restart", "tol"), [(0.1, 1e-6), (0.02, 1e-2), (0.6, 1e-10), (1, 1e-6)])
def test_tol_bounds_the_error_against_a_dense_solve(native, name, restart, tol):
    graph = GRAPHS[name]()
    dense, n, walk = graph.to_dense(), graph.num_nodes, {"restart": restart, "tol": tol}
    graph, spread = graph.to(native), weights(5, n, density=0.3)
    every = rwr(graph, torch.arange(n, device=native), **walk)
    assert l1_error(every, solve(dense, torch.eye(n), restart)) <= tol
    first = rwr(graph, torch.arange(2, device=native), **walk)  # too few for LU factors
    assert l1_error(first, solve(dense, torch.eye(n)[:2], restart)) <= tol
    assert l1_error(rwr(graph, spread.to(native), **walk), solve(dense, spread, restart)) <= tol
    attached = rwr_attached(graph, spread.to(native), **walk)
    assert l1_error(attached, solve_attached(dense, spread, restart)) <= tol
    assert every.min() >= 0 and attached.min() >= 0


@pytest.mark.parametrize("name", ["dead ends", "hub", "isolated nodes"])
def test_agrees_with_networkx(native, name):
    assert_matches_networkx(GRAPHS[name](), torch.tensor([0, 7, 30]), native)


@pytest.mark.skipif("STGRAPH_DATA" not in os.environ, reason="needs STGRAPH_DATA")
@pytest.mark.parametrize("name", ["pems03", "pems07", "pems08"])
def test_pems_graphs_with_their_dead_ends(native, name):
    table = pd.read_csv(Path(os.environ["STGRAPH_DATA"], "graphs", f"{name}-distances.csv"))
    table = table.drop_duplicates(["from", "to"])
    ends = np.unique(table[["from", "to"]].to_numpy().T, return_inverse=True)[1].reshape(2, -1)
    distance = table.iloc[:, 2].to_numpy()
    graph = Graph.from_edges(ends, np.exp(-distance / distance.std()))
    dense, n = graph.to_dense(), graph.num_nodes
    assert (dense.sum(1) == 0).any()
    ours = rwr(graph.to(native, torch.float32), torch.arange(n, device=native))
    assert l1_error(ours, solve(dense, torch.eye(n))) < 2e-6
    assert_matches_networkx(graph, torch.randint(n, (4,)), native)


@pytest.mark.parametrize("name", ["dead ends", "isolated nodes", "path"])
@pytest.mark.parametrize(("op", "exact"), [(rwr, solve), (rwr_attached, solve_attached)])
def test_gradients_equal_those_of_the_dense_solve(native, name, op, exact):
    graph = GRAPHS[name]()
    inputs = (graph.weight.requires_grad_(), weights(3, graph.num_nodes).requires_grad_())
    ours = op(graph.to(native), inputs[1].to(native), tol=1e-10).cpu()
    cotangent = torch.randn_like(ours)
    expected = torch.autograd.grad(exact(graph.to_dense(), inputs[1]), inputs, cotangent)
    assert_close(torch.autograd.grad(ours, inputs, cotangent), expected, rtol=0, atol=1e-9)


def test_a_dead_end_returns_to_the_seed_and_an_isolated_node_has_no_references(anywhere):
    graph = Graph.from_edges([[0], [1]], num_nodes=3).to(anywhere)
    seeds = [0, 2]
    assert_close(rwr(graph, seeds, restart=0.5).cpu(), torch.tensor([[2 / 3, 1 / 3, 0], [0, 0, 1]]))
    score, index = rwr_topk(graph, seeds, 4, restart=0.5)
    assert index.tolist() == [[1, -1, -1, -1], [-1, -1, -1, -1]]
    assert_close(score.cpu(), torch.tensor([[1 / 3, 0, 0, 0], [0, 0, 0, 0]]))


def test_ties_go_to_the_lowest_index_among_the_allowed(anywhere):
    graph, seed = undirected(chain(9, closed=True)).to(anywhere), torch.tensor(1, device=anywhere)
    assert rwr_topk(graph, seed, 5)[1].tolist() == [0, 2, 3, 8, 4]
    allowed = torch.arange(9, device=anywhere) > 2
    assert rwr_topk(graph, seed, 3, allowed=allowed)[1].tolist() == [3, 8, 4]


def test_unreachable_nodes_score_exactly_zero(anywhere):
    graph = undirected(Graph.from_edges([[0, 1, 2, 3], [1, 2, 3, 4]], [1.0, 2.0, 0.0, 1.0]))
    score = rwr(graph.to(anywhere), torch.tensor([0, 4], device=anywhere))
    assert (score > 0).tolist() == [[True] * 3 + [False] * 2, [False] * 3 + [True] * 2]


def test_weak_ties_are_ranked_as_well_as_strong_ones(anywhere):
    relations = torch.tensor([[1e-9] + [0] * 9, [0] * 10], device=anywhere)
    for row, expected in zip(relations, ([9, 0, 1], [-1, -1, -1]), strict=True):
        graph = Graph.from_edges([range(10), [*range(1, 10), 9]]).to(anywhere)
        assert rwr_attached_topk(graph, row, 3)[1].tolist() == expected


def test_sparse_relations_pad_and_add_up(anywhere):
    graph, walk = random_graph(8, 20).to(anywhere), {"restart": 0.5}
    nodes = torch.tensor([[5, -1, 2, 5], [0, 8, 1, 1], [3, 3, -1, -1]], device=anywhere)
    relations = torch.tensor([[1, NAN, 4, 2], [1, 1, 1, 1], [2, -1, 0, 0]], device=anywhere)
    score, index = rwr_attached_topk(graph, relations, 4, nodes=nodes, **walk)
    dense = torch.tensor([0.0, 0, 4, 0, 0, 3, 0, 0], device=anywhere)
    assert_close((score[0], index[0]), tuple(rwr_attached(graph, dense, **walk)[:8].topk(4)))
    assert score[1:].isnan().all() and (index[1:] == -1).all()


def test_bad_seeds_spoil_only_their_own_row(anywhere):
    graph, walk = random_graph(5, 12).to(anywhere), {"restart": 0.5}
    nodes = torch.tensor([1, -1, 5, 2**40], device=anywhere)
    score, index = rwr_topk(graph, nodes, 2, **walk)
    assert score[1:].isnan().all() and (index[1:] == -1).all() and not score[0].isnan().any()

    seeds = torch.ones(5, 5, device=anywhere)
    seeds[1], seeds[2, 0], seeds[3, 1], seeds[4, 2] = 0, -1, NAN, torch.inf
    inputs = (graph.weight.requires_grad_(), seeds.requires_grad_())
    score, alone = rwr(graph, seeds, **walk), rwr(graph, seeds[0], **walk)
    assert score[1:].isnan().all()
    assert_close(score[0], alone)
    assert_close(torch.autograd.grad(score[0, 0], inputs), torch.autograd.grad(alone[0], inputs))


@pytest.mark.parametrize("weight", [NAN, torch.inf, -1.0])
def test_a_bad_weight_spoils_every_row(anywhere, weight):
    graph = Graph.from_edges([[0, 2], [1, 3]], [1.0, weight]).to(anywhere)
    assert rwr(graph, torch.arange(4, device=anywhere), restart=0.5).isnan().all()
    assert rwr_attached(graph, torch.ones(4, device=anywhere), restart=0.5).isnan().all()


@pytest.mark.parametrize("scale", [1e-42, 3e38])
def test_the_size_of_the_weights_does_not_matter(native, scale):
    graph, seeds = random_graph(20, 80).to(native), torch.arange(20, device=native)
    scaled = graph.with_weight(torch.full((80,), scale, device=native))
    assert_close(rwr(scaled, seeds), rwr(graph.with_weight(torch.ones(80, device=native)), seeds))


def test_a_stars_hub_is_summed_accurately_in_float32(native):
    leaves, hub = 100_000, torch.tensor(0, device=native)
    expected = torch.full((leaves + 1,), 0.9 / 1.9 / leaves, dtype=torch.float64)
    expected[0] = 1 / 1.9
    for graph in (star(leaves), undirected(star(leaves))):
        assert l1_error(rwr(graph.to(native), hub), expected) < 2e-6


@pytest.mark.parametrize("symmetric", [False, True])
def test_walks_that_stay_local_equal_those_on_the_whole_graph(native, symmetric):
    graph = (undirected(chain(5000)) if symmetric else chain(5000)).to(native)
    seeds = torch.randint(5000, (11,), device=native)
    spread = torch.nn.functional.one_hot(seeds, 5000).double()
    whole = rwr(graph, torch.cat([torch.ones_like(spread[:1]), spread]), tol=1e-9)[1:]
    assert l1_error(rwr(graph, seeds, tol=1e-9), whole.cpu()) < 2e-9
    best = (whole * (1 - spread)).topk(5).values
    assert_close(rwr_topk(graph, seeds, 5, tol=1e-9)[0], best)


@pytest.mark.parametrize("queries", [1, 3])
def test_threads_that_share_the_rows_of_a_query_give_the_same_bits(queries):
    graph = random_graph(20_000, 70_000, hub=True).to(dtype=torch.float32)
    inputs = (graph.weight.requires_grad_(), torch.rand(queries, 20_000, requires_grad=True))
    original, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            score = rwr(graph, inputs[1], restart=0.7)
            results.append((score, *torch.autograd.grad(score, inputs, calls.cotangent(score))))
    finally:
        torch.set_num_threads(original)
    calls.assert_same_bits(*results)


@pytest.mark.parametrize("target", INSTRUCTION_SETS + SHIMS + GPUS)
@pytest.mark.parametrize(
    ("nodes", "spare", "queries"),
    [(5, 0, 259), (600, 70_000, 1), (40, 70_000, 6)],  # spare capacity makes a graph count as large
    ids=["wide rows in one launch", "a launch per sweep", "wide rows and a launch per sweep"],
)
def test_every_way_of_sharing_out_the_work(target, nodes, spare, queries):
    graph = random_graph(nodes, 4 * nodes, hub=True, spare=spare)
    inputs = (graph.weight.requires_grad_(), weights(queries, nodes, density=0.5).requires_grad_())

    def results(device):
        arguments, walk = (graph.to(device), inputs[1].to(device)), {"restart": 0.9, "tol": 1e-10}
        score = rwr_attached(*arguments, **walk)
        grads = torch.autograd.grad(score, inputs, calls.cotangent(score))
        return [t.cpu() for t in (score, *grads, *rwr_attached_topk(*arguments, 2, **walk))]

    with backend("reference"):
        expected = results("cpu")
    with running_on(target) as device:
        assert_close(results(device), expected, rtol=0, atol=1e-9)
