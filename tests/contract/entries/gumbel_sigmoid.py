import torch
from hypothesis import strategies as st

from stgraph.ops.gumbel_sigmoid import gumbel_sigmoid
from stgraph.reference.gumbel_sigmoid import uniform
from tests.contract.spec import Contract, batch_shapes, randn


def arguments(*shape, **options):
    """Logits that every dtype holds exactly, and that keep clear of the hard threshold."""
    seed = torch.randint(-(2**63), 2**63 - 1, ())
    logits = (randn(shape) * 32).round() / 16
    on_threshold = (logits + uniform(logits.numel(), seed).view(shape).logit()).abs() < 1e-4
    return {"logits": logits + on_threshold / 16, "seed": seed, **options}


def draw_options(draw):
    return {"tau": draw(st.sampled_from([0.5, 1.0, 3.0, 0.2])), "hard": draw(st.booleans())}


def draw_elements(draw):
    tail = draw(st.sampled_from([(65,), (3,), (), (256,), (7, 41), (1030,), (0,)]))
    return arguments(*draw(batch_shapes), *tail, **draw_options(draw))


def draw_graphs(draw):
    nodes = draw(st.sampled_from([7, 16, 3, 33, 66, 1, 0]))
    form = draw(st.sampled_from([{"transition": True}, {"self_edges": False}]))
    return arguments(*draw(batch_shapes), nodes, nodes, **form, **draw_options(draw))


def huge(device):
    logits = torch.full((2**31 + 512,), 60_000.0, dtype=torch.bfloat16, device=device)
    logits[-256:] = -60_000
    sample = gumbel_sigmoid(logits)
    assert sample[-512:-256].all() and not sample[-256:].any()


CONTRACTS = [
    Contract(
        name="gumbel_sigmoid",
        op=gumbel_sigmoid,
        draw=draw_elements,
        example=lambda: arguments(3, 101, hard=False),
        large=lambda: arguments(100_003),
        many_rows=lambda: arguments(66_000, 3),
        huge=huge,
        invalid=[
            ({"logits": torch.zeros(3, dtype=torch.int64)}, TypeError, "logits must be float"),
            ({"tau": 0.0}, ValueError, "tau must be positive"),
            ({"tau": -1.0}, ValueError, "tau must be positive"),
            ({"tau": float("nan")}, ValueError, "tau must be positive"),
            ({"seed": 7}, TypeError, "seed must be a tensor"),
            ({"seed": torch.tensor([1, 2])}, TypeError, "seed must be a tensor"),
            ({"self_edges": False}, ValueError, r"logits of a graph must be \[..., N, N\]"),
        ],
    ),
    Contract(
        name="gumbel_transition",
        op=gumbel_sigmoid,
        draw=draw_graphs,
        example=lambda: arguments(2, 19, 19, hard=False, transition=True),
        large=lambda: arguments(2, 259, 259, transition=True),
        many_rows=lambda: arguments(66_000, 2, 2, transition=True),
        invalid=[({"logits": torch.zeros(4)}, ValueError, "logits of a graph")],
    ),
]
