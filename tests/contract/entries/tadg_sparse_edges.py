import torch
from hypothesis import strategies as st

from stgraph.graph import Graph
from stgraph.ops import tadg_sparse_edges
from tests.contract.entries import tadg_edges as dense
from tests.contract.spec import Contract, draw_graph, randn, random_graph


def arguments(batch, graph, ranks, hidden, *, prior=True, values=dense.eighths, **options):
    shared = dense.arguments(
        batch, graph.num_nodes, ranks, hidden, prior=False, values=values, **options
    )
    return shared | {"graph": graph, "prior": values(graph.capacity) if prior else None}


def draw_arguments(draw):
    return arguments(
        draw(st.sampled_from([(2,), (), (1, 3), (0,)])),
        draw_graph(draw),
        draw(st.sampled_from([(2, 3, 4), (11, 11, 20), (17, 0, 1), (0, 16, 50), (0, 0, 0)])),
        draw(st.sampled_from([3, 1, 9, 33, 0])),
        prior=draw(st.booleans()),
        sample=draw(st.sampled_from(["hard", "soft", "expected"])),
        tau=draw(st.sampled_from([0.5, 2.0])),
    )


def huge(device):
    graph = Graph.from_edges(torch.tensor([[0], [1]]).expand(2, 2**10)).to(device)
    query = torch.zeros(2**21 + 1, 2, 1, device=device)
    weight, _ = tadg_sparse_edges(query, query, query.new_zeros(len(query), 1, 5), (1, 0, 0), graph)
    assert 0.4 < (weight[-1] > 0).float().mean() < 0.6


CONTRACTS = [
    Contract(
        name="tadg_sparse_edges",
        op=tadg_sparse_edges,
        draw=draw_arguments,
        example=lambda: arguments(
            (2,), random_graph(6, 20, spare=2), (2, 3, 1), 4, values=randn, sample="soft"
        ),
        large=lambda: arguments((3,), random_graph(400, 6000, hub=True), (3, 4, 18), 5),
        many_rows=lambda: arguments((66_000,), random_graph(2, 3), (1, 1, 1), 1),
        huge=huge,
        invalid=[
            ({"key": randn(2, 5, 6)}, ValueError, "key must have shape"),
            ({"graph": random_graph(5, 22)}, ValueError, "query must have 5 nodes"),
            ({"graph": torch.zeros(6, 3)}, TypeError, "graph must be a Graph"),
            ({"prior": randn(6, 6)}, ValueError, "prior must have shape"),
            ({"ranks": (2, 3, 2)}, ValueError, "ranks must be three widths that sum to 6"),
            ({"sample": "mean"}, ValueError, "sample must be one of"),
        ],
        constants=("graph",),
    )
]
