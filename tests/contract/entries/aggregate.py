import torch
from hypothesis import strategies as st

from stgraph.graph import Graph
from stgraph.ops import aggregate
from tests.contract.spec import (
    Contract,
    batch_shapes,
    channel_counts,
    draw_graph,
    randn,
    random_graph,
)


def arguments(graph, batch, channels, *, masked=True, direction="both", normalize=True):
    x, mask = randn(*batch, graph.num_nodes, channels), None
    if masked:
        mask = torch.rand(x.shape[:-1]) < 0.7
        x[~mask] = torch.nan
    return {"x": x, "graph": graph, "direction": direction, "normalize": normalize, "mask": mask}


def draw_arguments(draw):
    return arguments(
        draw_graph(draw),
        draw(batch_shapes),
        draw(channel_counts),
        masked=draw(st.booleans()),
        direction=draw(st.sampled_from(["both", "in", "out"])),
        normalize=draw(st.booleans()),
    )


def per_sample(arguments, axes):
    """Gives the graph weights that differ along those leading axes of x where `axes` is true."""
    graph, batch = arguments["graph"], arguments["x"].shape[:-2]
    shape = [size if own else 1 for size, own in zip(batch, axes, strict=True)]
    weight = torch.rand(*shape, graph.num_edges, dtype=torch.float64) + 0.25
    return arguments | {"graph": graph.with_weight(weight)}


def draw_per_sample(draw):
    drawn = draw_arguments(draw)
    if draw(st.integers(0, 3)) == 3:  # enough rows for the CPU's kernel for few channels
        drawn = arguments(drawn["graph"], (3, 21), 2, masked=drawn["mask"] is not None)
    return per_sample(
        drawn, [draw(st.integers(0, 2)) < 2 - axis % 2 for axis in range(drawn["x"].dim() - 2)]
    )


def huge(device):
    x = torch.empty(2**24 + 1, 2, 64, dtype=torch.bfloat16, device=device)
    x[-2:] = torch.randn(2, 2, 64)
    y = aggregate(x, Graph.from_edges([[0, 1], [1, 0]]).to(device))
    assert torch.equal(y[-2:], x[-2:].flip(1))


INVALID = [
    ({"x": torch.zeros(2, 5, 3)}, ValueError, "x must have 6 nodes"),
    ({"x": torch.zeros(6)}, ValueError, "x must have 2 or more axes"),
    ({"x": torch.zeros(2, 6, 3, dtype=torch.int64)}, TypeError, "x must be float"),
    ({"mask": torch.ones(2, 6)}, TypeError, "mask must be torch.bool"),
    ({"mask": torch.ones(2, 5, dtype=torch.bool)}, ValueError, "mask must"),
    ({"direction": "up"}, ValueError, "direction must"),
    ({"graph": torch.zeros(2, 6)}, TypeError, "graph must be a Graph"),
]

# The CPU has one kernel for few channels and one for many.
CONTRACTS = [
    Contract(
        name="aggregate",
        op=aggregate,
        draw=draw_arguments,
        example=lambda: arguments(random_graph(6, 20, spare=2), (2,), 20),
        large=lambda: arguments(random_graph(300, 2000, hub=True), (5,), 40),
        many_rows=lambda: arguments(random_graph(2, 4), (66_000,), 9, direction="in"),
        huge=huge,
        invalid=INVALID,
    ),
    Contract(
        name="aggregate_narrow",
        op=aggregate,
        draw=lambda draw: arguments(
            draw_graph(draw),
            draw(st.sampled_from([(9,), (16,), (37,), (70,)])),
            draw(st.sampled_from([1, 2, 3, 4, 7, 8])),
            masked=draw(st.booleans()),
            normalize=draw(st.booleans()),
        ),
        example=lambda: arguments(random_graph(6, 20, spare=2), (5, 2), 1),
        large=lambda: arguments(random_graph(300, 2000, hub=True), (150,), 1),
        many_rows=lambda: arguments(random_graph(3, 6), (66_000,), 1),
        invalid=INVALID[:3],
    ),
    Contract(
        name="aggregate_per_sample",
        op=aggregate,
        draw=draw_per_sample,
        example=lambda: per_sample(
            arguments(random_graph(6, 20, spare=2), (2, 3), 20, masked=False), (True, False)
        ),
        large=lambda: per_sample(arguments(random_graph(300, 2000, hub=True), (9,), 96), (True,)),
        many_rows=lambda: per_sample(arguments(random_graph(2, 4), (66_000,), 1), (True,)),
        invalid=[({"x": torch.zeros(3, 3, 6, 3)}, ValueError, "must broadcast with those of x")],
    ),
]
