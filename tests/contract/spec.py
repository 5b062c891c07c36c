"""What an op supplies to join the contract suite: a `CONTRACTS` list in entries/<stem>.py."""

import dataclasses
from collections.abc import Callable

import torch
from hypothesis import strategies as st

from stgraph.graph import Graph

# Of the largest expected value, or of 1 if that is more.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}


@dataclasses.dataclass(kw_only=True)
class Contract:
    """Arguments are keyword dicts for `op`, on the CPU, with floating tensors in float64.

    The suite casts, moves and differentiates each floating tensor and each `Graph`'s weights.
    Torch's generator is seeded before each of these functions is called.
    """

    name: str
    op: Callable  # public, so that it runs its twin under backend("reference")
    draw: Callable  # (hypothesis's draw) -> small arguments; empty ones too
    example: Callable  # () -> tiny arguments at which op is smooth, for gradcheck and the like
    large: Callable  # () -> arguments that several threads share, and the twin can still do
    many_rows: Callable | None = None  # () -> arguments with over 65,535 batch rows
    huge: Callable | None = None  # (device) -> None; checks a call on over 2^31 elements
    # (what to change in example(), the error, a pattern that its message holds)
    invalid: list[tuple[dict, type[Exception], str]]
    dtypes: tuple[torch.dtype, ...] = tuple(TOLERANCE)
    tolerance: dict[torch.dtype, float] = dataclasses.field(default_factory=dict)
    constants: tuple[str, ...] = ()  # floating arguments that get no gradient
    gradcheck: bool = True  # False for a straight-through gradient


batch_shapes = st.sampled_from([(2,), (), (1,), (3, 2), (5,), (19,), (0,), (2, 1, 2)])
channel_counts = st.sampled_from([3, 1, 65, 64, 2, 8, 16, 17, 32, 40, 130, 0])


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def random_graph(nodes, edges, *, hub=False, spare=0):
    """Positive weights; self-loops, repeats and isolated nodes come by chance."""
    edges = edges if nodes else 0
    edge_index = torch.randint(max(nodes, 1), (2, edges))
    if hub:
        edge_index[0, : edges // 3] = edge_index[1, edges // 3 : 2 * edges // 3] = 0
    weight = torch.rand(edges, dtype=torch.float64) + 0.25
    return Graph.from_edges(edge_index, weight, num_nodes=nodes, capacity=edges + spare)


def draw_graph(draw, min_nodes=0):
    nodes = draw(st.sampled_from([n for n in (7, 2, 18, 33, 70, 1, 0) if n >= min_nodes]))
    edges = nodes * draw(st.sampled_from([3, 1, 8, 0]))
    spare = draw(st.sampled_from([0, 5]))
    return random_graph(nodes, edges, hub=draw(st.booleans()), spare=spare)
