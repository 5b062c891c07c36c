import numpy as np
import pytest
import scipy.sparse
import torch

from stgraph import space
from stgraph.graph import Graph

EDGES = [[2, 0, 2, 1, 2], [0, 1, 0, 1, 1]]  # a repeat and a self-loop
WEIGHT = [1.0, 2.0, 3.0, 4.0, 5.0]


def test_both_sides_list_their_rows_in_edge_order():
    graph = Graph.from_edges(EDGES, WEIGHT, num_nodes=4)
    assert [part.tolist() for part in graph.incoming] == [
        [0, 2, 5, 5, 5],
        [2, 2, 0, 1, 2],
        [0, 2, 1, 3, 4],
    ]
    assert [part.tolist() for part in graph.outgoing] == [
        [0, 1, 2, 5, 5],
        [1, 1, 0, 0, 1],
        [1, 3, 0, 2, 4],
    ]


def test_edges_come_back_as_given_and_repeats_add_up():
    graph = Graph.from_edges(EDGES, WEIGHT, capacity=9)
    assert (graph.num_nodes, graph.num_edges, graph.capacity) == (3, 5, 9)
    assert graph.edge_index.tolist() == EDGES
    assert graph.to_dense().tolist() == [[0, 2, 0], [0, 4, 0], [4, 5, 0]]


def test_a_large_graph_equals_scipys():
    matrix = scipy.sparse.random(500, 500, density=0.1, random_state=0, format="csc")
    assert np.array_equal(Graph.from_scipy(matrix).to_dense(), matrix.toarray())


def test_reversed_and_read_only_arrays():
    edges = np.array(EDGES, dtype=np.uint16)[::-1]
    edges.flags.writeable = False
    assert Graph.from_edges(edges).edge_index.tolist() == EDGES[::-1]


def test_gradients_reach_a_dense_matrix():
    dense = torch.tensor([[0.0, 2.0], [3.0, 0.0]], requires_grad=True)
    Graph.from_dense(dense).weight.square().sum().backward()
    assert dense.grad.tolist() == [[0, 4], [6, 0]]


def test_replacing_keeps_the_addresses():
    graph = Graph.from_edges(EDGES, WEIGHT, capacity=6)
    addresses = graph.structure.data_ptr(), graph.weight.data_ptr()
    graph.replace_([[1], [2]], [7.0])
    assert (graph.structure.data_ptr(), graph.weight.data_ptr()) == addresses
    assert (graph.edge_index.tolist(), graph.weight.tolist()) == ([[1], [2]], [7, 0, 0, 0, 0, 0])


def test_replacing_leaves_the_callers_weights_alone():
    weight = torch.tensor(WEIGHT)
    Graph.from_edges(EDGES, weight).replace_([[1], [2]], [7.0])
    assert weight.tolist() == WEIGHT


@pytest.mark.parametrize(
    ("edges", "pattern"), [([[0] * 6, [1] * 6], "capacity"), ([[0], [3]], "node 3")]
)
def test_a_refused_replacement_changes_nothing(edges, pattern):
    graph = Graph.from_edges(EDGES, WEIGHT)
    with pytest.raises(ValueError, match=pattern):
        graph.replace_(edges)
    assert graph.edge_index.tolist() == EDGES


def test_moving():
    graph = Graph.from_edges(EDGES, WEIGHT).to("meta", torch.float64)
    assert (graph.device.type, graph.weight.device.type) == ("meta", "meta")
    assert (graph.structure.dtype, graph.weight.dtype) == (torch.int32, torch.float64)


@pytest.mark.parametrize("geographic", [True, False])
def test_gaussian_kernel_equals_the_dense_formula(geographic):
    points = np.random.default_rng(0).uniform(-60, 60, (40, 2))
    distance = space.distances(points, points, geographic)
    expected = np.exp(-((distance / distance.std()) ** 2))
    expected[(expected < 0.1) | np.eye(40, dtype=bool)] = 0
    graph = Graph.from_coordinates(points, geographic=geographic)
    np.testing.assert_allclose(graph.to_dense(), expected, atol=1e-6)


def test_each_node_receives_from_its_nearest():
    graph = Graph.from_coordinates([[0, 0], [1, 0], [5, 0]], geographic=False, k=1)
    assert graph.edge_index.tolist() == [[1, 0, 1], [0, 1, 2]]


def test_a_remote_node_keeps_its_nearest():
    graph = Graph.from_coordinates([[0, 0], [1, 0], [500, 0]], geographic=False, k=1, sigma=1)
    assert graph.to_dense()[1, 2] >= torch.finfo(torch.float32).tiny


@pytest.mark.parametrize("k", [1, 2, 10])
def test_coinciding_points_are_not_their_own_neighbours(k):
    source, target = Graph.from_coordinates(np.zeros((5, 2)), k=k).edge_index
    assert len(source) == 5 * min(k, 4)
    assert (source != target).all()


@pytest.mark.parametrize("options", [{}, {"k": 3}])
def test_one_point_has_no_edges(options):
    assert Graph.from_coordinates([[48.0, 2.0]], **options).num_edges == 0


@pytest.mark.parametrize("east", [-179.5, 180.5])
def test_distance_across_the_date_line(east):
    assert space.distances([[0, 179.5]], [[0, east]], True) == pytest.approx(111.2, abs=0.01)


@pytest.mark.parametrize(
    ("build", "error", "pattern"),
    [
        (lambda: Graph.from_edges([[0, 1, 2]]), ValueError, r"edge_index must have shape \[2, E\]"),
        (lambda: Graph.from_edges([[0.5], [1.0]]), TypeError, "edge_index must hold integers"),
        (lambda: Graph.from_edges([[-1], [1]]), ValueError, "edge_index holds node -1"),
        (lambda: Graph.from_edges([[0], [2]], num_nodes=2), ValueError, "edge_index holds node 2"),
        (lambda: Graph.from_edges([[0], [2**40]]), ValueError, "num_nodes must be"),
        (lambda: Graph.from_edges(EDGES, [1.0]), ValueError, "weight must have shape"),
        (lambda: Graph.from_edges(EDGES).with_weight(torch.ones(2)), ValueError, "weight must"),
        (lambda: Graph.from_dense(torch.ones(2, 3)), ValueError, "adjacency must"),
        (lambda: Graph.from_coordinates([[-118.3, 34.1]]), ValueError, "latitude, then longitude"),
        (lambda: Graph.from_coordinates([[np.nan, 0]]), ValueError, "must be finite"),
        (lambda: Graph.from_coordinates([[0, 0]], k=0), ValueError, "k must"),
        (lambda: Graph.from_coordinates([[0, 0]], sigma=0), ValueError, "sigma must"),
    ],
)
def test_bad_arguments_are_named(build, error, pattern):
    with pytest.raises(error, match=pattern):
        build()
