"""Reversible instance normalisation, and the gap filling that comes before it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


def carry_forward(x: Tensor, mask: Tensor, before: Tensor | None = None) -> Tensor:
    """Replace each masked cell of `x` `[B, T, N, C]` by the latest observed one.

    Cells that precede every observation take `before` `[B, N, C]` or, without it, the window's
    first observation (0 if there is none).
    """
    x = torch.where(mask, x, 0)
    steps = torch.arange(x.shape[1], device=x.device).view(1, -1, 1, 1)
    latest = torch.where(mask, steps, -1).cummax(1).values
    if before is None:
        start = x.gather(1, (latest < 0).sum(1, keepdim=True).clamp_max(x.shape[1] - 1))
    else:
        start = before.unsqueeze(1)
    return torch.where(latest < 0, start, x.gather(1, latest.clamp_min(0)))


class WindowStatistics(NamedTuple):
    """What `RevIN` took from each window, both `[B, 1, N, C]`."""

    centre: Tensor
    spread: Tensor


class RevIN(nn.Module):
    """Normalises each node's window by its own statistics, and undoes that on the forecast.

    Args:
        centre: "mean", or "last" so that an output of zero restores to the last value.
        spread: A fixed divisor, in place of each window's deviation.
        eps: Added to the variance.
        affine: Learn a gain and a shift per channel.
    """

    def __init__(
        self,
        channels: int,
        *,
        centre: str = "mean",
        spread: float | None = None,
        eps: float = 1e-5,
        affine: bool = True,
    ) -> None:
        super().__init__()
        if centre not in ("mean", "last"):
            raise ValueError(f"centre must be 'mean' or 'last', got {centre!r}")
        self.centre, self.spread, self.eps = centre, spread, eps
        self.gain = nn.Parameter(torch.ones(channels)) if affine else None
        self.shift = nn.Parameter(torch.zeros(channels)) if affine else None

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, WindowStatistics]:
        """Normalise `x` `[B, T, N, C]`, which is finite: see `carry_forward`.

        Mean and variance come from the observed cells. A window with none centres on its last.
        """
        weight = torch.ones_like(x) if mask is None else mask.to(x.dtype)
        weight = weight / weight.sum(1, keepdim=True).clamp_min(1)
        last = x[:, -1:]
        mean = last + ((x - last) * weight).sum(1, keepdim=True)
        if self.spread is None:
            spread = (((x - mean).square() * weight).sum(1, keepdim=True) + self.eps).sqrt()
        else:
            spread = torch.full_like(last, self.spread)
        centre = mean if self.centre == "mean" else last
        x = (x - centre) / spread
        if self.gain is not None and self.shift is not None:
            x = x * self.gain + self.shift
        return x, WindowStatistics(centre, spread)

    def restore(self, y: Tensor, statistics: WindowStatistics) -> Tensor:
        """Return `y` `[B, H, N, K]`, a forecast of the first K channels, to the input's units."""
        kept = slice(y.shape[-1])
        if self.gain is not None and self.shift is not None:
            y = (y - self.shift[kept]) / self.gain[kept]
        return y * statistics.spread[..., kept] + statistics.centre[..., kept]
