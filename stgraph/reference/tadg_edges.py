"""Low-rank edge scores, a per-edge MLP, sampling and normalisation, in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stgraph.reference.gumbel_sigmoid import gumbel_sigmoid, transition_matrix, without_self_edges
from stgraph.reference.pieces import in_pieces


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
    """The twin of `stgraph.ops.tadg_edges`."""
    dtype = query.dtype
    query, key, units = (
        t.to(torch.promote_types(dtype, torch.float32)) for t in (query, key, units)
    )
    weight, bias, output = units.unsqueeze(-3).mT.split([3, 1, 1], -2)

    def edge_logits(rows: slice) -> Tensor:
        queries, keys = query[..., rows, :].split(list(ranks), -1), key.split(list(ranks), -1)
        with torch.autocast(query.device.type, enabled=False):
            scores = torch.stack([q @ k.mT for q, k in zip(queries, keys, strict=True)], -1)
            return (torch.relu(scores @ weight + bias) @ output.mT).squeeze(-1)

    # Three copies of a row's hidden layer, [..., N, H], are alive at once.
    row_bytes = 3 * query.shape[:-1].numel() * (units.shape[-2] + 3) * query.element_size()
    logits = torch.cat(in_pieces(edge_logits, query.shape[-2], row_bytes, query.device), -2)
    if prior is not None:
        logits = logits + prior.to(logits.dtype)
    if sample == "expected":
        return transition_matrix(torch.sigmoid(without_self_edges(logits))).to(dtype)
    assert seed is not None
    return gumbel_sigmoid(logits, tau, hard=sample == "hard", seed=seed, transition=True).to(dtype)
