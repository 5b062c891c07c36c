"""Low-rank edge scores, a per-edge MLP, sampling and normalisation, in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stgraph.reference.gumbel_sigmoid import gumbel_sigmoid, transition_matrix, without_self_edges


def tadg_edges(
    query: Tensor,
    key: Tensor,
    units: Tensor,
    ranks: Sequence[int],
    tau: float = 0.5,
    *,
    prior: Tensor | None = None,
    sample: str = "hard",
    seed: Tensor | None = None,
) -> Tensor:
    """The twin of `stgraph.ops.tadg_edges`. It stores the `[..., N, N, H]` hidden layer."""
    dtype = query.dtype
    query, key, units = (
        t.to(torch.promote_types(dtype, torch.float32)) for t in (query, key, units)
    )
    with torch.autocast(query.device.type, enabled=False):
        factors = zip(query.split(list(ranks), -1), key.split(list(ranks), -1), strict=True)
        scores = torch.stack([q @ k.mT for q, k in factors], -1)  # [..., N, N, 3]
        weight, bias, output = units.unsqueeze(-3).mT.split([3, 1, 1], -2)
        logits = (torch.relu(scores @ weight + bias) @ output.mT).squeeze(-1)
    if prior is not None:
        logits = logits + prior.to(logits.dtype)
    if sample == "expected":
        return transition_matrix(torch.sigmoid(without_self_edges(logits))).to(dtype)
    assert seed is not None
    return gumbel_sigmoid(logits, tau, hard=sample == "hard", seed=seed, transition=True).to(dtype)
