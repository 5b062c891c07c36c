import functools

import torch
from hypothesis import strategies as st

from stgraph.graph import Graph
from stgraph.ops import rwr, rwr_attached, rwr_attached_topk, rwr_topk
from tests.contract.spec import Contract, batch_shapes, draw_graph, random_graph

# A high restart probability keeps the twin and the shim quick, even at float64 accuracy.
WALK = {"restart": 0.75, "tol": 1e-12}


def undirected(graph):
    edge_index, weight = graph.edge_index, graph.weight[: graph.num_edges]
    both = torch.cat([edge_index, edge_index.flip(0)], 1)
    return Graph.from_edges(both, weight.repeat(2), num_nodes=graph.num_nodes)


def weights(*shape, density=1.0):
    return (torch.rand(shape, dtype=torch.float64) + 0.25) * (torch.rand(shape) < density)


def node_seeds(graph, batch, density=1.0):
    return {"graph": graph, "seeds": torch.randint(max(graph.num_nodes, 1), batch), **WALK}


def weighted(name, graph, batch, density=1.0):
    return {"graph": graph, name: weights(*batch, graph.num_nodes, density=density), **WALK}


def sparse_relations(graph, batch, density=1.0):
    nodes = torch.randint(-1, graph.num_nodes, (*batch, 3))
    relations = weights(*batch, 3, density=density)
    return {"graph": graph, "relations": relations, "nodes": nodes, **WALK}


weighted_seeds = functools.partial(weighted, "seeds")
relations = functools.partial(weighted, "relations")

INVALID = [
    ({"restart": 0.0}, ValueError, "restart must"),
    ({"restart": 1e-9}, ValueError, "restart=1e-09 with tol"),
    ({"tol": float("nan")}, ValueError, "tol must"),
    ({"graph": torch.zeros(6, 6)}, TypeError, "graph must be a Graph"),
]
INVALID_SEEDS = [
    ({"seeds": torch.ones(2, 5)}, ValueError, "seeds must have shape"),
    ({"seeds": torch.ones(2, 6, dtype=torch.bool)}, TypeError, "seeds must"),
]
INVALID_RELATIONS = [({"relations": torch.ones(2, 6).long()}, TypeError, "relations must be float")]
INVALID_TOP = [
    ({"k": -1}, ValueError, "k must"),
    ({"allowed": torch.ones(6)}, TypeError, "allowed must be torch.bool"),
    ({"allowed": torch.ones(5, dtype=torch.bool)}, ValueError, "allowed must broadcast"),
]


def contract(name, op, forms, invalid, *, top=False, **options):
    """The first of `forms` makes the fixed arguments; any of them may be drawn."""

    def make(form, graph, batch, density=1.0, k=3):
        arguments = form(graph, batch, density)
        if top:
            arguments |= {"k": k, "allowed": torch.rand(*batch[-1:], graph.num_nodes) < 0.8}
        return arguments

    def draw_arguments(draw):
        graph = draw_graph(draw)
        return make(
            draw(st.sampled_from(forms)),
            undirected(graph) if draw(st.booleans()) else graph,
            draw(batch_shapes),
            draw(st.sampled_from([0.2, 1.0])),
            draw(st.sampled_from([3, 1, 9, 0])),
        )

    return Contract(
        name=name,
        op=op,
        draw=draw_arguments,
        example=lambda: make(forms[0], random_graph(6, 20, spare=2), (2,)),
        large=lambda: make(forms[0], random_graph(600, 1500, hub=True), (70,), 0.5),
        many_rows=lambda: make(forms[0], random_graph(2, 3), (66_000,)),
        invalid=INVALID + invalid + INVALID_TOP * top,
        gradcheck=not top,  # top-k scores carry no gradient
        **options,
    )


def huge(device):
    nodes, queries = 2**20, 2**11 + 1
    graph = Graph.from_edges([[0], [nodes - 1]]).to(device)
    score = rwr(graph, torch.zeros(queries, dtype=torch.int64, device=device), restart=0.5)
    torch.testing.assert_close(score[-1, [0, -1]].cpu(), torch.tensor([2 / 3, 1 / 3]))


CONTRACTS = [
    contract("rwr", rwr, [weighted_seeds, node_seeds], INVALID_SEEDS, huge=huge),
    contract("rwr_attached", rwr_attached, [relations], INVALID_RELATIONS),
    contract("rwr_topk", rwr_topk, [node_seeds, weighted_seeds], INVALID_SEEDS, top=True),
    contract(
        "rwr_attached_topk",
        rwr_attached_topk,
        [sparse_relations, relations],
        [*INVALID_RELATIONS, ({"nodes": torch.ones(2, 4).long()}, ValueError, "nodes must")],
        top=True,
    ),
]
