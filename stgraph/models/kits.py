"""KITS as published (Xu et al., arXiv 2311.02565): the network and its loss."""

import torch
from torch import Tensor, nn

from stgraph.graph import Graph
from stgraph.nn.rff import RFF
from stgraph.nn.stgc import STGC


class KITS(nn.Module):
    """Linear, ReLU, STGC, STGC, RFF, STGC, Linear. No weight belongs to a node.

    Args:
        reach: Steps on each side that each STGC reads; 0 gives a plain graph convolution.
        order: Graph hops in each STGC.
        rff: Whether observed and unobserved nodes are fused.
    """

    def __init__(
        self,
        channels: int = 1,
        *,
        width: int = 64,
        reach: int = 1,
        order: int = 1,
        rff: bool = True,
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, width)
        self.first, self.second, self.third = (
            STGC(width, width, reach=reach, order=order) for _ in range(3)
        )
        self.fusion = RFF(width) if rff else None
        self.output = nn.Linear(width, channels)
        self.context = 3 * reach

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        graph: Graph,
        real: Tensor | None = None,
        *,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Estimate every cell of `x` `[B, T, N, C]` from those where `mask` is true.

        `real` `[N]` is false for nodes without edges that only pad the graph to a fixed size.
        `batch` `[N]` is the graph of each node, where `graph` joins several as in PyG.
        """
        z = self.embed(torch.where(mask, x, 0)).relu_()
        z = self.second(self.first(z, graph), graph)
        if self.fusion is not None:
            z = self.fusion(z, mask.any(-1), real, batch=batch)
        return self.output(self.third(z, graph)).to(x.dtype)


def kits_loss(
    model: KITS,
    x: Tensor,
    mask: Tensor,
    graph: Graph,
    real: Tensor | None = None,
    totals: Tensor | None = None,
    *,
    labelled: Tensor | None = None,
    cycle: float = 1.0,
    batch: Tensor | None = None,
) -> Tensor:
    """Reconstruction MAE plus `cycle` times node-aware cycle regulation (NCR).

    The second pass sees only the first one's estimates at the unobserved nodes, and has to give
    back both them and the readings.

    Args:
        totals: The labelled and the real cells of the whole batch, when `x` is a piece of it.
        labelled: The cells of `x` that are scored: `mask`, unless sensors are hidden as in
            decrement training.
        batch: As in `KITS.forward`.
    """
    labelled = mask if labelled is None else labelled
    counted = torch.ones_like(mask) if real is None else real[:, None].expand_as(mask)
    if totals is None:
        totals = torch.stack([labelled.sum(), counted.sum()])
    first = model(x, mask, graph, real, batch=batch)
    target = torch.where(labelled, x, first)
    loss = (first - target).abs().sum() / totals[0].clamp(min=1)
    if not cycle:
        return loss
    second = model(first, ~mask, graph, real, batch=batch)
    return loss + cycle * ((second - target).abs() * counted).sum() / totals[1]
