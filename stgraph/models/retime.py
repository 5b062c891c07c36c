"""ReTime: complete a series that has almost no history from related series.

After Jing et al., "Retrieval Based Time Series Forecasting", arXiv 2209.13525.
"""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from stgraph.graph import Graph
from stgraph.nn.alignment import Aligned, Alignment
from stgraph.nn.episode import Episode
from stgraph.nn.linear import Linear
from stgraph.nn.retrieval import RelationalRetrieval
from stgraph.nn.synthesis import Attention, SynthesisBlock, position_encoding

OUTPUTS = 4


class ReTime(nn.Module):
    """Relational retrieval, then content synthesis. Give it readings scaled to about ±1.

    Args:
        views: How many versions of each reference an `Episode` holds.
        references: How many series `complete_series` and `complete_graph` retrieve.
        aligned: Learn a correction to a first estimate, from references aligned to the target's
            known points. The blocks then update the target's row alone. Otherwise the inputs
            are the plain readings and every row is updated, as published.
        content, temporal: Whether the blocks attend across series, and along time.
        inputs: How many further features of the target's steps an `Episode` holds, if `aligned`.
        quantiles: Whether `distribution` also gives a median and two quantiles, if `aligned`.
        first_order: Retrieve direct neighbours in place of the random walk's choice.
    """

    def __init__(
        self,
        channels: int = 1,
        views: int = 1,
        *,
        references: int = 12,
        restart: float = 0.4,
        width: int = 32,
        heads: int = 4,
        blocks: int = 2,
        aligned: bool = True,
        content: bool = True,
        temporal: bool = True,
        first_order: bool = False,
        inputs: int = 0,
        quantiles: bool = False,
    ) -> None:
        super().__init__()
        if width % 2 or width % heads:
            raise ValueError(f"width must be even and a multiple of {heads} heads, got {width}")
        self.retrieval = RelationalRetrieval(references, restart, first_order=first_order)
        self.alignment = Alignment(channels, views, inputs) if aligned else None
        self.blocks: Iterable[Any] = nn.ModuleList(
            SynthesisBlock(width, heads, content=content, temporal=temporal) for _ in range(blocks)
        )
        self.quantiles = quantiles and aligned
        output = nn.Linear(width, channels * (OUTPUTS if self.quantiles else 1))
        self.head = nn.Sequential(Linear(width, width), nn.ReLU(), output)
        self.embed_target: nn.Module
        self.embed_references: nn.Module
        if self.alignment is None:
            self.embed_target = Linear(2 * channels, width)
            self.embed_references = Linear(2 * channels * views, width)
            self.target_norm, self.reference_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        else:
            self.embed_target = nn.Sequential(
                Linear(self.alignment.target_features, 2 * width),
                nn.ReLU(),
                Linear(2 * width, width),
            )
            self.embed_references = nn.Sequential(
                Linear(self.alignment.reference_features, width), nn.ReLU()
            )
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)

    @classmethod
    def paper(cls, channels: int = 1, **options: Any) -> Self:
        """The published design."""
        return cls(channels, **{"references": 10, "restart": 0.1, "aligned": False, **options})

    def forward(self, episode: Episode) -> Tensor:
        """Estimates `[B, C, T]` for every step of each target, the known ones included."""
        return self.distribution(episode)[0]

    def distribution(self, episode: Episode) -> Tensor:
        """`[1 or OUTPUTS, B, C, T]`: the estimates, and then any median and quantiles."""
        if self.alignment is None:
            return self._synthesise(episode)[None]
        return self._correct(self.alignment(episode))

    @torch.no_grad()
    def damp(self, share: float) -> Self:
        """Keep only this share of the correction to the mean and the median, with `quantiles`."""
        for weights in self.head[-1].parameters():
            weights[: len(weights) // 2] *= share
        return self

    def _correct(self, inputs: Aligned) -> Tensor:
        target = self.embed_target(inputs.target)
        target = target + position_encoding(target)
        rows = self.embed_references(inputs.references)
        bias = inputs.log_weights[:, None].expand(rows.shape[:-1])
        for block in self.blocks:
            target = block.update_target(target, rows, bias)
        outputs = self.head(target).mT.unflatten(1, (-1, inputs.spread.shape[1])).transpose(0, 1)
        return inputs.estimate + inputs.spread * (_ordered(*outputs) if self.quantiles else outputs)

    def _synthesise(self, episode: Episode) -> Tensor:
        target = self.embed_target(_with_mask(episode.target))
        position = position_encoding(target)
        references = self.embed_references(_with_mask(episode.references.flatten(1, 2)))
        target = self.target_norm(target + position)
        references = self.reference_norm(references + position[:, None])
        rows = torch.cat([target[:, :, None], references], 2)
        empty = nn.functional.pad(episode.scores == 0, (1, 0))
        bias = (-1e4 * empty).to(rows)[:, None].expand(rows.shape[:-1])
        *earlier, last = self.blocks
        for block in earlier:
            rows = block(rows, bias)
        # The head reads the target's row alone, so the last block need not update the others.
        return self.head(last.update_target(rows[:, :, 0], rows, bias)).mT

    def complete_series(
        self, target: Tensor, mask: Tensor, relations: Tensor, database: Tensor, graph: Graph
    ) -> Tensor:
        """Complete `target [B, T, C]`, a new series with `relations [B, N]` to `graph`'s nodes.

        `database [B, T, N, C]` holds those nodes' readings, NaN where missing: over the same span
        to fill gaps, or a period earlier to forecast. Several views stack on a leading axis.
        """
        score, index = self.retrieval.attach(graph, relations)
        target, mask = target[:, :, None], mask[:, :, None]
        return self._complete(target, mask, database, score[:, None], index[:, None])[:, :, 0]

    def complete_graph(
        self, x: Tensor, mask: Tensor, graph: Graph, database: Tensor | None = None
    ) -> Tensor:
        """The spatio-temporal form: complete every node of `x [B, T, N, C]` from the others.

        `database` is as in `complete_series`; by default it is the observed part of `x`.
        """
        score, index = self.retrieval(graph, torch.arange(graph.num_nodes, device=graph.device))
        database = x.where(mask, torch.nan) if database is None else database
        score, index = score.expand(len(x), -1, -1), index.expand(len(x), -1, -1)
        return self._complete(x, mask, database, score, index)

    def _complete(
        self, x: Tensor, mask: Tensor, database: Tensor, score: Tensor, index: Tensor
    ) -> Tensor:
        """`x [B, T, Q, C]` with its unobserved cells estimated from references `[B, Q, K]`."""
        series = database.reshape(-1, *database.shape[-4:]).permute(1, 3, 4, 0, 2)
        batch = torch.arange(len(x), device=x.device)[:, None, None]
        references = series[batch, index].where(index[..., None, None, None] >= 0, torch.nan)
        episode = Episode(
            x.where(mask, torch.nan).permute(0, 2, 3, 1).flatten(0, 1),
            references.flatten(0, 1).movedim(1, 3),
            score.flatten(0, 1).to(x),
        )
        estimate = self(episode).unflatten(0, (len(x), -1)).permute(0, 3, 1, 2)
        return x.where(mask, estimate)


class CellReTime(nn.Module):
    """Content synthesis for one missing cell of a series that has a history.

    What attention along time would gather is in the features already, so only the cells that are
    missing cost anything. The outputs correct a first estimate, and begin at zero.
    """

    def __init__(
        self, own: int, each: int, *, width: int = 32, heads: int = 4, hidden: int = 128
    ) -> None:
        super().__init__()
        self.embed_target = nn.Sequential(Linear(own, hidden), nn.ReLU(inplace=True))
        self.embed_references = nn.Sequential(nn.Linear(each, width), nn.ReLU(inplace=True))
        self.ask = Linear(hidden, width)
        self.content = Attention(width, heads)
        self.merge = Linear(width, hidden)
        self.feed = nn.Sequential(
            Linear(hidden, hidden), nn.ReLU(inplace=True), Linear(hidden, hidden)
        )
        self.head = nn.Linear(hidden, OUTPUTS)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, own: Tensor, references: Tensor) -> Tensor:
        """`[OUTPUTS, n]` from the features `own [n, own]` and `references [n, K, each]`."""
        target, rows = self.embed_target(own), self.embed_references(references)
        borrowed = self.content.query(self.ask(target), rows, rows.new_zeros(rows.shape[:2]))
        target = target + self.merge(borrowed)
        shift, median, below, above = self.head(
            (target + self.feed(target.relu())).relu()
        ).T.float()
        return _ordered(median.detach() + shift, median, below, above)


def _ordered(mean: Tensor, median: Tensor, below: Tensor, above: Tensor) -> Tensor:
    """The mean, the median and two quantiles that cannot cross it, along a new first axis."""
    widths = nn.functional.softplus(torch.stack([below, above]) + 0.5)
    return torch.stack([mean, median, median - widths[0], median + widths[1]])


def _with_mask(values: Tensor) -> Tensor:
    """`[B, F, ..., T]` with NaN to `[B, T, ..., 2 F]`: readings, and whether they are known."""
    return torch.cat([values.nan_to_num(), (~values.isnan()).to(values)], 1).transpose(1, -1)
