"""TADG's scores, MLP, sampling and normalisation on the edges of a graph, in plain torch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stgraph.graph import Graph
from stgraph.native import accumulation_dtype
from stgraph.reference.aggregate import counted_edges, sum_by_node, with_spare_node
from stgraph.reference.gumbel_sigmoid import uniform
from stgraph.reference.pieces import in_pieces


def tadg_sparse_edges(
    query: Tensor,
    key: Tensor,
    units: Tensor,
    ranks: Sequence[int],
    graph: Graph,
    tau: float = 0.5,
    *,
    prior: Tensor | None = None,
    sample: str = "hard",
    seed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The twin of `stgraph.ops.tadg_sparse_edges`."""
    dtype = accumulation_dtype(query.dtype)
    *leading, nodes, rank = query.shape
    batch, edges = math.prod(leading), graph.capacity
    query, key, units = (t.to(dtype).reshape(batch, *t.shape[-2:]) for t in (query, key, units))
    source, target = counted_edges(graph)
    noise = None if sample == "expected" else _noise(graph, batch, seed, dtype)

    def piece(rows: slice) -> tuple[Tensor, Tensor]:
        products = with_spare_node(query[rows]).index_select(1, target)
        products = products * with_spare_node(key[rows]).index_select(1, source)
        scores = torch.stack([part.sum(-1) for part in products.split(list(ranks), -1)], -1)
        weight, bias, output = units[rows].mT.split([3, 1, 1], -2)
        with torch.autocast(query.device.type, enabled=False):
            logits = torch.relu(scores @ weight + bias) @ output.mT  # [B, E, 1]
        if prior is not None:
            logits = logits + prior.to(dtype)[:, None]
        logits = logits.where(target[:, None] < nodes, -math.inf)
        if noise is None:
            drawn = torch.sigmoid(logits)
        else:
            noisy = logits + noise[rows, :, None]
            drawn = torch.sigmoid(noisy / tau)
            if sample == "hard":
                drawn = (noisy > 0) + (drawn - drawn.detach())
        own = 1 / (1 + sum_by_node(drawn.transpose(0, 1), target, nodes))
        return (drawn * with_spare_node(own).index_select(1, target))[..., 0], own[..., 0]

    bytes_each = edges * (3 * rank + 2 * units.shape[1]) * dtype.itemsize
    weight, own = map(
        torch.cat, zip(*in_pieces(piece, batch, bytes_each, query.device), strict=True)
    )
    return weight.view(*leading, edges), own.view(*leading, nodes)


def _noise(graph: Graph, batch: int, seed: Tensor | None, dtype: torch.dtype) -> Tensor:
    """`[batch, capacity]` logistic noise, drawn in the order of `graph.incoming`."""
    assert seed is not None
    ptr, _, edge = graph.incoming
    entry = torch.arange(graph.capacity, device=graph.device)
    place = torch.zeros_like(entry).scatter_add(0, edge.long(), entry * (entry < ptr[-1]))
    u = uniform(batch * graph.capacity, seed).to(dtype).view(batch, graph.capacity)[:, place]
    return torch.log(u / (1 - u))
