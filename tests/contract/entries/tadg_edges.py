import torch
from hypothesis import strategies as st

from stgraph.ops.tadg_edges import tadg_edges
from tests.contract.spec import Contract, randn


def eighths(*shape):
    """Their products are exact in float32, so that every dtype puts a ReLU on the same side."""
    return (randn(*shape) * 3).round() / 8


def arguments(batch, nodes, ranks, hidden, *, prior=True, values=eighths, **options):
    return {
        "query": values(*batch, nodes, sum(ranks)),
        "key": values(*batch, nodes, sum(ranks)),
        "units": values(*batch, hidden, 5),
        "ranks": ranks,
        "prior": values(nodes, nodes) if prior else None,
        "seed": torch.randint(2**62, ()),
        **options,
    }


def draw_arguments(draw):
    return arguments(
        draw(st.sampled_from([(2,), (), (1, 2), (0,)])),
        draw(st.sampled_from([7, 18, 67, 16, 33, 2, 1, 0])),
        draw(st.sampled_from([(2, 3, 4), (11, 11, 44), (17, 0, 1), (0, 16, 50), (0, 0, 0)])),
        draw(st.sampled_from([3, 1, 8, 33, 0])),
        prior=draw(st.booleans()),
        sample=draw(st.sampled_from(["hard", "soft", "expected"])),
        tau=draw(st.sampled_from([0.5, 2.0])),
    )


def huge(device):
    query = torch.zeros(2**11 + 1, 2**10, 1, dtype=torch.bfloat16, device=device)
    graphs = tadg_edges(query, query, query.new_zeros(len(query), 1, 5), (1, 0, 0))
    assert 0.49 < (graphs[-1] > 0).float().mean() < 0.51


CONTRACTS = [
    Contract(
        name="tadg_edges",
        op=tadg_edges,
        draw=draw_arguments,
        example=lambda: arguments((2,), 6, (2, 3, 1), 4, values=randn, sample="soft"),
        large=lambda: arguments((3,), 261, (3, 4, 18), 5),
        many_rows=lambda: arguments((66_000,), 2, (1, 1, 1), 1, prior=False),
        huge=huge,
        invalid=[
            ({"query": torch.zeros(6)}, ValueError, "query must have 2 or more axes"),
            ({"key": randn(2, 5, 6)}, ValueError, "key must have shape"),
            ({"key": torch.zeros(2, 6, 6)}, TypeError, "key must be torch.float64"),
            ({"units": randn(2, 4, 4)}, ValueError, "units must have shape"),
            ({"prior": randn(2, 6, 6)}, ValueError, "prior must have shape"),
            ({"ranks": (2, 3, 2)}, ValueError, "ranks must be three widths that sum to 6"),
            ({"ranks": (7, -1, 0)}, ValueError, "ranks must"),
            ({"sample": "mean"}, ValueError, "sample must be one of"),
            ({"tau": 0.0}, ValueError, "tau must be positive"),
        ],
    )
]
