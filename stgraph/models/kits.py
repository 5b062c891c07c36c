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

    def forward(self, x: Tensor, mask: Tensor, graph: Graph) -> Tensor:
        """Estimate every cell of `x` `[B, T, N, C]` from those where `mask` is true."""
        z = self.embed(torch.where(mask, x, 0)).relu_()
        z = self.second(self.first(z, graph), graph)
        if self.fusion is not None:
            z = self.fusion(z, mask.any(-1))
        return self.output(self.third(z, graph))


def masked_mae(estimate: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    """Mean absolute error where `mask` is true, or 0; `truth` may hold NaN elsewhere."""
    return torch.where(mask, estimate - truth, 0).abs().sum() / mask.sum().clamp(min=1)


def kits_loss(
    model: KITS,
    x: Tensor,
    mask: Tensor,
    graph: Graph,
    *,
    labelled: Tensor | None = None,
    cycle: float = 1.0,
) -> Tensor:
    """Reconstruction plus `cycle` times node-aware cycle regulation (NCR).

    The second pass sees only the first one's estimates at the unobserved nodes, and has to give
    back both them and the readings. `labelled` marks the cells of `x` that are scored: `mask`,
    unless sensors are hidden as in decrement training.
    """
    labelled = mask if labelled is None else labelled
    first = model(x, mask, graph)
    loss = masked_mae(first, x, labelled)
    if not cycle:
        return loss
    second = model(first, ~mask, graph)
    return loss + cycle * (second - torch.where(labelled, x, first)).abs().mean()
