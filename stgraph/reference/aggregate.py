"""The twin of `stgraph.ops.aggregate`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stgraph.graph import Graph
from stgraph.native import accumulation_dtype
from stgraph.reference.pieces import in_pieces, is_transformed

_SIDES = {"in": [0], "out": [1], "both": [0, 1]}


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

    learned = graph.weight.requires_grad and torch.is_grad_enabled()
    # A message for each edge serves in every case, but costs far more than a fused sum.
    plain = x.device.type in ("cpu", "cuda") and not torch.compiler.is_compiling()
    in_bags = plain and x.numel() and graph.weight.dim() == 1 and not (learned or is_transformed())
    ends = None if in_bags else counted_edges(graph)
    values, weight = by_row(x, nodes, channels), by_row(graph.weight.to(dtype), graph.capacity)
    present = x.new_ones((), dtype=torch.bool) if mask is None else mask
    present = by_row(present, nodes)[..., None]

    def along(rows: slice, side: int) -> Tensor:
        def collect(sent: Tensor) -> Tensor:
            by_node = with_spare_node(sent).transpose(0, 1).contiguous()
            if ends is None:
                totals = _SumInBags.apply(by_node, graph.structure, weight[0], side)
                return totals[:nodes].transpose(0, 1)
            messages = by_node.index_select(0, ends[side]) * weight[rows].T[..., None]
            return sum_by_node(messages, ends[1 - side], nodes)

        total = collect(torch.where(present[rows], values[rows].to(dtype), 0))
        if not normalize:
            return total
        divisor = collect(present[rows].to(dtype))
        alone = divisor.abs() < torch.finfo(dtype).tiny
        return torch.where(alone, 0, total / torch.where(alone, 1, divisor))

    def piece(rows: slice) -> Tensor:
        return torch.cat([along(rows, side) for side in _SIDES[direction]], -1).to(x.dtype)

    row_bytes = (nodes if in_bags else graph.capacity) * channels * dtype.itemsize
    # Only the gradient of the weights needs the messages.
    y = torch.cat(in_pieces(piece, batch, row_bytes, x.device, recompute=learned))
    return y.contiguous().view(*leading, *y.shape[1:])


class _SumInBags(torch.autograd.Function):
    """Sums `[N + 1, B, C]`, zero at the spare node, along one side of a graph with fixed weights.

    A dense product would spread a NaN to nodes that are not its neighbours.
    """

    @staticmethod
    def forward(ctx: Any, by_node: Tensor, structure: Tensor, weight: Tensor, side: int) -> Tensor:
        ctx.save_for_backward(structure, weight)
        ctx.side, nodes = side, len(by_node) - 1
        graph = Graph(structure, weight, nodes)
        starts, sender, edge = graph.outgoing if side else graph.incoming
        entries = torch.arange(graph.capacity, dtype=starts.dtype, device=starts.device)
        receiver = torch.searchsorted(starts, entries, right=True) - 1
        counts = (sender != receiver) & (receiver < nodes)
        return F.embedding_bag(
            sender.where(counts, nodes),
            by_node.detach().flatten(1).contiguous(),
            starts,
            mode="sum",
            per_sample_weights=weight.index_select(0, edge).where(counts, 0),
        ).view_as(by_node)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _SumInBags.apply(grad, *ctx.saved_tensors, 1 - ctx.side), None, None, None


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
