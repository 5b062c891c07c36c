import numpy as np
import pytest
import torch
from scipy import stats

from stgraph.graph import Graph
from stgraph.ops.virtual_nodes import add_virtual_nodes, virtual_edges

SIGNIFICANCE = 1e-3


def random_graph(nodes=30, edges=120):
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(nodes, (2, edges), generator=generator)
    return Graph.from_edges(edge_index, torch.rand(edges, generator=generator), num_nodes=nodes)


def isolated(nodes):
    return Graph.from_edges(torch.empty(2, 0, dtype=torch.int64), num_nodes=nodes)


def links_of_one_node(graph, seed):
    return virtual_edges(graph, 1, seed=seed)[0].min(0).values.unique().tolist()


def test_is_a_pure_function_of_the_seed():
    graph, state = random_graph(), torch.get_rng_state()
    first, again, other = (add_virtual_nodes(graph, 20, seed=s).to_dense() for s in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_keeps_the_graph_and_appends_the_edge_list():
    graph = random_graph()
    grown = add_virtual_nodes(graph, 20, seed=0)
    edge_index, weight = virtual_edges(graph, 20, seed=0)
    assert grown.num_nodes == 50
    assert torch.equal(grown.edge_index, torch.cat([graph.edge_index, edge_index], 1))
    assert torch.equal(grown.weight, torch.cat([graph.weight, weight]))
    assert torch.equal(add_virtual_nodes(graph, 0, seed=0).to_dense(), graph.to_dense())


def test_each_node_links_to_an_earlier_anchor_and_only_to_its_neighbours():
    graph = random_graph()
    edge_index, _ = virtual_edges(graph, 60, seed=3)
    assert edge_index.unique(dim=1).shape == edge_index.shape
    assert (edge_index[0] != edge_index[1]).all()
    dense = add_virtual_nodes(graph, 60, seed=3).to_dense()
    joined = (dense + dense.T + torch.eye(90)) > 0
    for node in range(30, 90):
        links = joined[node, :node]
        assert joined[:node, :node][links][:, links].all(1).any()


def test_anchors_are_uniform_over_sensors_and_earlier_virtual_nodes():
    graph = isolated(100_000)  # so sparse that a node's first link is nearly always its only one
    edge_index = virtual_edges(graph, 100_000, seed=0)[0].numpy()
    node, first = np.unique(edge_index.max(0), return_index=True)
    anchor = edge_index.min(0)[first]
    assert len(node) == 100_000
    assert stats.kstest((anchor + 0.5) / node, "uniform").pvalue > SIGNIFICANCE


def test_one_chance_serves_all_neighbours_however_they_are_joined():
    # Five nodes, each pair joined one way, both ways or twice, with self-loops. Binomial(4, p) with
    # a uniform p is uniform on 0..4.
    pairs = torch.triu_indices(5, 5)
    graph = Graph.from_edges(torch.cat([pairs, pairs.flip(0)[:, ::2], pairs[:, ::3]], 1))
    counts = np.bincount([len(links_of_one_node(graph, seed)) for seed in range(2000)])
    assert counts[0] == 0 and len(counts) == 6
    assert stats.chisquare(counts[1:]).pvalue > SIGNIFICANCE


def test_directions_are_equally_likely_and_weights_uniform():
    dense = add_virtual_nodes(random_graph(), 600, seed=0).to_dense()
    inward, outward = dense.T.tril()[30:], dense.tril()[30:]
    kinds = ((inward > 0) + 2 * (outward > 0)).flatten().bincount()
    assert stats.chisquare(kinds[1:]).pvalue > SIGNIFICANCE
    both = (inward > 0) & (outward > 0)
    assert torch.equal(inward[both], outward[both])
    weights = torch.maximum(inward, outward)
    assert stats.kstest(weights[weights > 0], "uniform").pvalue > SIGNIFICANCE


def test_an_unweighted_graph_stays_unweighted_and_keeps_its_dtype():
    graph = Graph.from_edges(random_graph().edge_index, capacity=200).to(dtype=torch.float64)
    weight = add_virtual_nodes(graph, 20, seed=0).weight
    assert weight.dtype == torch.float64
    assert len(weight) > 120 and (weight == 1).all()


def test_a_hub_can_give_more_edges_than_first_allowed_for():
    star = Graph.from_edges(torch.stack([torch.zeros(99, dtype=torch.int64), torch.arange(1, 100)]))
    links = max((links_of_one_node(star, seed) for seed in range(500)), key=len)
    assert len(links) > 30
    assert links[0] == 0 and links[-1] < 100


def test_padding_adds_isolated_nodes_and_fits_a_graph_replaced_in_place():
    graph = random_graph()
    padded = add_virtual_nodes(graph, 5, seed=0, num_nodes=50, capacity=2000)
    padded.copy_(add_virtual_nodes(graph, 12, seed=1, num_nodes=50, capacity=2000))
    expected = add_virtual_nodes(graph, 12, seed=1).to_dense()
    assert torch.equal(padded.to_dense(), torch.nn.functional.pad(expected, (0, 8, 0, 8)))


@pytest.mark.parametrize(
    ("name", "nodes", "options"),
    [
        ("count", 3, {"count": -1, "seed": 0}),
        ("seed", 3, {"count": 1, "seed": 2**64}),
        ("num_nodes", 3, {"count": 2, "seed": 0, "num_nodes": 4}),
        ("capacity", 3, {"count": 2, "seed": 0, "capacity": 1}),
        ("graph", 0, {"count": 1, "seed": 0}),
    ],
)
def test_errors_name_the_argument(name, nodes, options):
    with pytest.raises(ValueError, match=f"^{name} must"):
        add_virtual_nodes(isolated(nodes), **options)
