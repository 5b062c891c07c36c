"""ReTime's content synthesis: attention across series and along time."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.nn.linear import Linear


def position_encoding(like: Tensor) -> Tensor:
    """The Transformer's sines and cosines `[T, D]`, for a sequence `like [B, T, D]`."""
    _, length, width = like.shape
    steps = torch.arange(length, device=like.device)
    rates = torch.exp(torch.arange(0, width, 2, device=like.device) * (-math.log(1e4) / width))
    angles = steps[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(like.dtype)


class Attention(nn.Module):
    """Multi-head attention over the second-to-last axis, with a residual and a norm."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = Linear(width, 3 * width)
        self.out = Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Every row of `x [B, L, D]` attends to every row; `bias [B, L]` is added per key."""
        q, k, v = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = None if bias is None else bias[:, None, None]
        mixed = F.scaled_dot_product_attention(q, k, v, mask)
        return self.norm(x + self.out(mixed.transpose(1, 2).flatten(2)))

    def query(self, x: Tensor, rows: Tensor, bias: Tensor) -> Tensor:
        """The same for one row `x [B, D]` that attends to `rows [B, L, D]`.

        With a single query the key and value maps move to the query's side, so that no row
        is projected. The key's bias shifts all logits alike and drops out.
        """
        w_q, w_k, w_v = self.project.weight.unflatten(0, (3, self.heads, -1))
        b_q, _, b_v = self.project.bias.chunk(3)
        q = F.linear(x, w_q.flatten(0, 1), b_q) / math.sqrt(w_q.shape[1])
        probes = (q @ torch.block_diag(*w_k)).unflatten(-1, (self.heads, -1))
        logits = torch.baddbmm(bias[:, None], probes, rows.mT)
        # Along a short last axis, softmax fills no vector register and is six times slower.
        weights = logits.permute(2, 0, 1).contiguous().softmax(0).permute(1, 2, 0).contiguous()
        mixed = F.linear((weights @ rows).flatten(1), torch.block_diag(*w_v), b_v)
        return self.norm(x + self.out(mixed))


class SynthesisBlock(nn.Module):
    """Attention across series at each step, attention along time, then a feed-forward layer."""

    def __init__(self, width: int, heads: int, *, content: bool = True, temporal: bool = True):
        super().__init__()
        self.content = Attention(width, heads) if content else None
        self.temporal = Attention(width, heads) if temporal else None
        self.feed = nn.Sequential(Linear(width, 2 * width), nn.ReLU(), Linear(2 * width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, rows: Tensor, bias: Tensor) -> Tensor:
        """Update all of `rows [B, T, S, D]`. `bias [B, T, S]` is very negative for absent rows."""
        batch, _, series, _ = rows.shape
        if self.content is not None:
            rows = self.content(rows.flatten(0, 1), bias.flatten(0, 1)).view_as(rows)
        rows = self._along_time(rows.transpose(1, 2).flatten(0, 1))
        return rows.unflatten(0, (batch, series)).transpose(1, 2)

    def update_target(self, target: Tensor, rows: Tensor, bias: Tensor) -> Tensor:
        """Update `target [B, T, D]` alone, at about 1 / S of the cost."""
        if self.content is not None:
            flat = self.content.query(target.flatten(0, 1), rows.flatten(0, 1), bias.flatten(0, 1))
            target = flat.view_as(target)
        return self._along_time(target)

    def _along_time(self, x: Tensor) -> Tensor:
        if self.temporal is not None:
            x = self.temporal(x)
        return self.norm(x + self.feed(x))
