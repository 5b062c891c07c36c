import torch
from hypothesis import strategies as st

from stgraph.ops.cosine_align import cosine_align, cosine_fuse
from tests.contract.spec import Contract, batch_shapes, channel_counts, randn


def arguments(batch, nodes, channels, *, shared_masks=False, listeners=True, graphs=0):
    shape = (nodes,) if shared_masks else (*batch, nodes)
    return {
        "z": randn(*batch, nodes, channels),
        "observed": torch.rand(shape) < 0.5,
        "candidates": torch.rand(shape) < 0.7 if listeners else None,
        "batch": torch.randint(graphs, (nodes,)) if graphs else None,
    }


def draw_arguments(draw):
    batch = draw(batch_shapes.filter(lambda shape: shape != (19,)))
    # In a plane, near ties are so common that float32 would pick other matches than float64.
    channels = draw(channel_counts.filter(lambda count: count != 2))
    drawn = arguments(
        batch,
        draw(st.sampled_from([7, 2, 18, 33, 1, 0] + [140] * (len(batch) == 0))),
        channels,
        shared_masks=draw(st.booleans()),
        listeners=draw(st.booleans()),
        graphs=draw(st.sampled_from([0, 3, 0, 1, 12])),
    )
    if draw(st.booleans()):
        drawn["z"][..., 1:2, :] = 0
        drawn["z"][..., 3:4, -1:] = torch.nan
    return drawn


def huge(device):
    z = torch.ones(2**23 + 1, 2, 128, dtype=torch.bfloat16, device=device)
    z[-1, 1, :64] = 0
    z[-1, 0, 64:] = 0
    fused = cosine_fuse(z, torch.tensor([True, False], device=device))
    assert torch.equal(fused[-1], z[-1].flip(0) / 2)


INVALID = [
    ({"batch": torch.zeros(9)}, TypeError, "batch must be a tensor of int64"),
    ({"batch": torch.zeros(2, 9, dtype=torch.int64)}, ValueError, "batch must have shape"),
    ({"z": torch.zeros(9)}, ValueError, "z must have 2 or more axes"),
    ({"z": torch.zeros(2, 9, 3, dtype=torch.int64)}, TypeError, "z must be float"),
    ({"observed": [True] * 9}, TypeError, "observed must be a tensor"),
    ({"observed": torch.ones(9)}, TypeError, "observed must be boolean"),
    ({"observed": torch.ones(8, dtype=torch.bool)}, ValueError, "observed must broadcast"),
    (
        {"candidates": torch.ones(3, 2, 9, dtype=torch.bool)},
        ValueError,
        "candidates must broadcast",
    ),
]

CONTRACTS = [
    Contract(
        name=op.__name__,
        op=op,
        draw=draw_arguments,
        example=lambda: arguments((2,), 9, 5, graphs=2),
        large=large,
        many_rows=lambda: arguments((66_000,), 3, 3),
        huge=huge if op is cosine_fuse else None,
        invalid=INVALID,
    )
    for op, large in [
        (cosine_align, lambda: arguments((40,), 150, 20, graphs=2)),  # threads take whole items
        (cosine_fuse, lambda: arguments((1,), 2000, 170)),  # threads share one
    ]
]
