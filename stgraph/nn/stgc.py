"""Spatio-temporal graph convolution (KITS)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from stgraph.graph import Graph
from stgraph.nn.linear import Linear
from stgraph.ops.aggregate import aggregate


class STGC(nn.Module):
    """`ReLU(W [P_in Z, P_out Z] + b)` over the steps t - reach to t + reach, without self-loops.

    Args:
        reach: Steps on each side; time is zero-padded.
        order: Powers 1 to `order` of each transition matrix are used.
        direction: Which edges a node listens to: "in", "out" or "both".
        edge_sets: How many graphs `forward` is given.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        reach: int = 1,
        order: int = 1,
        direction: Literal["in", "out", "both"] = "both",
        edge_sets: int = 1,
    ) -> None:
        super().__init__()
        self.reach, self.order, self.direction = reach, order, direction
        gathered = in_channels * edge_sets * order * (2 if direction == "both" else 1)
        taps = 2 * reach + 1
        # One product gives every tap's output; stacking the inputs instead would copy them.
        self.taps = Linear(gathered, taps * out_channels, bias=False)
        bound = (gathered * taps) ** -0.5
        nn.init.uniform_(self.taps.weight, -bound, bound)
        self.bias = nn.Parameter(torch.empty(out_channels).uniform_(-bound, bound))

    def gather(
        self, z: Tensor, graphs: Graph | Sequence[Graph], mask: Tensor | None = None
    ) -> Tensor:
        """The neighbour means of `z` `[B, T, N, C]`, by edge set, then power, then direction."""
        means = []
        for graph in [graphs] if isinstance(graphs, Graph) else graphs:
            means.append(aggregate(z, graph, direction=self.direction, mask=mask))
            sides = ("in", "out") if self.direction == "both" else (self.direction,)
            for _ in range(1, self.order):
                last = zip(means[-1].chunk(len(sides), -1), sides, strict=True)
                hops = [aggregate(x, graph, direction=side, mask=mask) for x, side in last]
                means.append(torch.cat(hops, -1))
        return means[0] if len(means) == 1 else torch.cat(means, -1)

    def mix(self, gathered: Tensor) -> Tensor:
        """The convolution over time, before the ReLU."""
        return _SumTaps.apply(self.taps(gathered), self.bias, self.reach)

    def forward(
        self, z: Tensor, graphs: Graph | Sequence[Graph], mask: Tensor | None = None
    ) -> Tensor:
        """Nodes where `mask` `[B, T, N]` is false do not send."""
        return self.mix(self.gather(z, graphs, mask)).relu_()


def _overlaps(steps: int, reach: int) -> list[tuple[int, slice, slice]]:
    """For each tap: its number, the output steps that it reaches, and the steps that they read."""
    shifts = (shift for shift in range(-reach, reach + 1) if shift and abs(shift) < steps)
    return [
        (s + reach, slice(max(-s, 0), steps - max(s, 0)), slice(max(s, 0), steps - max(-s, 0)))
        for s in shifts
    ]


class _SumTaps(torch.autograd.Function):
    """Adds the shifted taps. Autograd's slices would each fill a full-size gradient with zeros."""

    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx, y: Tensor, bias: Tensor, reach: int
    ) -> Tensor:
        ctx.reach = reach  # type: ignore[attr-defined]
        taps = y.unflatten(-1, (2 * reach + 1, -1))
        total = taps[..., reach, :] + bias.to(y.dtype)
        for tap, to, source in _overlaps(y.shape[1], reach):
            total[:, to] += taps[:, source, :, tap]
        return total

    @staticmethod
    def backward(
        ctx: torch.autograd.function.FunctionCtx, grad: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        reach = ctx.reach  # type: ignore[attr-defined]
        padded = nn.functional.pad(grad, (0, 0, 0, 0, reach, reach)) if reach else grad
        steps = grad.shape[1]
        taps = [padded[:, start : start + steps] for start in range(2 * reach, -1, -1)]
        return torch.cat(taps, -1) if reach else grad, grad.flatten(0, -2).sum(0), None
