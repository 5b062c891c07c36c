"""The twin of `stgraph.ops.aggregate`."""

import torch
from torch import Tensor

from stgraph.graph import Graph
from stgraph.native import accumulation_dtype


def aggregate(
    x: Tensor,
    graph: Graph,
    *,
    direction: str = "in",
    normalize: bool = True,
    mask: Tensor | None = None,
) -> Tensor:
    """The weighted sum or mean of each node's unmasked neighbours, itself left out."""
    dtype = accumulation_dtype(x.dtype)
    source, target = graph.edge_index
    weight = graph.weight[: len(source)].to(dtype)
    keep = source != target
    source, target, weight = source[keep], target[keep], weight[keep, None]

    present = x.new_ones(x.shape[-2], 1, dtype=torch.bool) if mask is None else mask[..., None]
    values = torch.where(present, x.to(dtype), 0)

    def along(sender: Tensor, receiver: Tensor) -> Tensor:
        def collect(sent: Tensor) -> Tensor:
            messages = weight * sent.index_select(-2, sender)
            return messages.new_zeros(sent.shape).index_add(-2, receiver, messages)

        if not normalize:
            return collect(values)
        divisor = collect(present.to(dtype))
        alone = divisor.abs() < torch.finfo(dtype).tiny
        return torch.where(alone, 0, collect(values) / torch.where(alone, 1, divisor))

    ways = {"in": [(source, target)], "out": [(target, source)]}
    ways["both"] = ways["in"] + ways["out"]
    return torch.cat([along(*way) for way in ways[direction]], dim=-1).to(x.dtype)
