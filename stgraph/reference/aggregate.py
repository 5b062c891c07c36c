"""The twin of `stgraph.ops.aggregate`."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from stgraph.graph import Graph
from stgraph.native import accumulation_dtype
from stgraph.reference.pieces import in_pieces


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
    *leading, nodes, channels = x.shape
    batch = math.prod(leading)

    def by_row(tensor: Tensor, *shape: int) -> Tensor:
        return tensor.expand(*leading, *shape).reshape(batch, *shape)

    source, target = counted_edges(graph)
    ways = {"in": [(source, target)], "out": [(target, source)]}
    ways["both"] = ways["in"] + ways["out"]
    values, weight = by_row(x, nodes, channels), by_row(graph.weight.to(dtype), graph.capacity)
    present = x.new_ones((), dtype=torch.bool) if mask is None else mask
    present = by_row(present, nodes)[..., None]

    def along(rows: slice, sender: Tensor, receiver: Tensor) -> Tensor:
        def collect(sent: Tensor) -> Tensor:
            by_node = with_spare_node(sent).transpose(0, 1).contiguous()
            messages = by_node.index_select(0, sender) * weight[rows].T[..., None]
            return sum_by_node(messages, receiver, nodes)

        total = collect(torch.where(present[rows], values[rows].to(dtype), 0))
        if not normalize:
            return total
        divisor = collect(present[rows].to(dtype))
        alone = divisor.abs() < torch.finfo(dtype).tiny
        return torch.where(alone, 0, total / torch.where(alone, 1, divisor))

    def piece(rows: slice) -> Tensor:
        return torch.cat([along(rows, *way) for way in ways[direction]], -1).to(x.dtype)

    # Only the gradient of the weights needs the messages.
    row_bytes, learned = graph.capacity * channels * dtype.itemsize, weight.requires_grad
    y = torch.cat(in_pieces(piece, batch, row_bytes, x.device, recompute=learned))
    return y.contiguous().view(*leading, *y.shape[1:])


def counted_edges(graph: Graph) -> Tensor:
    """`[2, capacity]` ends of the edges. Self-loops and spare places join a spare node, N."""
    ends = graph.padded_edge_index
    return ends.where(ends[0] != ends[1], graph.num_nodes)


def with_spare_node(values: Tensor) -> Tensor:
    """`[B, N, C]` to `[B, N + 1, C]`, with zeros at the end."""
    return F.pad(values, (0, 0, 0, 1))


def sum_by_node(messages: Tensor, receiver: Tensor, nodes: int) -> Tensor:
    """`[E, B, C]`, which a CPU scatters fastest, to `[B, N, C]`, without the spare node."""
    totals = messages.new_zeros(nodes + 1, *messages.shape[1:])
    # index_add would keep the messages for backward.
    totals = totals.scatter_add(0, receiver[:, None, None].expand_as(messages), messages)
    return totals[:nodes].transpose(0, 1)
