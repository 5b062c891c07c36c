"""TPGCN's identification module: each node's own pattern, apart from its neighbours."""

import math

import torch
from torch import Tensor, nn

from stgraph.nn.dropout import Dropout
from stgraph.nn.linear import Linear


def _harmonics(slots: int, count: int) -> Tensor:
    """`[slots, 2 * count]` sines and cosines of the day's first `count` harmonics."""
    angle = torch.outer(torch.arange(slots), torch.arange(1, count + 1)) * (2 * math.pi / slots)
    return torch.cat([angle.sin(), angle.cos()], -1)


class Identification(nn.Module):
    """A residual MLP on a node's features and on embeddings of the node, the hour and the day.

    Args:
        width: Of the features' embedding and of each of the other three.
        join: "concatenate" the four embeddings, or "add" them.
        slots_per_day, days_per_week: A cycle of length 1 gets no embedding.
        harmonics: Embed the time of day from this many harmonics, so that close times are
            alike; 0 learns each slot on its own.
    """

    def __init__(
        self,
        num_nodes: int,
        in_features: int,
        out_features: int,
        *,
        width: int = 32,
        blocks: int = 3,
        dropout: float = 0.15,
        join: str = "concatenate",
        slots_per_day: int = 1,
        days_per_week: int = 1,
        harmonics: int = 0,
    ) -> None:
        super().__init__()
        if join not in ("concatenate", "add"):
            raise ValueError(f"join must be 'concatenate' or 'add', got {join!r}")
        self.join = join
        self.embed = Linear(in_features, width)
        self.node = _table(num_nodes, width)
        self.time_of_day: nn.Module | None = None
        if slots_per_day > 1 and harmonics:
            waves = _harmonics(slots_per_day, min(harmonics, slots_per_day // 2))
            self.time_of_day = nn.Sequential(_Lookup(waves), nn.Linear(waves.shape[1], width))
        elif slots_per_day > 1:
            self.time_of_day = _table(slots_per_day, width)
        self.day_of_week = _table(days_per_week, width) if days_per_week > 1 else None
        parts = 2 + (slots_per_day > 1) + (days_per_week > 1)
        hidden = width if join == "add" else parts * width
        self.blocks = nn.ModuleList(
            nn.Sequential(
                Linear(hidden, hidden), nn.ReLU(), Dropout(dropout), Linear(hidden, hidden)
            )
            for _ in range(blocks)
        )
        self.project = nn.Identity() if hidden == out_features else Linear(hidden, out_features)

    def forward(
        self, features: Tensor, time_of_day: Tensor | None = None, day_of_week: Tensor | None = None
    ) -> Tensor:
        """`[B, N, in_features]` and each window's int64 slot and day `[B]` to `[B, N, out]`."""
        x = self.embed(features)
        identities = [self.node.weight]
        if self.time_of_day is not None:
            identities.append(self.time_of_day(time_of_day).unsqueeze(1))
        if self.day_of_week is not None:
            identities.append(self.day_of_week(day_of_week).unsqueeze(1))
        identities = [identity.to(x.dtype) for identity in identities]
        if self.join == "add":
            x = sum(identities, x)
        else:
            x = torch.cat([x, *(identity.expand_as(x) for identity in identities)], -1)
        for block in self.blocks:
            x = x + block(x)
        return self.project(x)


def _table(rows: int, width: int) -> nn.Embedding:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=0.1)
    return table


class _Lookup(nn.Module):
    """Rows of a fixed table."""

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table, persistent=False)

    def forward(self, index: Tensor) -> Tensor:
        return self.table[index]
